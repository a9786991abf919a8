package inspect

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"podherd/agent"
	"podherd/cmd/podherd/internal/cli"
	"podherd/cmd/podherd/internal/output"
)

func newValidateCommand() *cobra.Command {
	var o getOptions
	with := agent.ValidateOptions{References: true}
	cmd := &cobra.Command{
		Use:   "validate FILE|DIR|- ...",
		Short: "Check manifests, without an agent or root",
		Long: `Check these files as an agent would, taken together as one folder, and
warn of each claim, ConfigMap, Secret, key, class or port that is named and not there.
"-" reads standard input. The exit code is 1 if any file has an error.`,
		Example: `  podherd validate web.yaml
  podherd validate /etc/podherd/manifests
  helm template ./chart | podherd validate - -n shop`,
		RunE: func(cmd *cobra.Command, paths []string) error {
			if len(paths) == 0 {
				return cli.UsageErrorf(cmd, `name a file, a folder, or "-" for standard input`)
			}
			if err := o.Check(); err != nil {
				return cli.UsageError(cmd, err)
			} else if err := cli.CheckNamespace(cmd, with.Namespace); err != nil {
				return err
			}
			files, err := agent.ValidateWith(paths, cmd.InOrStdin(), with)
			if err != nil {
				return err
			}
			if err := printManifests(cmd, files, &o); err != nil {
				return err
			}
			bad := slices.DeleteFunc(slices.Clone(files), func(f agent.ManifestFile) bool { return len(f.Errors) == 0 })
			if len(bad) > 0 {
				return fmt.Errorf("files with errors: %d of %d", len(bad), len(files))
			}
			return nil
		},
	}
	o.Add(cmd, "json", "yaml")
	cli.AddManifestNamespaceFlag(cmd, &with.Namespace)
	return cmd
}

func getManifests(cmd *cobra.Command, paths []string, o *getOptions) error {
	_, files, err := cli.Connect(cmd).Manifests(cmd.Context())
	if err != nil {
		return err
	}
	if len(paths) == 0 {
		return printManifests(cmd, files, o)
	}
	var chosen []agent.ManifestFile
	var missing []error
	for _, path := range paths {
		if i := slices.IndexFunc(files, func(f agent.ManifestFile) bool { return f.Path == path }); i >= 0 {
			chosen = append(chosen, files[i])
		} else {
			missing = append(missing, fmt.Errorf("manifests %q not found; give the path within the manifest folder", path))
		}
	}
	switch {
	case len(chosen) == 0:
	case len(paths) == 1 && o.IsDocument():
		err = output.Document(cmd.OutOrStdout(), o.Format, chosen[0])
	default:
		err = printManifests(cmd, chosen, o)
	}
	return errors.Join(append(missing, err)...)
}

func printManifests(cmd *cobra.Command, files []agent.ManifestFile, o *getOptions) error {
	w := cmd.OutOrStdout()
	if o.IsDocument() {
		return output.List(w, o.Format, "podherd/v1", "ManifestList", files)
	}
	if len(files) == 0 {
		cmd.PrintErrln("No manifests found.")
		return nil
	}
	var table output.Table
	if o.Format == "name" {
		for _, file := range files {
			table.Add("manifest/" + file.Path)
		}
		return table.Flush(w)
	}
	if !o.noHeaders {
		table.Add("FILE", "STATE", "OBJECTS")
	}
	var problems strings.Builder
	for _, file := range files {
		table.Add(file.Path, string(file.State), cmp.Or(strings.Join(file.Objects, ","), "<none>"))
		for _, problem := range file.Errors {
			fmt.Fprintln(&problems, "error:", problem)
		}
		for _, problem := range file.Warnings {
			fmt.Fprintln(&problems, "warning:", problem)
		}
		for _, problem := range file.Notes {
			fmt.Fprintln(&problems, "note:", problem)
		}
	}
	if err := table.Flush(w); err != nil || problems.Len() == 0 {
		return err
	}
	_, err := io.WriteString(w, "\n"+problems.String())
	return err
}

package change

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"podherd/cmd/podherd/internal/cli"
	"podherd/cmd/podherd/internal/client"
	"podherd/cmd/podherd/internal/output"
	"podherd/internal/apitypes"
	"podherd/internal/escape"
)

func newRollbackCommand() *cobra.Command {
	a := applier{noHooks: true}
	var namespace string
	var revision int
	var list bool
	cmd := &cobra.Command{
		Use:   "rollback FILE",
		Short: "Put back an earlier version of a file in the manifest folder",
		Long: `Put back the version before the present one, or a chosen one. FILE is the path within
the manifest folder, as apply and "get manifests" show it. No Helm hook runs.`,
		Example: `  podherd rollback shop.yaml --wait
  podherd rollback shop.yaml --list
  podherd rollback shop.yaml --to-revision 3`,
		RunE: func(cmd *cobra.Command, args []string) error {
			switch err := a.checkFlags(cmd); {
			case err != nil:
				return err
			case len(args) != 1 || !apitypes.IsManifestPath(args[0]):
				return cli.UsageErrorf(cmd, `name one file, by its path within the manifest folder; "podherd get manifests" lists them`)
			case revision < 0:
				return cli.UsageErrorf(cmd, "--to-revision must not be negative")
			case list && (revision > 0 || a.wait || a.dryRun):
				return cli.UsageErrorf(cmd, "--list changes nothing, so it excludes the flags that are about a change")
			}
			return withWriter(cmd, a.dryRun || list, a.atomic, func(ctx context.Context, w *writer) error {
				path, versions, err := findHistory(ctx, w.client, namespace, args[0])
				if err != nil {
					return err
				} else if list {
					return listVersions(cmd, versions)
				}
				chosen, err := chooseVersion(path, versions, revision)
				if err != nil {
					return err
				}
				cmd.PrintErrf("Going back to revision %d of %s\n", chosen, escape.Line(path))
				a.cause = "rollback to " + strconv.Itoa(chosen)
				return a.apply(ctx, w, []apitypes.Draft{{File: apitypes.File{Path: path}, Revision: chosen}})
			})
		},
	}
	a.addFlags(cmd)
	cmd.Flags().StringVarP(&namespace, "namespace", "n", "default", "the `namespace` that apply was given, whose subfolder has the file")
	cmd.Flags().IntVar(&revision, "to-revision", 0, "the `number` of the version to put back (default the one before)")
	cmd.Flags().BoolVar(&list, "list", false, "only list the versions")
	return cmd
}

// findHistory looks in the namespace's subfolder. A file that was applied with --name is outside it, and is taken only if it has objects there.
func findHistory(ctx context.Context, c *client.Client, namespace, name string) (string, []apitypes.Version, error) {
	path, named := inNamespace(namespace, name), filepath.Clean(name)
	versions, err := c.FileHistory(ctx, path)
	if err != nil || len(versions) > 0 {
		return path, versions, err
	}
	if path != named {
		versions, err = c.FileHistory(ctx, named)
		inside := func(key string) bool { return namespaceOf(key) == namespace }
		if err != nil || slices.ContainsFunc(versions, func(v apitypes.Version) bool { return slices.ContainsFunc(v.Objects, inside) }) {
			return named, versions, err
		}
	}
	return "", nil, fmt.Errorf("%s has no history, which begins when apply or delete -f first changes a file; give its path within the manifest folder%s", path, namesakes(ctx, c, path))
}

// namesakes ends an error with the files that have the same name in other folders, if there are any.
func namesakes(ctx context.Context, c *client.Client, path string) string {
	_, files, _ := c.Manifests(ctx) // the error stands without them
	var found []string
	for _, f := range files {
		if f.Path != path && filepath.Base(f.Path) == filepath.Base(path) {
			found = append(found, escape.Line(f.Path))
		}
	}
	if len(found) == 0 {
		return ""
	}
	return ", as in " + strings.Join(found[:min(len(found), 3)], " or ")
}

// chooseVersion takes 0 for the newest version that differs from the present file, and would load.
func chooseVersion(path string, versions []apitypes.Version, revision int) (int, error) {
	for _, v := range slices.Backward(versions) {
		if v.Revision == revision || revision == 0 && !v.Current && !v.Broken {
			return v.Revision, nil
		}
	}
	if revision == 0 {
		return 0, fmt.Errorf(`%s has no earlier version; to remove it, use "podherd delete -f"`, path)
	}
	return 0, fmt.Errorf("%s has no revision %d; --list shows those that are kept, from %d to %d", path, revision, versions[0].Revision, versions[len(versions)-1].Revision)
}

func listVersions(cmd *cobra.Command, versions []apitypes.Version) error {
	var table output.Table
	table.Add("REVISION", "SAVED", "STATE", "CAUSE", "FROM")
	for i, v := range versions {
		state := "earlier"
		if v.Broken {
			state = "broken"
		} else if v.Current && i == len(versions)-1 {
			state = "current"
		}
		table.Add(strconv.Itoa(v.Revision), v.Time.Format(time.RFC3339), state, v.Cause, cmp.Or(v.Origin, "<unknown>"))
	}
	return table.Flush(cmd.OutOrStdout())
}

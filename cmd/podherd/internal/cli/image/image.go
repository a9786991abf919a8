// Package image has the "image" command, with ls, pull, import, rm and prune.
// They block on the agent, a pull or an import for as long as it takes.
package image

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"
	"k8s.io/apimachinery/pkg/util/duration"

	"podherd/agent"
	"podherd/cmd/podherd/internal/cli"
	"podherd/cmd/podherd/internal/output"
	"podherd/cmd/podherd/internal/progress"
	"podherd/internal/escape"
)

// Commands returns this package's commands.
func Commands() []*cobra.Command { return []*cobra.Command{newImageCommand()} }

func newImageCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "image",
		Short: "List, pull, import and remove images",
		Example: `  podherd image ls
  docker save shop:1.4 | sudo podherd image import -`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(newImageListCommand(), newImagePruneCommand(), &cobra.Command{
		Use:   "pull IMAGE...",
		Short: "Fetch images from their registries",
		Long: `Fetch images with the registry credentials in the agent's Docker config.json.
Running pods are not restarted; a pod that waits for the image starts.`,
		Example: "  podherd image pull nginx:1.27",
		RunE:    forEachImage("an image", "pulled", pullImage),
	}, &cobra.Command{
		Use:   "import FILE|- ...",
		Short: "Load images from an archive",
		Long: `Load what "docker save" writes, or an OCI archive, plain or compressed with gzip
or zstd. "-" reads standard input. Imported images stay when the disk runs low.`,
		Example: `  podherd image import shop.tar
  docker save shop:1.4 | ssh box sudo podherd image import -`,
		RunE: forEachImage(`a file, or "-" for standard input`, "imported", importImages),
	}, &cobra.Command{
		Use:     "rm IMAGE...",
		Short:   "Remove images that no manifest or container uses",
		Example: "  podherd image rm shop:1.3",
		RunE: forEachImage("an image", "removed", func(cmd *cobra.Command, name string) ([]agent.Image, error) {
			return cli.Connect(cmd).RemoveImage(cmd.Context(), name)
		}),
	})
	return cmd
}

// forEachImage goes on after a failure, and reports them all.
func forEachImage(needs, did string, do func(*cobra.Command, string) ([]agent.Image, error)) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) (failed error) {
		if len(args) == 0 {
			return cli.UsageErrorf(cmd, "name %s", needs)
		}
		for _, arg := range args {
			images, err := do(cmd, arg)
			failed = errors.Join(failed, err, printImageChanges(cmd, did, images))
		}
		return failed
	}
}

func printImageChanges(cmd *cobra.Command, did string, images []agent.Image) error {
	for _, image := range images {
		if _, err := fmt.Fprintf(cmd.OutOrStdout(), "%s %s (%s)\n", did, escape.Line(image.Name), progress.Size(image.Size)); err != nil {
			return err
		}
	}
	return nil
}

func pullImage(cmd *cobra.Command, name string) ([]agent.Image, error) {
	bar := progress.New(cmd.ErrOrStderr())
	defer bar.Close()
	return cli.Connect(cmd).PullImage(cmd.Context(), name, bar.Set)
}

func importImages(cmd *cobra.Command, path string) (images []agent.Image, err error) {
	file := os.Stdin
	if path != "-" {
		if file, err = os.Open(path); err != nil {
			return nil, err
		}
		defer file.Close()
	}
	info, err := file.Stat()
	switch {
	case err != nil:
		return nil, err
	case info.IsDir():
		return nil, fmt.Errorf("%s is a folder; name the archives in it", path)
	case term.IsTerminal(int(file.Fd())):
		return nil, cli.UsageErrorf(cmd, "standard input is a terminal; pipe an archive into this command")
	}
	bar := progress.New(cmd.ErrOrStderr())
	defer bar.Close()
	if images, err = cli.Connect(cmd).ImportImages(cmd.Context(), bar.Reader(file, info.Size())); err != nil {
		return nil, fmt.Errorf("import %s: %w", file.Name(), err)
	}
	return images, nil
}

func newImagePruneCommand() *cobra.Command {
	var imported bool
	cmd := &cobra.Command{
		Use:     "prune",
		Short:   "Remove the pulled images that no manifest or container uses",
		Example: "  podherd image prune",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			removed, err := cli.Connect(cmd).PruneImages(cmd.Context(), imported)
			if err == nil && len(removed) == 0 {
				cmd.PrintErrln("No images to remove.")
			}
			return errors.Join(err, printImageChanges(cmd, "removed", removed))
		},
	}
	cmd.Flags().BoolVar(&imported, "imported", false, "also remove unused images that were imported, which no registry may have")
	return cmd
}

func newImageListCommand() *cobra.Command {
	var o cli.OutputFlag
	cmd := &cobra.Command{
		Use:     "ls",
		Aliases: []string{"list"},
		Short:   "List the images on the node, and what uses them",
		Example: "  podherd image ls -o wide",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := o.Check(); err != nil {
				return cli.UsageError(cmd, err)
			}
			images, err := cli.Connect(cmd).Images(cmd.Context())
			if err != nil {
				return err
			}
			return printImages(cmd, o.Format, images)
		},
	}
	o.Add(cmd, "wide", "name", "json", "yaml")
	return cmd
}

func printImages(cmd *cobra.Command, format string, images []agent.Image) error {
	var table output.Table
	switch {
	case format == "json" || format == "yaml":
		return output.List(cmd.OutOrStdout(), format, "podherd/v1", "ImageList", images)
	case len(images) == 0:
		cmd.PrintErrln("No images found.")
	case format == "name":
		for _, image := range images {
			table.Add(image.Name)
		}
	default:
		table.Add("NAME", "DIGEST", "SIZE", "SOURCE", "AGE", "USED BY")
		for _, image := range images {
			table.Add(imageRow(image, format == "wide")...)
		}
	}
	return table.Flush(cmd.OutOrStdout())
}

func imageRow(image agent.Image, wide bool) []string {
	digest, users, source := image.Digest, image.UsedBy, "pulled"
	if image.Imported {
		source = "imported"
	}
	if !wide {
		_, hex, _ := strings.Cut(digest, ":")
		digest = fmt.Sprintf("%.12s", hex)
		if len(users) > 2 {
			users = []string{users[0], fmt.Sprintf("+%d more", len(users)-1)}
		}
	}
	return []string{image.Name, digest, progress.Size(image.Size), source, duration.HumanDuration(time.Since(image.Updated)), cmp.Or(strings.Join(users, ","), "<none>")}
}

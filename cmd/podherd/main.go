// Command podherd runs the pods in a folder of Kubernetes manifests on one
// machine. "podherd agent" does the work; the other subcommands are clients of
// its socket, or work offline.
//
// This package only puts the commands together. They are under internal/cli,
// whose documentation says how to add one.
package main

import (
	"fmt"
	"os"
	goruntime "runtime"
	"slices"

	"github.com/spf13/cobra"

	"podherd/cmd/podherd/internal/cli"
	"podherd/cmd/podherd/internal/cli/change"
	"podherd/cmd/podherd/internal/cli/image"
	"podherd/cmd/podherd/internal/cli/inspect"
	"podherd/cmd/podherd/internal/cli/node"
	"podherd/cmd/podherd/internal/cli/session"
)

// version is set by the linker.
var version = "dev"

// Goroutines that enter a pod's namespaces give up their thread for good. Were
// that the main thread, /proc/self would be left in the pod as well.
func init() { goruntime.LockOSThread() }

func main() { os.Exit(cli.Execute(newRootCommand())) }

func newRootCommand() *cobra.Command {
	var showVersion bool
	root := &cobra.Command{
		Use:   "podherd",
		Short: "Run the pods in a folder of Kubernetes manifests, on one machine",
		Example: `  podherd validate web.yaml
  sudo cp web.yaml /etc/podherd/manifests/
  sudo podherd get pods -w
  sudo podherd logs web`,
		// cobra's own flag would need a template, which costs 6 MB: the linker then keeps every exported method.
		RunE: func(cmd *cobra.Command, _ []string) error {
			if !showVersion {
				return cmd.Help()
			}
			_, err := fmt.Fprintln(cmd.OutOrStdout(), "podherd", version)
			return err
		},
		Annotations:   map[string]string{"version": version},
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.Flags().BoolVarP(&showVersion, "version", "v", false, "print the version")
	root.SetFlagErrorFunc(cli.UsageError)
	cli.AddSocketFlag(root)
	cli.AddHostFlag(root)
	root.AddCommand(slices.Concat(inspect.Commands(), change.Commands(), session.Commands(), image.Commands(), node.Commands())...)
	cli.AddCompletions(root)
	return root
}

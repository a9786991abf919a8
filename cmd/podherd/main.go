// Command podherd runs the pods in a folder of Kubernetes manifests on one
// machine. "podherd agent" does the work; the other subcommands are clients of
// its socket, or work offline.
//
// This package owns flags, output and exit codes, and decides nothing about
// pods. Read newRootCommand first.
package main

import (
	"errors"
	"fmt"
	"os"
	goruntime "runtime"
	"strings"

	"github.com/spf13/cobra"

	"podherd/cmd/podherd/internal/client"
	"podherd/cmd/podherd/internal/output"
)

// version is set by the linker.
var version = "dev"

const (
	socketName    = "podherd.sock"
	defaultSocket = "/run/podherd/" + socketName
	socketEnv     = "PODHERD_SOCKET"
)

// Goroutines that enter a pod's namespaces give up their thread for good. Were
// that the main thread, /proc/self would be left in the pod as well.
func init() { goruntime.LockOSThread() }

func main() {
	if err := newRootCommand().Execute(); err != nil {
		if code, ok := errors.AsType[exitStatus](err); ok {
			os.Exit(int(code))
		}
		// cobra indents its suggestions with tabs, which would be escaped.
		fmt.Fprintln(os.Stderr, "error:", strings.Join(output.Lines(strings.ReplaceAll(err.Error(), "\n\t", "\n  ")), "\n"))
		os.Exit(1)
	}
}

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
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.Flags().BoolVarP(&showVersion, "version", "v", false, "print the version")
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error { return misuse(cmd, "%w", err) })
	root.PersistentFlags().String("socket", "", "`path` of the agent's socket (default $"+socketEnv+", or "+defaultSocket+")")
	root.AddCommand(newAgentCommand())
	root.AddCommand(newKeeperCommand())
	root.AddCommand(newHolderCommand())
	root.AddCommand(newNameServerCommand())
	root.AddCommand(newGetCommand())
	root.AddCommand(newDescribeCommand())
	root.AddCommand(newDeleteCommand())
	root.AddCommand(newLogsCommand())
	root.AddCommand(newTimelineCommand(), newWhyCommand())
	root.AddCommand(newExecCommand())
	root.AddCommand(newDebugCommand())
	root.AddCommand(newTopCommand())
	root.AddCommand(newValidateCommand())
	root.AddCommand(newImageCommand())
	root.AddCommand(newKubeconfigCommand())
	root.AddCommand(newApplyCommand(), newRolloutCommand(), newStopCommand(), newStartCommand(), newRunCommand())
	root.AddCommand(newDrainCommand())
	root.AddCommand(newUncordonCommand())
	root.AddCommand(newClaimsCommand())
	root.AddCommand(newDoctorCommand())
	addCompletions(root)
	return root
}

// socketPath returns the socket that the user chose, or else the fallback.
func socketPath(cmd *cobra.Command, fallback string) string {
	for _, path := range []string{cmd.Flag("socket").Value.String(), os.Getenv(socketEnv)} {
		if path != "" {
			return path
		}
	}
	return fallback
}

func connect(cmd *cobra.Command) *client.Client {
	return client.New(socketPath(cmd, defaultSocket))
}

// misuse is an error in the command line.
func misuse(cmd *cobra.Command, format string, args ...any) error {
	return fmt.Errorf("%w\nSee '%s --help'.", fmt.Errorf(format, args...), cmd.CommandPath()) //nolint:staticcheck // shown to the user as it is
}

func addNamespaceFlag(cmd *cobra.Command, namespace *string) {
	cmd.Flags().StringVarP(namespace, "namespace", "n", "default", "the `namespace` to look in")
}

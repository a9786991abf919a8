package change

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	v1 "k8s.io/api/core/v1"

	"podherd/cmd/podherd/internal/cli"
	"podherd/cmd/podherd/internal/kind"
)

func newDeleteCommand() *cobra.Command {
	var namespace string
	var seconds int64
	var force, wait bool
	cmd := &cobra.Command{
		Use:   "delete pod NAME...",
		Short: "Stop a pod in order, and start a new one",
		Long: `Stop a pod in order and delete it, with its emptyDir volumes. A new pod takes its
place for as long as its manifest is there; to be rid of a pod, remove that.`,
		Example: `  podherd delete pod web
  podherd delete pod web --force`,
		ValidArgs: []string{kind.Pod.Singular},
		Args:      cobra.ArbitraryArgs,
		RunE: func(cmd *cobra.Command, args []string) error {
			_, names, err := cli.ParseNames(args, kind.Set{kind.Pod})
			var grace *int64
			switch given := cmd.Flags().Changed("grace-period"); {
			case err != nil:
				return cli.UsageError(cmd, err)
			case len(names) == 0:
				return cli.UsageErrorf(cmd, "say which pod to delete")
			case seconds < 0:
				return cli.UsageErrorf(cmd, "--grace-period must not be negative")
			case force && seconds > 0:
				return cli.UsageErrorf(cmd, "--force leaves no grace period, so it excludes --grace-period=%d", seconds)
			case force:
				grace = new(int64(0))
			case given:
				grace = new(max(seconds, 1)) // as in kubectl, none at all takes --force
			}
			return deletePods(cmd, namespace, names, grace, wait)
		},
	}
	cli.AddNamespaceFlag(cmd, &namespace)
	cmd.Flags().Int64Var(&seconds, "grace-period", 0, "`seconds` to stop in, instead of the pod's own grace period")
	cmd.Flags().BoolVar(&force, "force", false, "skip the hooks, and send SIGKILL 2 s after the stop signal")
	cmd.Flags().BoolVar(&wait, "wait", true, "return only when the pod has gone")
	return cmd
}

func deletePods(cmd *cobra.Command, namespace string, names []string, grace *int64, wait bool) error {
	c := cli.Connect(cmd)
	var stopping []*v1.Pod
	var problems []error
	for _, name := range names {
		pod, err := c.DeletePod(cmd.Context(), namespace, name, grace)
		if err == nil {
			stopping = append(stopping, pod)
			_, err = fmt.Fprintf(cmd.OutOrStdout(), "pod %q deleted\n", name)
		}
		problems = append(problems, err)
	}
	if wait {
		for _, pod := range stopping {
			problems = append(problems, waitUntilGone(cmd.Context(), c, pod))
		}
	}
	return errors.Join(problems...)
}

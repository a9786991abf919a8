package change

import (
	"context"
	"fmt"
	"slices"
	"time"

	"podherd/agent"

	"github.com/spf13/cobra"

	"podherd/cmd/podherd/internal/cli"
	"podherd/cmd/podherd/internal/kind"
	"podherd/internal/escape"
)

func newRolloutCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "rollout status|history|restart TYPE/NAME",
		Short:   "Follow, list or repeat the rollouts of a workload",
		Long:    "To go back to an earlier version, or to pause, edit the manifest.",
		Example: "  podherd rollout restart deploy/web && podherd rollout status deploy/web",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return cli.UsageErrorf(cmd, "say status, history or restart")
		},
	}
	cmd.AddCommand(newRolloutStatusCommand(), newRolloutHistoryCommand(), actionCommand(&cobra.Command{
		Use:     "restart TYPE/NAME",
		Short:   "Replace a workload's pods by its update strategy",
		Example: "  podherd rollout restart deploy/web",
	}, "restarted", kind.WithRollouts))
	return cmd
}

func newRolloutStatusCommand() *cobra.Command {
	var namespace string
	var timeout time.Duration
	cmd := &cobra.Command{
		Use:     "status TYPE/NAME",
		Short:   "Wait until a rollout has finished",
		Example: "  podherd rollout status statefulset/db --timeout 5m",
		RunE: func(cmd *cobra.Command, args []string) error {
			ref, err := cli.ParseRef(namespace, args, kind.Deployment, kind.WithRollouts)
			if err != nil {
				return cli.UsageError(cmd, err)
			}
			c, began, last := cli.Connect(cmd), time.Now(), ""
			var unsaved unsavedFiles
			var disk readOnlyDisk
			defines := func(f agent.ManifestFile) bool {
				return slices.Contains(f.Objects, ref.Key()) || slices.Contains(f.Refused, ref.Key())
			}
			return poll(cmd.Context(), func(ctx context.Context) (bool, error) {
				_, files, err := c.Manifests(ctx)
				if err != nil {
					return true, err
				}
				if lasting, err := unsaved.check(files, defines); err != nil {
					return lasting || timeout > 0 && time.Since(began) > timeout, err
				}
				state, err := stateOf(ctx, c, ref)
				line := escape.Line(ref.String() + ": " + state.Text)
				switch {
				case err != nil:
					return true, err
				case state.Failed || !state.Done && timeout > 0 && time.Since(began) > timeout:
					return true, fmt.Errorf("%s\nSee \"podherd why %s\"", line, ref)
				case line != last:
					fmt.Fprintln(cmd.OutOrStdout(), line)
				}
				if last = line; state.Done {
					return true, nil
				}
				err = disk.check(ctx, c)
				return err != nil, err
			})
		},
	}
	cli.AddNamespaceFlag(cmd, &namespace)
	cmd.Flags().DurationVar(&timeout, "timeout", 0, "fail after this long; 0 waits for as long as it takes")
	return cmd
}

package change

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"podherd/agent"

	"github.com/spf13/cobra"
	appsv1 "k8s.io/api/apps/v1"

	"podherd/cmd/podherd/internal/cli"
	"podherd/cmd/podherd/internal/kind"
	"podherd/cmd/podherd/internal/output"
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

func newRolloutHistoryCommand() *cobra.Command {
	var namespace string
	cmd := &cobra.Command{
		Use:     "history deploy/NAME",
		Short:   "List the versions of a Deployment",
		Example: "  podherd rollout history deploy/web",
		RunE: func(cmd *cobra.Command, args []string) error {
			ref, err := cli.ParseRef(namespace, args, kind.Deployment, kind.Set{kind.Deployment})
			if err != nil {
				return cli.UsageError(cmd, err)
			}
			sets, err := cli.Owned[*appsv1.ReplicaSet](cmd.Context(), cli.Connect(cmd), ref, kind.ReplicaSet)
			if err != nil {
				return err
			}
			revision := func(set *appsv1.ReplicaSet) int {
				number, _ := strconv.Atoi(set.Annotations["deployment.kubernetes.io/revision"])
				return number
			}
			slices.SortFunc(sets, func(a, b *appsv1.ReplicaSet) int { return revision(a) - revision(b) })
			var table output.Table
			table.Add("REVISION", "PODS", "IMAGES", "CHANGE-CAUSE")
			for _, set := range sets {
				var images []string
				for _, c := range set.Spec.Template.Spec.Containers {
					images = append(images, c.Image)
				}
				table.Add(strconv.Itoa(revision(set)), fmt.Sprint(set.Status.Replicas), strings.Join(images, ","), cmp.Or(set.Annotations["kubernetes.io/change-cause"], "<none>"))
			}
			return table.Flush(cmd.OutOrStdout())
		},
	}
	cli.AddNamespaceFlag(cmd, &namespace)
	return cmd
}

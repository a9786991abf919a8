package inspect

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"podherd/agent"
	"podherd/cmd/podherd/internal/cli"
	"podherd/cmd/podherd/internal/client"
	"podherd/cmd/podherd/internal/kind"
	"podherd/cmd/podherd/internal/output"
	"podherd/cmd/podherd/internal/timeline"
	"podherd/internal/sorting"
)

func newTimelineCommand() *cobra.Command {
	var namespace string
	var o cli.OutputFlag
	var previous bool
	cmd := &cobra.Command{
		Use:   "timeline POD|TYPE/NAME",
		Short: "Show what happened to each container, to the millisecond",
		Long: `Show a lane for each container on one time axis, and then the same as a list:
pulls, starts, hooks, probe changes, signals, and exits with their causes.
A pod that was removed recently can still be named. A workload shows all its pods.`,
		Example: `  podherd timeline web
  podherd timeline web --previous
  podherd timeline deploy/shop -o svg > rollout.svg`,
		RunE: func(cmd *cobra.Command, args []string) error {
			ref, err := parsePodOrWorkload(namespace, args)
			if err := cmp.Or(err, o.Check()); err != nil {
				return cli.UsageError(cmd, err)
			} else if previous && ref.Kind != kind.Pod {
				return cli.UsageErrorf(cmd, "--previous is for a pod; a workload's timeline has its earlier pods already")
			}
			histories, err := historiesOf(cmd.Context(), cli.Connect(cmd), ref, previous)
			if err != nil {
				return err
			}
			t := timeline.New(ref.String(), histories, time.Now())
			switch o.Format {
			case "json":
				return output.Document(cmd.OutOrStdout(), o.Format, t)
			case "svg":
				return t.SVG(cmd.OutOrStdout())
			}
			return t.Text(cmd.OutOrStdout())
		},
	}
	cli.AddNamespaceFlag(cmd, &namespace)
	o.Add(cmd, "json", "svg")
	cmd.Flags().BoolVarP(&previous, "previous", "p", false, "show the last removed pod of this name, as before an edit")
	return cmd
}

// parsePodOrWorkload reads "POD", "TYPE/NAME" and "TYPE NAME".
func parsePodOrWorkload(namespace string, args []string) (cli.Ref, error) {
	if len(args) == 0 {
		return cli.Ref{}, errors.New("name one pod, or one workload as in deploy/NAME")
	}
	return cli.ParseRef(namespace, args, kind.Pod, kind.PodAndWorkloads)
}

// historiesOf returns a pod's history, or those of a workload's pods, gone ones included, oldest first.
func historiesOf(ctx context.Context, c *client.Client, ref cli.Ref, previous bool) (all []agent.PodHistory, err error) {
	if ref.Kind == kind.Pod {
		h, err := c.History(ctx, ref.Namespace, ref.Name, previous)
		return []agent.PodHistory{*h}, err
	}
	present, err := c.Pods(ctx, ref.Namespace)
	if err != nil {
		return nil, err
	}
	removed, err := c.RemovedPods(ctx, ref.Namespace)
	if err != nil {
		return nil, err
	}
	for i, pod := range slices.Concat(removed, present) {
		if !ref.Owns(pod) {
			continue
		}
		switch h, err := c.History(ctx, ref.Namespace, pod.Name, i < len(removed)); {
		case apierrors.IsNotFound(err): // the agent has dropped it since the listing
		case err != nil:
			return nil, err
		case !slices.ContainsFunc(all, func(other agent.PodHistory) bool { return other.Pod.UID == h.Pod.UID }):
			all = append(all, *h)
		}
	}
	sorting.Sort(all, func(a, b agent.PodHistory) int { return a.Pod.CreationTimestamp.Compare(b.Pod.CreationTimestamp.Time) })
	if len(all) == 0 {
		_, err = cli.Get[struct{}](ctx, c, ref)
	}
	return all, err
}

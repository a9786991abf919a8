package change

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"

	"podherd/cmd/podherd/internal/cli"
	"podherd/cmd/podherd/internal/client"
	"podherd/cmd/podherd/internal/kind"
	"podherd/cmd/podherd/internal/output"
	"podherd/internal/sorting"
)

const changeCause = "kubernetes.io/change-cause"

// revision is one version of a workload's template.
type revision struct {
	number     int64
	pods       int
	containers []v1.Container
	cause      string
}

func newRolloutHistoryCommand() *cobra.Command {
	var namespace string
	cmd := &cobra.Command{
		Use:     "history TYPE/NAME",
		Short:   "List the versions of a workload",
		Example: "  podherd rollout history deploy/web",
		RunE: func(cmd *cobra.Command, args []string) error {
			ref, err := cli.ParseRef(namespace, args, kind.Deployment, kind.WithRollouts)
			if err != nil {
				return cli.UsageError(cmd, err)
			}
			list := controllerRevisions
			if ref.Kind == kind.Deployment {
				list = deploymentRevisions
			}
			revisions, err := list(cmd.Context(), cli.Connect(cmd), ref)
			if err != nil {
				return err
			}
			sorting.Sort(revisions, func(a, b revision) int { return cmp.Compare(a.number, b.number) })
			var table output.Table
			table.Add("REVISION", "PODS", "IMAGES", "CHANGE-CAUSE")
			for _, r := range revisions {
				var images []string
				for _, c := range r.containers {
					images = append(images, c.Image)
				}
				table.Add(fmt.Sprint(r.number), fmt.Sprint(r.pods), strings.Join(images, ","), cmp.Or(r.cause, "<none>"))
			}
			return table.Flush(cmd.OutOrStdout())
		},
	}
	cli.AddNamespaceFlag(cmd, &namespace)
	return cmd
}

func deploymentRevisions(ctx context.Context, c *client.Client, ref cli.Ref) (all []revision, err error) {
	sets, err := cli.Owned[*appsv1.ReplicaSet](ctx, c, ref, kind.ReplicaSet)
	for _, set := range sets {
		number, _ := strconv.ParseInt(set.Annotations["deployment.kubernetes.io/revision"], 10, 64)
		all = append(all, revision{number, int(set.Status.Replicas), set.Spec.Template.Spec.Containers, set.Annotations[changeCause]})
	}
	return all, err
}

func controllerRevisions(ctx context.Context, c *client.Client, ref cli.Ref) (all []revision, err error) {
	served, err := cli.Owned[*appsv1.ControllerRevision](ctx, c, ref, kind.ControllerRevision)
	if err != nil {
		return nil, err
	}
	pods, err := cli.Owned[*v1.Pod](ctx, c, ref, kind.Pod)
	if err != nil {
		return nil, err
	}
	counts := map[string]int{}
	for _, pod := range pods {
		counts[pod.Labels[appsv1.ControllerRevisionHashLabelKey]]++
	}
	for _, r := range served {
		var patch struct {
			Spec struct {
				Template v1.PodTemplateSpec `json:"template"`
			} `json:"spec"`
		}
		if err := json.Unmarshal(r.Data.Raw, &patch); err != nil {
			return nil, fmt.Errorf("read revision %d of %s: %w", r.Revision, ref, err)
		}
		label := r.Name // a StatefulSet's pods have the name, and a DaemonSet's only the hash
		if ref.Kind == kind.DaemonSet {
			label = r.Labels[appsv1.ControllerRevisionHashLabelKey]
		}
		all = append(all, revision{r.Revision, counts[label], patch.Spec.Template.Spec.Containers, r.Annotations[changeCause]})
	}
	return all, nil
}

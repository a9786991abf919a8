package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	appsv1 "k8s.io/api/apps/v1"

	"podherd/cmd/podherd/internal/client"
	"podherd/cmd/podherd/internal/output"
	"podherd/cmd/podherd/internal/readiness"
)

const progressPeriod = 100 * time.Millisecond

func newRolloutCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "rollout status|history|restart TYPE/NAME",
		Short:   "Follow, list or repeat the rollouts of a workload",
		Long:    "To go back to an earlier version, or to pause, edit the manifest.",
		Example: "  podherd rollout restart deploy/web && podherd rollout status deploy/web",
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return misuse(cmd, "say status, history or restart") },
	}
	cmd.AddCommand(newRolloutStatusCommand(), newRolloutHistoryCommand(), commanding(&cobra.Command{
		Use:     "restart TYPE/NAME",
		Short:   "Replace a workload's pods by its update strategy",
		Example: "  podherd rollout restart deploy/web",
	}, "restarted", rollingKinds...))
	return cmd
}

// progressOf reads the state of a pod, a workload or a Service.
func progressOf(ctx context.Context, agent *client.Client, k kind, namespace, name string) (readiness.State, error) {
	query := client.Query{Resource: k.plural, Namespace: namespace}
	switch k {
	case pods:
		return judgeObject(ctx, agent, query, name, readiness.Pod)
	case deployments:
		return judgeObject(ctx, agent, query, name, readiness.Deployment)
	case statefulSets:
		return judgeObject(ctx, agent, query, name, readiness.StatefulSet)
	case daemonSets:
		return judgeObject(ctx, agent, query, name, readiness.DaemonSet)
	case jobs:
		return judgeObject(ctx, agent, query, name, readiness.Job)
	case services:
		return judgeObject(ctx, agent, query, name, readiness.Service)
	}
	_, err := agent.Get(ctx, query, name)
	return readiness.State{Done: true, Text: "in force"}, err
}

func judgeObject[T any](ctx context.Context, agent *client.Client, query client.Query, name string, judge func(*T) readiness.State) (readiness.State, error) {
	object, err := client.Object[T](ctx, agent, query, name)
	if err != nil {
		return readiness.State{}, err
	}
	return judge(object), nil
}

func newRolloutStatusCommand() *cobra.Command {
	var namespace string
	var timeout time.Duration
	cmd := &cobra.Command{
		Use:     "status TYPE/NAME",
		Short:   "Wait until a rollout has finished",
		Example: "  podherd rollout status statefulset/db --timeout 5m",
		RunE: func(cmd *cobra.Command, args []string) error {
			k, name, err := parseOne(args, rollingKinds...)
			if err != nil {
				return misuse(cmd, "%w", err)
			}
			k = cmp.Or(k, deployments)
			agent, began, last := connect(cmd), time.Now(), ""
			for ; ; time.Sleep(progressPeriod) {
				state, err := progressOf(cmd.Context(), agent, k, namespace, name)
				line := output.Escape(fmt.Sprintf("%s/%s: %s", k.singular, name, state.Text))
				switch {
				case err != nil:
					return err
				case state.Failed || !state.Done && timeout > 0 && time.Since(began) > timeout:
					return fmt.Errorf("%s\nSee \"podherd why %s/%s\"", line, k.singular, name)
				case line != last:
					fmt.Fprintln(cmd.OutOrStdout(), line)
				}
				if last = line; state.Done {
					return nil
				}
			}
		},
	}
	addNamespaceFlag(cmd, &namespace)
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
			_, name, err := parseOne(args, deployments)
			if err != nil {
				return misuse(cmd, "%w", err)
			}
			agent := connect(cmd)
			_, missing := agent.Get(cmd.Context(), client.Query{Resource: deployments.plural, Namespace: namespace}, name)
			sets, err := client.Objects[appsv1.ReplicaSet](cmd.Context(), agent, client.Query{Resource: replicaSets.plural, Namespace: namespace})
			if missing != nil || err != nil {
				return cmp.Or(missing, err)
			}
			revision := func(set *appsv1.ReplicaSet) int {
				number, _ := strconv.Atoi(set.Annotations["deployment.kubernetes.io/revision"])
				return number
			}
			sets = slices.DeleteFunc(sets, func(set *appsv1.ReplicaSet) bool { return set.OwnerReferences[0].Name != name })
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
	addNamespaceFlag(cmd, &namespace)
	return cmd
}

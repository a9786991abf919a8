package session

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	v1 "k8s.io/api/core/v1"

	"podherd/cmd/podherd/internal/cli"
	"podherd/cmd/podherd/internal/client"
	"podherd/cmd/podherd/internal/kind"
	"podherd/cmd/podherd/internal/readiness"
	"podherd/internal/escape"
	"podherd/lifecycle/podspec"
)

const defaultContainerAnnotation = "kubectl.kubernetes.io/default-container"

var errNoPods = errors.New("has no pods")

// parsePodOrOwner reads "POD" and "TYPE/NAME".
func parsePodOrOwner(namespace, arg string) (cli.Ref, error) {
	return cli.ParseRef(namespace, []string{arg}, kind.Pod, append(kind.Set{kind.Pod}, kind.PodOwners...))
}

// choosePod returns a pod by its name or, given a workload, the pod that a person most likely means.
func choosePod(cmd *cobra.Command, c *client.Client, ref cli.Ref) (*v1.Pod, error) {
	if ref.Kind == kind.Pod {
		return cli.FindPod(cmd, c, ref.Namespace, ref.Name)
	}
	found, err := cli.Owned[*v1.Pod](cmd.Context(), c, ref, kind.Pod)
	if err != nil {
		return nil, err
	} else if len(found) == 0 {
		return nil, fmt.Errorf("%s %w", ref, errNoPods)
	}
	rank := func(pod *v1.Pod) []int64 {
		score := map[bool]int64{true: 1}
		return []int64{score[pod.DeletionTimestamp == nil], score[readiness.IsReady(pod)], score[pod.Status.Phase != v1.PodPending], pod.CreationTimestamp.Unix()}
	}
	best := slices.MaxFunc(found, func(a, b *v1.Pod) int { return slices.Compare(rank(a), rank(b)) })
	if len(found) > 1 {
		cmd.PrintErrf("Found %d pods, using pod/%s\n", len(found), escape.Line(best.Name))
	}
	return best, nil
}

// choosePodForLogs is choosePod, but falls back on the last to have gone, as when a Job's deadline has stopped it.
func choosePodForLogs(cmd *cobra.Command, c *client.Client, ref cli.Ref) (*v1.Pod, error) {
	pod, missing := choosePod(cmd, c, ref)
	if !errors.Is(missing, errNoPods) {
		return pod, missing
	}
	gone, err := c.RemovedPods(cmd.Context(), ref.Namespace)
	if gone = slices.DeleteFunc(gone, func(pod *v1.Pod) bool { return !ref.Owns(pod) }); len(gone) == 0 {
		return nil, errors.Join(missing, err)
	}
	last := slices.MaxFunc(gone, func(a, b *v1.Pod) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })
	cli.SayRemoved(cmd, last)
	return last, nil
}

// defaultContainer chooses as kubectl does: by annotation, or else the first app.
func defaultContainer(cmd *cobra.Command, pod *v1.Pod) string {
	if name := pod.Annotations[defaultContainerAnnotation]; podspec.Container(&pod.Spec, name) != nil {
		return name
	} else if name != "" {
		cmd.PrintErrf("Default container name %q not found in pod %s\n", name, escape.Line(pod.Name))
	}
	var names []string
	for _, c := range pod.Spec.Containers {
		names = append(names, c.Name)
	}
	if len(names) == 0 {
		return ""
	}
	for _, c := range pod.Spec.InitContainers {
		names = append(names, c.Name+" (init)")
	}
	if len(names) > 1 {
		cmd.PrintErrf("Defaulted container %q out of: %s\n", names[0], escape.Line(strings.Join(names, ", ")))
	}
	return names[0]
}

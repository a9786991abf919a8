package runtime

import (
	"context"
	"slices"

	v1 "k8s.io/api/core/v1"

	"podherd/lifecycle/podspec"
)

// prepareAfter makes the root filesystem for the first run of the container
// that follows the named one, or for the very first if the name is empty.
// Nothing else is made early: mounts, variables and even the command
// may depend on what the containers before it do.
func (r *Runtime) prepareAfter(ctx context.Context, pod *v1.Pod, name string) {
	next, ok := neverRunAfter(pod, name)
	if !ok {
		return
	}
	if image, err := r.images.Inspect(ctx, next.Image); err == nil { // else its turn will tell why
		r.tasks.PrepareRoot(ctx, Run{Pod: pod, Container: next.Name}.id(), image.Snapshot, podSnapshotLabels(pod))
	}
}

func neverRunAfter(pod *v1.Pod, name string) (*v1.Container, bool) {
	all := podspec.Containers(&pod.Spec)
	i := slices.IndexFunc(all, func(c *v1.Container) bool { return c.Name == name }) + 1
	if i == len(all) {
		return nil, false
	}
	return all[i], !slices.ContainsFunc(slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses), func(s v1.ContainerStatus) bool {
		return s.Name == all[i].Name && (s.State.Waiting == nil || s.LastTerminationState.Terminated != nil)
	})
}

// podSnapshotLabels keep a snapshot that no container holds, until the pod's sandbox is removed.
func podSnapshotLabels(pod *v1.Pod) map[string]string {
	return map[string]string{labelUID: string(pod.UID), "containerd.io/gc.root": "pod"}
}

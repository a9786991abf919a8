package runtime

import (
	"context"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"podherd/lifecycle/podspec"
	"podherd/runtime/internal/daemon"
	"podherd/runtime/internal/early"
)

// prepareNextRootfs makes the root filesystem for the first run of the container
// that follows the named one, or for the very first if the name is empty.
// Unlike the rest of a container, it cannot depend on what those before it do.
func (r *Runtime) prepareNextRootfs(ctx context.Context, pod *v1.Pod, name string) {
	if next, neverRan := nextContainer(pod, name); neverRan {
		r.prepareRootfs(ctx, Run{Pod: pod, Container: next.Name})
	}
}

// prepareRestartLater makes the root filesystem for the run that follows, if one surely does, and no start would be delayed.
func (r *Runtime) prepareRestartLater(run Run) {
	const delay = 500 * time.Millisecond // by which the pod's other containers have mostly started
	if run.Number++; !restartsAfterAnyExit(&run.Pod.Spec, run.Container) {
		return
	}
	time.AfterFunc(delay, func() {
		ctx := context.Background()
		_ = r.removals.Do(ctx, string(run.Pod.UID), func() error {
			if r.starts.Idle() && r.SandboxAlive(run.Pod) {
				r.prepareRootfs(ctx, run)
			}
			return nil
		})
	})
}

func restartsAfterAnyExit(spec *v1.PodSpec, name string) bool {
	if own := podspec.Container(spec, name).RestartPolicy; own != nil {
		return *own == v1.ContainerRestartPolicyAlways
	}
	return spec.RestartPolicy == v1.RestartPolicyAlways && slices.ContainsFunc(spec.Containers, func(c v1.Container) bool { return c.Name == name })
}

func (r *Runtime) prepareRootfs(ctx context.Context, run Run) {
	if image, err := r.images.Inspect(ctx, run.container().Image); err == nil { // else its own start reports the error
		r.tasks.PrepareRootfs(ctx, run.id(), image.Snapshot, r.podSnapshotLabels(run.Pod))
	}
}

func nextContainer(pod *v1.Pod, name string) (next *v1.Container, neverRan bool) {
	all := podspec.Containers(&pod.Spec)
	i := slices.IndexFunc(all, func(c *v1.Container) bool { return c.Name == name }) + 1
	if i == len(all) || i == 0 && name != "" { // nothing follows an ephemeral container
		return nil, false
	}
	return all[i], early.NeverRan(pod, all[i].Name)
}

// podSnapshotLabels keep a snapshot that no container holds, until the pod's sandbox is removed.
func (r *Runtime) podSnapshotLabels(pod *v1.Pod) map[string]string {
	return map[string]string{daemon.OwnerLabel: r.conn.Owner, labelUID: string(pod.UID), "containerd.io/gc.root": "pod"}
}

package runtime

import (
	"context"
	"errors"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"

	"podherd/runtime/internal/daemon"
	"podherd/runtime/internal/task"
)

// deleteContainer kills the pod's shim if that does not answer, and if the caller and the other pods in it allow that.
func (r *Runtime) deleteContainer(ctx context.Context, pod *v1.Pod, id string, mayKillShim bool) error {
	r.makeRoom(pod.DeletionTimestamp != nil)
	r.layers.Delete(id)
	if err := r.sandbox(pod).ReleaseRootfs(id); err != nil {
		return fmt.Errorf("unmount root filesystem: %w", err)
	}
	err := r.tasks.Delete(ctx, id)
	if daemon.IsShimTimeout(err) && mayKillShim && ctx.Err() == nil {
		may, neighbours := r.tasks.MayKillShim(ctx, id)
		if !may {
			r.warnOfShim(pod, "waiting for it, since it is shared with "+otherPods(neighbours))
			return err
		}
		action := "killing it"
		if neighbours > 0 {
			action += ", although it is shared with " + otherPods(neighbours)
		}
		r.warnOfShim(pod, action)
		err = r.tasks.ForceDelete(ctx, id)
	}
	if errors.Is(err, task.ErrRecordsLeft) {
		return r.postpone(pod, err)
	}
	return err
}

// SetInGracePeriod says whether a pod is in the middle of a stop. While it is, its shim is not killed for another pod's sake. It does not block.
func (r *Runtime) SetInGracePeriod(pod *v1.Pod, is bool) {
	r.tasks.SetInGracePeriod(string(pod.UID), is)
}

func otherPods(count int) string {
	if count == 1 {
		return "1 other pod"
	}
	return fmt.Sprint(count, " other pods")
}

// needsShim reports whether the pod would lose anything with its shim: a
// process, an exit code that is not yet recorded, or a sandbox that is in use.
func (r *Runtime) needsShim(pod *v1.Pod) bool {
	return slices.ContainsFunc(containerStatuses(pod), isRunning) ||
		r.needsPause(pod) && !slices.ContainsFunc(pod.Status.Conditions, func(c v1.PodCondition) bool {
			return c.Type == v1.PodReadyToStartContainers && c.Status == v1.ConditionFalse
		})
}

func containerStatuses(pod *v1.Pod) []v1.ContainerStatus {
	return slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses, pod.Status.EphemeralContainerStatuses)
}

// isRunning is also true during a postStart hook, when a container shows as waiting.
func isRunning(s v1.ContainerStatus) bool {
	last := s.LastTerminationState.Terminated
	return s.ContainerID != "" && s.State.Terminated == nil && (last == nil || last.ContainerID != s.ContainerID)
}

func (r *Runtime) warnOfLostShim(pod *v1.Pod, exit task.Exit) {
	if exit.ShimDropped {
		r.warnOfShim(pod, "containerd restarted meanwhile, gave it up, and killed its containers")
	} else if exit.ShimKilled && exit.ShimNeighbours > 0 {
		r.warnOfShim(pod, "killed it, so that another pod that shared it could stop or start")
	}
}

func (r *Runtime) warnOfShim(pod *v1.Pod, action string) {
	r.warn(pod, "ShimNotResponding", "The pod's containerd shim does not answer: "+action)
}

func (r *Runtime) warn(pod *v1.Pod, reason, message string) {
	if pod = r.targetOf(pod); r.cfg.Warn != nil {
		r.cfg.Warn(pod, reason, message)
	} else {
		r.cfg.Logger.Warn("got around a problem", "pod", pod.Namespace+"/"+pod.Name, "reason", message)
	}
}

package runtime

import (
	"context"
	"fmt"

	"github.com/opencontainers/runtime-spec/specs-go"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"podherd/lifecycle/podspec"
	"podherd/runtime/internal/cgroup"
	"podherd/runtime/internal/ocispec"
)

// Resize gives a pod's cgroup, and each container that its status shows as running, the CPU and
// memory of its spec. It refuses a memory limit below what is in use. It must not overlap a Start.
func (r *Runtime) Resize(ctx context.Context, pod *v1.Pod) error {
	if err := checkUID(pod); err != nil {
		return err
	}
	uid, limits := string(pod.UID), podLimits(pod)
	// A container that waits for its turn has the old limits. On cgroup v1 its pod could not get less CPU than it has.
	if err := r.tasks.StopEarly(ctx, uid); err != nil {
		return err
	}
	// The pod's cgroup grows first and shrinks last, so that it always has room for the containers'.
	if err := r.cgroups.Grow(ctx, uid, limits); err != nil {
		return fmt.Errorf("grow the pod's cgroup: %w", err)
	}
	for _, status := range containerStatuses(pod) {
		if isRunning(status) {
			if err := r.resizeRun(ctx, Run{Pod: pod, Container: status.Name, Number: int(status.RestartCount)}); err != nil {
				return fmt.Errorf("container %s: %w", status.Name, err)
			}
		}
	}
	if used, err := r.cgroups.PodMemory(uid); err == nil && limits.Memory > 0 && used > limits.Memory {
		return fmt.Errorf("the pod: %w", belowUsage(limits.Memory))
	}
	if err := r.cgroups.Create(ctx, uid, limits); err != nil {
		return fmt.Errorf("shrink the pod's cgroup: %w", err)
	}
	return nil
}

func podLimits(pod *v1.Pod) cgroup.Limits {
	return cgroup.LimitsOf(podspec.Requests(&pod.Spec), podspec.Limits(&pod.Spec))
}

func (r *Runtime) resizeRun(ctx context.Context, run Run) error {
	if err := run.check(reasonConfigError); err != nil {
		return err
	}
	all := &specs.LinuxResources{}
	ocispec.ApplyResources(&specs.Spec{Linux: &specs.Linux{Resources: all}}, run.Pod, run.container(), r.cgroups)
	// A runtime with cgroups of its own has no usage here.
	if used, err := r.Usage(run); err == nil && all.Memory != nil && used.Memory > *all.Memory.Limit {
		return belowUsage(*all.Memory.Limit)
	}
	return r.tasks.Update(ctx, run.id(), &specs.LinuxResources{CPU: all.CPU, Memory: all.Memory})
}

// belowUsage leaves out the usage, or each try would change the pod's status.
func belowUsage(limit int64) error {
	return fmt.Errorf("it uses more memory than its new limit of %s", resource.NewQuantity(limit, resource.BinarySI))
}

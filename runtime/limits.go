package runtime

import (
	"cmp"
	"context"
	"fmt"

	"podherd/runtime/internal/cgroup"
)

// limitPods sets the limits that all pods share. Pods run without those that cannot be set.
func (r *Runtime) limitPods() {
	if err := r.cgroups.SetNodeLimits(context.Background(), r.cfg.Allocatable, r.cfg.PodMemory, r.cfg.PodMaxPIDs); err != nil {
		r.cfg.Logger.Warn("cannot limit the pods' processes and memory", "reason", err)
	}
	r.oomKills = r.cgroups.CountOOMKills()
	var err error
	if r.forks, err = r.cgroups.WatchForks(); err != nil {
		r.cfg.Logger.Warn("a pod that reaches its process limit will get no event", "reason", err)
	}
}

// watchProcessLimit warns of each time that the run is refused a process, until stop is called.
func (r *Runtime) watchProcessLimit(run Run) (stop func()) {
	limits := r.cgroups.Node
	stop, err := r.forks.Watch(string(run.Pod.UID), run.id(), func() {
		limit := fmt.Sprintf("all pods together may have %d", limits.AllPods.PIDs)
		if limits.PodPIDs > 0 {
			limit = fmt.Sprintf("a pod may have %d, and %s", limits.PodPIDs, limit)
		}
		r.warn(run.Pod, "ProcessLimitReached", "The pod was refused a new process or thread: "+limit)
	})
	if err != nil {
		r.cfg.Logger.Warn("the pod will get no event if it reaches its process limit", "pod", run.Pod.Namespace+"/"+run.Pod.Name, "reason", err)
	}
	return stop
}

// MaxPodMemory is the machine's memory less what pods must leave to it. A node should offer them no more.
func MaxPodMemory() (int64, error) { return cgroup.MaxPodMemory() }

// PodMemoryLimit is the most that all pods together may use. It is above the allocatable memory if they used more at the start.
func (r *Runtime) PodMemoryLimit() int64 {
	return cmp.Or(r.cgroups.Node.AllPods.Memory, r.cfg.PodMemory, r.cfg.Allocatable.Memory().Value())
}

// LowerPodMemoryLimit lets all pods together use less than [Runtime.PodMemoryLimit]. The kernel kills a process
// if they use more. A new sandbox or a reload of systemd may undo it, so it must be repeated.
func (r *Runtime) LowerPodMemoryLimit(limit int64) error { return r.cgroups.LowerMemory(limit) }

// SharedPIDLimit is how many processes and threads all pods together may have, or zero for any number.
func (r *Runtime) SharedPIDLimit() int64 { return r.cgroups.Node.AllPods.PIDs }

// PodPIDLimit is the most processes and threads that one pod may have, or 0 for no limit.
func (r *Runtime) PodPIDLimit() int64 { return r.cgroups.Node.PodPIDs }

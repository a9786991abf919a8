package runtime

import (
	v1 "k8s.io/api/core/v1"

	"podherd/runtime/internal/cgroup"
)

// Stats is what a cgroup has counted: the CPU and Memory of a [Usage], throttling, the parts of its memory, and disk traffic.
type Stats = cgroup.Stats

// RunStats reads the run's cgroup, without containerd. It fails once that is gone.
func (r *Runtime) RunStats(run Run) (Stats, error) {
	return r.cgroups.Stats(string(run.Pod.UID), run.id())
}

// PodStats reads the cgroup of a pod or, given nil, that of all pods. It fails without a sandbox.
func (r *Runtime) PodStats(pod *v1.Pod) (Stats, error) {
	if pod == nil {
		return r.cgroups.Stats("", "")
	}
	return r.cgroups.Stats(string(pod.UID), "")
}

// VolumeMounts returns, by volume, where a running pod's claims and its volumes in memory are mounted on the node.
func (r *Runtime) VolumeMounts(pod *v1.Pod) map[string]string { return r.volumes(pod).Filesystems() }

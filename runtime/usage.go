package runtime

import "time"

// Usage is what a run has used.
type Usage struct {
	CPU    time.Duration // since it started
	Memory int64         // its working set, in bytes; 0 if the kernel's memory cgroup is off
}

// Usage reads the run's cgroup, without containerd. It fails once that is gone.
func (r *Runtime) Usage(run Run) (Usage, error) {
	usage, err := r.cgroups.Usage(string(run.Pod.UID), run.id())
	return Usage(usage), err
}

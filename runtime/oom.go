package runtime

import (
	"context"
	"fmt"
	"sync"
	"time"

	"podherd/runtime/internal/daemon"
)

// oomSettling is how long a container must outlive a lack of memory for the victim to count as one of its other processes.
const oomSettling = time.Second

// OOMKills counts the processes that the kernel has killed in a run for lack of memory. It is 0 once the run has ended.
func (r *Runtime) OOMKills(run Run) int { return r.cgroups.OOMKills(string(run.Pod.UID), run.id()) }

// watchOOMKills warns when the kernel kills a process of the run and the run goes on, until stop is called.
func (r *Runtime) watchOOMKills(ctx context.Context, run Run) (stop func()) {
	var watching sync.WaitGroup
	cancel := func() {}
	stopWaiting := r.tasks.OnFirstOOM(run.id(), func() {
		ctx, cancel = context.WithCancel(ctx)
		watching.Go(func() { r.warnOfOOMKills(ctx, run) })
	})
	return func() {
		stopWaiting()
		cancel()
		watching.Wait()
	}
}

func (r *Runtime) warnOfOOMKills(ctx context.Context, run Run) {
	for events, reported := 0, 0; ; {
		if events = r.tasks.AwaitOOM(ctx, run.id(), events); daemon.Sleep(ctx, oomSettling) != nil {
			return
		}
		if kills := r.OOMKills(run); kills > reported {
			reported = kills
			r.warn(run.Pod, "ProcessOOMKilled", fmt.Sprintf("Container %q ran out of memory, and the kernel killed one of its processes", run.Container))
		}
	}
}

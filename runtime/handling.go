package runtime

import (
	"context"
	"syscall"
	"time"

	"podherd/runtime/internal/procs"
)

// handlingPatience bounds how long a signal waits for a look at its receiver.
const handlingPatience = time.Second

// handling says what a run's main process is set to do with a signal, if that can be told in time.
func (r *Runtime) handling(ctx context.Context, id string, signal syscall.Signal) (process, handling string) {
	ctx, cancel := context.WithTimeout(ctx, handlingPatience)
	defer cancel()
	pid, err := r.tasks.PID(ctx, id)
	if err != nil || r.tasks.Foreign(id) {
		return "", ""
	}
	found := make(chan [2]string, 1)
	go func() { // /proc can block on a process that is stuck in exec
		process, handling := procs.Handling(pid, signal)
		found <- [2]string{process, handling}
	}()
	select {
	case both := <-found:
		return both[0], both[1]
	case <-ctx.Done():
		return "", ""
	}
}

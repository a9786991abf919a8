package runtime

import (
	"context"
	"fmt"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"

	"podherd/runtime/internal/daemon"
	"podherd/runtime/internal/procs"
)

// Signalled says what was sent, and when. Signal is empty if the process had already ended.
type Signalled struct {
	Signal string // such as "SIGTERM"
	At     time.Time
	// Process is the name of the receiver of a stop signal, and Handling what it was set to
	// do with it: "handled", "ignored", "unheard" or "default". Both are empty if not known.
	Process, Handling string
}

// Stop sends the run its stop signal.
func (r *Runtime) Stop(ctx context.Context, run Run) (Signalled, error) {
	var labels map[string]string
	err := r.conn.Retry(ctx, func() error {
		record, err := r.conn.ContainerService().Get(ctx, run.id())
		labels = record.Labels
		return err
	})
	if daemon.IgnoreNotFound(err) != nil {
		return Signalled{}, fmt.Errorf("look up the stop signal: %w", err)
	}
	process, handling := r.handling(ctx, run.id(), stopSignalOf(labels))
	sent, err := r.signal(ctx, run.Pod, run.id(), stopSignalOf(labels))
	sent.Process, sent.Handling = process, handling
	return sent, err
}

// Kill sends the run SIGKILL.
func (r *Runtime) Kill(ctx context.Context, run Run) (Signalled, error) {
	return r.signal(ctx, run.Pod, run.id(), syscall.SIGKILL)
}

func stopSignalOf(labels map[string]string) syscall.Signal {
	if number, _ := strconv.Atoi(labels[labelSignal]); number > 0 {
		return syscall.Signal(number)
	}
	return syscall.SIGTERM
}

func (r *Runtime) signal(ctx context.Context, pod *v1.Pod, id string, signal syscall.Signal) (Signalled, error) {
	name := unix.SignalName(signal)
	if name == "" {
		name = fmt.Sprintf("signal %d", signal)
	}
	sent, err := r.tasks.Signal(ctx, id, signal)
	if err != nil {
		return Signalled{}, fmt.Errorf("send %s: %w", name, err)
	} else if sent.At.IsZero() {
		return Signalled{At: time.Now()}, nil
	}
	if sent.Directly {
		r.warnOfShim(pod, "sent "+name+" without it")
	}
	return Signalled{Signal: name, At: sent.At}, nil
}

// Processes describes, for a person, the processes that are in the run.
// For a run that has ended, it gives [Runtime.Await] the time to return first.
func (r *Runtime) Processes(ctx context.Context, run Run) string {
	return r.tasks.Processes(ctx, run.id())
}

// handlingTimeout bounds how long a signal waits for a look at its receiver.
const handlingTimeout = time.Second

// handling says what a run's main process is set to do with a signal, if that can be told in time.
func (r *Runtime) handling(ctx context.Context, id string, signal syscall.Signal) (process, handling string) {
	ctx, cancel := context.WithTimeout(ctx, handlingTimeout)
	defer cancel()
	pid, err := r.tasks.PID(ctx, id)
	if err != nil || r.tasks.HasOtherShim(id) {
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

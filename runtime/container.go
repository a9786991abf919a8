package runtime

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"podherd/runtime/internal/daemon"
	"podherd/runtime/internal/startqueue"
	"podherd/runtime/internal/task"
)

// ErrSandboxLost says that a container cannot start because its pod's namespaces are gone.
var ErrSandboxLost = errors.New("the pod's sandbox is gone")

// ReasonStartError is the reason of a process that could not be launched.
// Unlike other failures of Start it uses up the run, which must be released.
const ReasonStartError = "StartError"

// logPatience is how long an exit waits for the end of its output.
const logPatience = time.Second

// Started describes a run whose process was launched. It may have ended since.
type Started struct {
	ImageID              string
	CreatedAt, StartedAt time.Time
}

// Start launches a run, unless an earlier call has. It fails with
// [ErrSandboxLost] or an *[Error].
func (r *Runtime) Start(ctx context.Context, run Run) (Started, error) {
	leave, err := r.starts.Enter(ctx, startqueue.Containers)
	if err != nil {
		return Started{}, &Error{"CreateContainerError", err}
	}
	defer leave()
	started, err := r.tasks.Start(ctx, task.Request{
		ID:        run.id(),
		Draw:      func(ctx context.Context) (task.Blueprint, error) { return r.draw(ctx, run) },
		Meanwhile: func(ctx context.Context) { r.prepareAfter(ctx, run.Pod, run.Container) },
		Connected: func(ctx context.Context) {
			if err := r.logs.Attach(ctx, run.log()); err != nil {
				r.cfg.Logger.Warn("cannot keep a container's output", "pod", run.Pod.Namespace+"/"+run.Pod.Name, "container", run.Container, "reason", err)
			}
		},
	})
	if err == nil {
		return Started{ImageID: started.Labels[labelImageID], CreatedAt: started.CreatedAt, StartedAt: started.StartedAt}, nil
	}
	if _, launch := errors.AsType[*task.LaunchError](err); launch {
		return Started{}, &Error{ReasonStartError, r.unexpand(run, err)}
	}
	if ctx.Err() == nil { // else the start is taken up again
		err = errors.Join(err, r.removeFiles(run))
	}
	if _, named := errors.AsType[*Error](err); named || errors.Is(err, ErrSandboxLost) {
		return Started{}, err
	}
	return Started{}, &Error{"CreateContainerError", err}
}

// Exit is how a run ended.
type Exit struct {
	Code      int32
	At        time.Time
	Message   string // the termination message
	OOMKilled bool
	Vanished  bool // nobody saw the code
	ShimDied  bool // and with it every container of the pod
}

// Await returns when the run has ended and its log is written. It fails only if ctx ends.
func (r *Runtime) Await(ctx context.Context, run Run) (Exit, error) {
	exit, err := r.tasks.Wait(ctx, run.id())
	if err != nil {
		return Exit{}, err
	}
	brief, cancel := context.WithTimeout(ctx, logPatience)
	defer cancel()
	r.logs.WaitEnd(brief, run.log())
	return Exit{
		Code: exit.Code, At: exit.At, Message: r.terminationMessage(ctx, run, exit.Code),
		OOMKilled: exit.OOMKilled, Vanished: exit.Vanished, ShimDied: exit.ShimDied,
	}, context.Cause(ctx)
}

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
	process, handling := r.handling(ctx, run.id(), labelledSignal(labels))
	sent, err := r.signal(ctx, run.id(), labelledSignal(labels))
	sent.Process, sent.Handling = process, handling
	return sent, err
}

// Kill sends the run SIGKILL.
func (r *Runtime) Kill(ctx context.Context, run Run) (Signalled, error) {
	return r.signal(ctx, run.id(), syscall.SIGKILL)
}

func labelledSignal(labels map[string]string) syscall.Signal {
	if number, _ := strconv.Atoi(labels[labelSignal]); number > 0 {
		return syscall.Signal(number)
	}
	return syscall.SIGTERM
}

func (r *Runtime) signal(ctx context.Context, id string, signal syscall.Signal) (Signalled, error) {
	name := unix.SignalName(signal)
	if name == "" {
		name = fmt.Sprintf("signal %d", signal)
	}
	at, err := r.tasks.Signal(ctx, id, signal)
	if err != nil {
		return Signalled{}, fmt.Errorf("send %s: %w", name, err)
	} else if at.IsZero() {
		return Signalled{At: time.Now()}, nil
	}
	return Signalled{Signal: name, At: at}, nil
}

// Processes describes, for a person, the processes that are in the run.
// For a run that has ended, it gives [Runtime.Await] the time to return first.
func (r *Runtime) Processes(ctx context.Context, run Run) string {
	return r.tasks.Processes(ctx, run.id())
}

// Release deletes what a run left, but for its log.
func (r *Runtime) Release(ctx context.Context, run Run) error {
	if err := r.tasks.Delete(ctx, run.id()); err != nil {
		return err
	}
	return r.removeFiles(run)
}

func (r *Runtime) removeFiles(run Run) error {
	err := os.Remove(r.messagePath(run))
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return errors.Join(err, r.unfurnish(run), r.logs.Remove(run.log()))
}

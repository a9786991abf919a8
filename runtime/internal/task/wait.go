package task

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"
	"time"

	cgroup1 "github.com/containerd/cgroups/v3/cgroup1/stats"
	cgroup2 "github.com/containerd/cgroups/v3/cgroup2/stats"
	tasksapi "github.com/containerd/containerd/api/services/tasks/v1"
	tasktypes "github.com/containerd/containerd/api/types/task"
	"github.com/containerd/errdefs"
	"github.com/containerd/typeurl/v2"

	"podherd/runtime/internal/daemon"
	"podherd/runtime/internal/procs"
)

const (
	// exitEventTimeout is how long a shim may take to repeat an exit that a restarted containerd dropped.
	exitEventTimeout = 4 * time.Second
	// oomEventTimeout is how long after the exit its OOM event may come.
	oomEventTimeout = 200 * time.Millisecond

	killedCode = 128 + int32(syscall.SIGKILL)
)

// Exit is how a container ended.
type Exit struct {
	Code      int32
	At        time.Time
	OOMKilled bool
	// MaybeOOM says that it was killed, and that its cgroup had gone before it could say by what.
	MaybeOOM bool
	Vanished bool // nobody saw the code
	ShimDied bool
	// ShimNeighbours is how many other pods that shim had, and ShimKilled says that the agent killed it for the sake of one.
	ShimNeighbours int
	ShimKilled     bool
	// ShimDropped says that the shim counts as dead because it did not answer a containerd that was starting.
	ShimDropped bool
}

// Wait returns when the container has ended. It fails only if ctx ends. If it
// is called after [Tasks.Signal], it does not depend on a shim that answers.
func (t *Tasks) Wait(ctx context.Context, id string) (Exit, error) {
	text, err := os.ReadFile(t.signalledMarker(id))
	if err != nil {
		return t.reportedExit(ctx, id)
	}
	signal, _ := strconv.Atoi(string(text)) // empty after a crash, and then no SIGKILL is assumed
	return t.exitAfterSignal(ctx, id, syscall.Signal(signal))
}

func (t *Tasks) exitAfterSignal(ctx context.Context, id string, signal syscall.Signal) (Exit, error) {
	waiting, cancel := context.WithCancel(ctx)
	defer cancel()
	unreported := make(chan Exit, 1)
	go func() { // not waited for: /proc can block on a process that is stuck in exec
		if exit, err := t.unreportedExit(waiting, id, signal); err == nil {
			unreported <- exit
			cancel()
		}
	}()
	exit, err := t.reportedExit(waiting, id)
	if err != nil && ctx.Err() == nil {
		return <-unreported, nil
	}
	return exit, err
}

func (t *Tasks) reportedExit(ctx context.Context, id string) (Exit, error) {
	shimLostOn := int64(-1) // the connection on which containerd said so
	for pause := 20 * time.Millisecond; ; pause = min(2*pause, time.Second) {
		var exit *Exit
		var gone bool
		_ = t.Conn.Retry(ctx, func() error { // any error but these only means asking again
			_ = t.loadShims(ctx) // before the shim can die. What fails this fails the next call too
			connection := t.Conn.Connections()
			waited, err := t.Conn.TaskService().Wait(ctx, &tasksapi.WaitRequest{ContainerID: id})
			if err == nil {
				exit = &Exit{Code: int32(waited.GetExitStatus()), At: waited.GetExitedAt().AsTime()}
				return nil
			}
			if errdefs.IsUnavailable(daemon.Native(err)) {
				t.watchShim(id)
			}
			if isShimDead(err) {
				shimLostOn = connection
			}
			process, err := t.process(ctx, id, "")
			gone = err == nil && process == nil
			return err
		})
		if gone {
			exit = new(t.exitOfDeletedTask(ctx, id))
			t.explainLoss(ctx, id, exit, shimLostOn == t.Conn.Connections())
		}
		if exit != nil {
			if !exit.OOMKilled { // the shim may have said so before the task was deleted
				exit.OOMKilled, exit.MaybeOOM = t.oomKilled(ctx, id, exit.Code)
			}
			return *exit, context.Cause(ctx)
		}
		if err := daemon.Sleep(ctx, pause); err != nil {
			return Exit{}, err
		}
	}
}

// exitOfDeletedTask looks for the exit of a task that containerd no longer knows.
func (t *Tasks) exitOfDeletedTask(ctx context.Context, id string) Exit {
	if exit, saved := readSavedExit(t.dir(id)); saved {
		return exit
	}
	t.watchShim(id) // containerd may only have lost track of the shim
	return t.exitFromEvents(ctx, id)
}

func (t *Tasks) exitFromEvents(ctx context.Context, id string) (exit Exit) {
	if !t.events.await(ctx, exitEventTimeout, func() (found bool) { exit, found = t.events.exits[id]; return found }) {
		return Exit{Vanished: true, At: time.Now()}
	}
	return exit
}

// oomKilled goes by the cgroup's count of kills while there is one. Events can come late or never,
// and on cgroup v1 every container gets one when a cgroup above it runs out.
func (t *Tasks) oomKilled(ctx context.Context, id string, code int32) (killed, maybe bool) {
	hasEvent := func(timeout time.Duration) bool {
		return t.events.await(ctx, timeout, func() bool { return t.events.ooms[id] > 0 })
	}
	if code != killedCode && !hasEvent(0) {
		return false, false
	}
	if kills, err := t.oomKills(ctx, id); err == nil {
		return kills > 0, false
	}
	killed = hasEvent(oomEventTimeout) // systemd has removed the cgroup
	return killed, !killed
}

func (t *Tasks) oomKills(ctx context.Context, id string) (uint64, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	found, err := t.Conn.TaskService().Metrics(ctx, &tasksapi.MetricsRequest{Filters: []string{fmt.Sprintf("id==%q", id)}})
	if err != nil {
		return 0, err
	}
	for _, metric := range found.GetMetrics() {
		if kills, counted := oomKillsIn(metric.GetData()); counted {
			return kills, nil
		}
	}
	return 0, errors.New("no memory statistics")
}

func oomKillsIn(statistics typeurl.Any) (kills uint64, counted bool) {
	switch stats, _ := typeurl.UnmarshalAny(statistics); stats := stats.(type) {
	case *cgroup1.Metrics:
		return stats.GetMemoryOomControl().GetOomKill(), true
	case *cgroup2.Metrics:
		return stats.GetMemoryEvents().GetOomKill(), stats.GetMemoryEvents() != nil
	}
	return 0, false
}

// Sent is the outcome of a signal.
type Sent struct {
	At       time.Time // zero if the process had already ended
	Directly bool      // the shim did not answer, and was bypassed
}

// Signal signals the container's main process. If containerd dies during the
// call or the shim is slow, the signal is sent again: twice does less harm than never.
func (t *Tasks) Signal(ctx context.Context, id string, signal syscall.Signal) (sent Sent, err error) {
	// Without a folder there is no task. With a full disk, the shim's word is all there is.
	_ = os.WriteFile(t.signalledMarker(id), []byte(strconv.Itoa(int(signal))), 0o600)
	err = t.Conn.Retry(ctx, func() error {
		if err := t.loadShims(ctx); err != nil {
			return err
		}
		return t.askShim(ctx, id, "Tasks/Kill", func(ctx context.Context) (err error) {
			sent.At, err = t.kill(ctx, id, signal)
			return err
		})
	})
	if errdefs.IsNotFound(err) {
		return Sent{}, nil
	} else if daemon.IsShimTimeout(err) && ctx.Err() == nil {
		at, directErr := t.signalDirectly(id, signal)
		if directErr != nil {
			return Sent{}, fmt.Errorf("%w; %w", err, directErr)
		}
		return Sent{At: at, Directly: true}, nil
	}
	return sent, err
}

// Processes names the processes that are in a container that was killed. If it
// has ended, or containerd is away, the answer waits, so that [Tasks.Wait] tells first.
func (t *Tasks) Processes(ctx context.Context, id string) string {
	const listTimeout = 3 * time.Second
	var process *tasktypes.Process
	_ = t.Conn.Retry(ctx, func() (err error) { // an error leaves the process unknown
		bounded, cancel := context.WithTimeout(ctx, listTimeout)
		defer cancel()
		process, err = t.process(bounded, id, "")
		return err
	})
	if process == nil || process.GetStatus() == tasktypes.Status_STOPPED {
		_ = daemon.Sleep(ctx, 3*exitEventTimeout)
	}
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	found, err := t.Conn.TaskService().ListPids(ctx, &tasksapi.ListPidsRequest{ContainerID: id})
	if err != nil {
		return fmt.Sprintf("its processes cannot be listed: %v", daemon.Native(err))
	}
	const most = 10
	var names []string
	for _, process := range found.GetProcesses()[:min(most, len(found.GetProcesses()))] {
		names = append(names, procs.Describe(int(process.GetPid())))
	}
	return strings.Join(names, ", ")
}

// PID returns the id of the container's main process, as the agent sees it.
func (t *Tasks) PID(ctx context.Context, id string) (pid int, err error) {
	err = t.Conn.Retry(ctx, func() error {
		process, err := t.process(ctx, id, "")
		pid = int(process.GetPid())
		return err
	})
	if err == nil && (pid == 0 || !t.Conn.SharesPIDs()) {
		err = errors.New("the container's process has ended, or containerd is in another PID namespace")
	}
	return pid, err
}

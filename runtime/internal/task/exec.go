package task

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"time"

	tasksapi "github.com/containerd/containerd/api/services/tasks/v1"
	tasktypes "github.com/containerd/containerd/api/types/task"
	"github.com/containerd/errdefs"
	"github.com/containerd/typeurl/v2"
	"github.com/opencontainers/runtime-spec/specs-go"

	"podherd/runtime/internal/daemon"
	"podherd/runtime/internal/procs"
)

const (
	hookDir  = "hooks"
	probeDir = "probes"

	// execTimeout bounds a call that a healthy containerd answers at once.
	execTimeout = 30 * time.Second
	// probeSlots bounds the execs of one probe that wait to be deleted.
	probeSlots = 32
)

// Result is how a command ended.
type Result struct {
	ExitCode int
	Output   []byte
	TimedOut bool
	Lost     bool // a hook that may or may not have run
}

// Probe runs a command in a container and kills its process group at the
// timeout, which counts from the launch. It does not wait for a containerd
// that is away, and returns an error rather than blame that on the command.
func (t *Tasks) Probe(ctx context.Context, id, name string, command []string, timeout time.Duration) (Result, error) {
	if t.table.probesPaused(id) {
		return Result{}, errProbesPaused
	}
	launching, cancel := context.WithTimeout(context.WithoutCancel(ctx), execTimeout)
	defer cancel()
	e, err := t.defineInFreeSlot(launching, id, name, command)
	if err != nil {
		return Result{}, launchFailure(launching, err)
	}
	defer t.background.Go(e.discard) // a background child can hold up the delete for seconds
	out, err := openOutput(e.dir)
	if err != nil {
		return Result{}, err
	}
	defer out.close()
	if err := e.start(launching); err != nil {
		return Result{}, launchFailure(launching, err)
	}
	deadline := time.Now().Add(timeout)
	out.drain(&t.background)

	waiting, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	code, err := e.wait(waiting)
	if err == nil {
		return Result{ExitCode: code, Output: out.collect()}, nil
	}
	if ctx.Err() != nil || time.Now().Before(deadline) {
		return Result{}, err
	}
	// Only containerd can say whether it was the command that was slow.
	asking, cancel := context.WithTimeout(ctx, execTimeout)
	defer cancel()
	process, err := t.process(asking, id, e.id)
	switch {
	case err != nil:
		return Result{}, fmt.Errorf("containerd or the pod's shim does not answer: %w", err)
	case process == nil:
		return Result{}, errors.New("the container has gone")
	case process.GetStatus() == tasktypes.Status_STOPPED:
		return Result{ExitCode: int(process.GetExitStatus()), Output: out.collect()}, nil
	case t.seesProcesses(id) && errors.Is(syscall.Kill(int(process.GetPid()), 0), syscall.ESRCH):
		// It has ended, but the shim is busy, perhaps with another pod.
		code, err := e.wait(asking)
		return Result{ExitCode: code, Output: out.collect()}, err
	}
	e.kill(asking, process.GetPid())
	return Result{TimedOut: true, Output: out.collect()}, nil
}

// launchFailure puts words to the end of execTimeout.
func launchFailure(launching context.Context, err error) error {
	if errors.Is(launching.Err(), context.DeadlineExceeded) || errdefs.IsDeadlineExceeded(err) {
		return fmt.Errorf("containerd or the pod's shim did not launch the command within %v", execTimeout)
	}
	return err
}

// execution is one extra process in a container.
type execution struct {
	*Tasks
	container, id string
	dir           string // of its FIFOs
}

// defineInFreeSlot uses ids that can be worked out, since containerd cannot
// list finished execs.
func (t *Tasks) defineInFreeSlot(ctx context.Context, id, name string, command []string) (execution, error) {
	for slot := range probeSlots {
		e := execution{Tasks: t, container: id, id: fmt.Sprintf("%s-%d", name, slot)}
		e.dir = filepath.Join(t.dir(id), probeDir, e.id)
		if _, busy := t.slots.LoadOrStore(e.dir, struct{}{}); busy {
			continue
		}
		err := e.define(ctx, command)
		if err == nil {
			return e, nil
		}
		t.background.Go(e.discard)
		if !errdefs.IsAlreadyExists(err) { // else a crash left it
			return execution{}, err
		}
	}
	return execution{}, errors.New("too many earlier probes are still being cleaned up")
}

// define gives the command the container's own user, environment, folder and capabilities.
func (e execution) define(ctx context.Context, command []string) error {
	return e.defineWith(ctx, command, Streams{})
}

func (e execution) defineWith(ctx context.Context, command []string, s Streams) error {
	record, err := e.Conn.ContainerService().Get(ctx, e.container)
	if err != nil {
		return err
	}
	var spec specs.Spec
	if err := typeurl.UnmarshalTo(record.Spec, &spec); err != nil {
		return err
	}
	spec.Process.Args = command
	s.setTerminal(ctx, spec.Process)
	process, err := typeurl.MarshalAnyToProto(spec.Process)
	if err != nil {
		return err
	}
	stdout, stderr := fifoPaths(e.dir)
	request := &tasksapi.ExecProcessRequest{ContainerID: e.container, ExecID: e.id, Spec: process, Stdout: stdout, Stderr: stderr, Terminal: s.TTY}
	if s.hasInput() {
		request.Stdin = stdinPath(e.dir)
		if err := syscall.Mkfifo(request.Stdin, 0o600); err != nil {
			return err
		}
	}
	_, err = e.Conn.TaskService().Exec(ctx, request)
	return daemon.Native(err)
}

func (e execution) start(ctx context.Context) error {
	return daemon.Native(e.launchProcess(ctx, e.container, e.id))
}

func (e execution) wait(ctx context.Context) (int, error) {
	waited, err := e.Conn.TaskService().Wait(ctx, &tasksapi.WaitRequest{ContainerID: e.container, ExecID: e.id})
	return int(waited.GetExitStatus()), daemon.Native(err)
}

// kill ends the process group that the runtime made for the command. containerd can signal only the command itself.
func (e execution) kill(ctx context.Context, pid uint32) {
	if pid > 1 && e.seesProcesses(e.container) && procs.KillCommand(int(pid)) {
		return
	}
	_, _ = e.Conn.TaskService().Kill(ctx, &tasksapi.KillRequest{ContainerID: e.container, ExecID: e.id, Signal: uint32(syscall.SIGKILL)})
}

// discard frees a probe's slot. What it cannot delete is met again by the slot's next user.
func (e execution) discard() {
	defer e.slots.Delete(e.dir)
	ctx, cancel := context.WithTimeout(e.ctx, execTimeout)
	defer cancel()
	request := &tasksapi.DeleteProcessRequest{ContainerID: e.container, ExecID: e.id}
	if _, err := e.Conn.TaskService().DeleteProcess(ctx, request); daemon.IgnoreNotFound(err) != nil {
		if process, _ := e.process(ctx, e.container, e.id); process.GetStatus() == tasktypes.Status_RUNNING {
			e.kill(ctx, process.GetPid())
			_, _ = e.wait(ctx)
		}
		_, _ = e.Conn.TaskService().DeleteProcess(ctx, request)
	}
	_ = os.RemoveAll(e.dir)
}

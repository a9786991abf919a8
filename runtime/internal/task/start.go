package task

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"podherd/internal/diskspace"

	tasksapi "github.com/containerd/containerd/api/services/tasks/v1"
	tasktypes "github.com/containerd/containerd/api/types/task"
	"github.com/containerd/containerd/v2/core/containers"
	"github.com/containerd/containerd/v2/core/mount"
	"github.com/containerd/errdefs"
	"github.com/containerd/typeurl/v2"
	"github.com/opencontainers/runtime-spec/specs-go"

	"podherd/runtime/internal/daemon"
	"podherd/runtime/internal/procs"
)

// ContainerSpec is all that it takes to make a container.
type ContainerSpec struct {
	OCI    *specs.Spec
	Labels map[string]string
	// Image is the image's name, and Parent its top snapshot.
	Image, Parent string
	// Stdout and Stderr are FIFOs that have a reader.
	Stdout, Stderr string
	// Stdin gives the process an input that never ends.
	Stdin bool
	// Handler runs it.
	Handler Handler
	// MayShare, if set, says whether the pod may share a shim with others.
	MayShare func() bool `json:"-"`
}

// Request asks for one container to be running.
type Request struct {
	ID string
	// BuildSpec is called whenever the container has to be made. Its error is returned as it is.
	BuildSpec func(context.Context) (ContainerSpec, error)
	// DuringCreate, if set, runs while the container is made and launched. Start waits for it.
	DuringCreate func(context.Context)
	// OutputConnected is called once the FIFOs have their writer, and before any output.
	OutputConnected func(context.Context)
}

// Started describes a container whose process was launched. It may have ended since.
type Started struct {
	Labels               map[string]string
	CreatedAt, StartedAt time.Time
}

// LaunchError says that the container was made but its process could not be launched.
type LaunchError struct{ Err error }

func (e *LaunchError) Error() string { return e.Err.Error() }
func (e *LaunchError) Unwrap() error { return e.Err }

// An interrupted create goes on inside containerd for a moment, and can make the next one fail.
const (
	triesAfterInterruption = 6
	pauseAfterInterruption = 250 * time.Millisecond
)

// Start launches the container's process, unless an earlier call has. If ctx
// ends, a call to containerd that is under way still runs to its end or its
// timeout. A timeout is no [LaunchError]: the next Start takes up what is there.
func (t *Tasks) Start(ctx context.Context, req Request) (Started, error) {
	if err := t.recentTimeout(req.ID); err != nil {
		return Started{}, err
	}
	s := &starter{Tasks: t, req: req}
	for try := 1; ; try++ {
		err := t.Conn.Retry(ctx, func() error { return s.reconcile(context.WithoutCancel(ctx)) })
		launch, failed := errors.AsType[*LaunchError](err)
		if failed && daemon.IsShimTimeout(err) {
			return Started{}, launch.Err
		}
		if err == nil && s.interrupted {
			t.taskMade(req.ID)
			_ = os.Remove(t.launchTimeoutMarker(req.ID)) // if it stays, an ended process is signalled once more
		}
		if !failed || !s.interrupted || try == triesAfterInterruption || exists(t.launchMarker(req.ID)) {
			return s.result, err
		}
		if err := daemon.Sleep(ctx, time.Duration(try)*pauseAfterInterruption); err != nil {
			return Started{}, err
		}
	}
}

// launchMarker is made just before the process is launched. It tells a task
// that never was from one that containerd has since forgotten.
func (t *Tasks) launchMarker(id string) string { return filepath.Join(t.dir(id), "launched") }

func (t *Tasks) launchTimeoutMarker(id string) string {
	return filepath.Join(t.dir(id), "launch-timed-out")
}

// LaunchTimedOut reports whether the container's process may be running although no [Tasks.Start] has said so.
func (t *Tasks) LaunchTimedOut(id string) bool { return exists(t.launchTimeoutMarker(id)) }

type starter struct {
	*Tasks
	req          Request
	interrupted  bool // an earlier try left something behind
	beforeTurn   bool // the container is made early
	killedShim   atomic.Bool
	duringCreate sync.WaitGroup
	result       Started
}

// reconcile looks at what is there, and does what is missing.
func (s *starter) reconcile(ctx context.Context) error {
	if err := s.loadShims(ctx); err != nil {
		return err
	}
	if launched, err := s.launchEarly(ctx); launched || err != nil {
		return err
	}
	record, err := s.Conn.ContainerService().Get(ctx, s.req.ID)
	if errdefs.IsNotFound(err) {
		return s.createAndLaunch(ctx)
	} else if err != nil {
		return fmt.Errorf("look up container: %w", err)
	}
	s.interrupted = true
	defer s.killShimIfSilent()()
	process, err := s.process(ctx, s.req.ID, "")
	if err != nil {
		return &LaunchError{fmt.Errorf("look up task: %w", err)}
	}
	s.result = Started{Labels: record.Labels, CreatedAt: record.CreatedAt}
	marker, noMarker := os.Stat(s.launchMarker(s.req.ID))
	switch {
	case exists(s.earlyMarker(s.req.ID)):
		return s.replace(ctx)
	case process.GetStatus() == tasktypes.Status_CREATED && noMarker == nil && s.seesProcesses(s.req.ID):
		return s.launchAgain(ctx, int(process.GetPid()))
	case process.GetStatus() == tasktypes.Status_CREATED:
		return s.launch(ctx)
	case noMarker == nil:
		s.result.StartedAt = marker.ModTime()
	case process.GetStatus() == tasktypes.Status_RUNNING:
		s.result.StartedAt = record.CreatedAt
	default:
		return s.replace(ctx)
	}
	s.req.OutputConnected(ctx)
	return nil
}

func (s *starter) replace(ctx context.Context) error {
	if err := s.delete(ctx, s.req.ID); err != nil {
		return err
	}
	return s.createAndLaunch(ctx)
}

func (s *starter) createAndLaunch(ctx context.Context) error {
	if err := s.reuseID(ctx, s.req.ID); err != nil {
		return err
	}
	spec, err := s.req.BuildSpec(ctx)
	if err != nil {
		return err
	}
	defer s.duringCreate.Wait()
	pid, err := s.create(ctx, spec)
	if err != nil {
		return err
	}
	defer s.wakeOOMWatch(s.req.ID, pid)()
	return s.launch(ctx)
}

// create makes the container and its task, whose process waits to be launched.
func (s *starter) create(ctx context.Context, spec ContainerSpec) (pid uint32, err error) {
	joins, err := s.chooseShim(ctx, s.req.ID, spec)
	if err != nil {
		return 0, err
	}
	defer s.createEnded(s.req.ID)
	if s.beforeTurn && !joins && s.table.isShared(s.req.ID) {
		s.table.remove(s.req.ID)
		return 0, errStartsShim
	}
	mounts, err := s.createContainer(ctx, spec)
	if err == nil && s.beforeTurn {
		err = os.WriteFile(s.earlyMarker(s.req.ID), nil, 0o600)
	}
	var stdin string
	if err == nil && spec.Stdin { // the shim holds both of its ends
		stdin = stdinPath(s.dir(s.req.ID))
		if err = syscall.Mkfifo(stdin, 0o600); errors.Is(err, os.ErrExist) {
			err = nil
		}
	}
	if err != nil {
		return 0, errors.Join(err, s.delete(ctx, s.req.ID))
	}
	if s.req.DuringCreate != nil {
		s.duringCreate.Go(func() { s.req.DuringCreate(ctx) })
	}
	err = s.changes.Do(ctx, podKeyOf(s.req.ID), func() error {
		created, err := s.Conn.TaskService().Create(ctx, &tasksapi.CreateTaskRequest{
			ContainerID: s.req.ID, Rootfs: mount.ToProto(mounts), Stdout: spec.Stdout, Stderr: spec.Stderr,
			Stdin: stdin, Terminal: spec.OCI.Process.Terminal,
		})
		pid = created.GetPid()
		return err
	})
	if daemon.IsShimTimeout(err) {
		err = errors.Join(err, os.WriteFile(s.createTimeoutMarker(s.req.ID), nil, 0o600))
	}
	if joins && s.lostShim(ctx, s.req.ID, err) {
		s.interrupted = true // so it is tried again, in another shim
		return 0, &LaunchError{errors.Join(errors.New("the shared containerd shim ended during the start"), daemon.Native(err), s.delete(ctx, s.req.ID))}
	}
	if diskspace.IsFull(err) { // not the container's fault, so it does not use up the run
		return 0, errors.Join(fmt.Errorf("create task: %w", daemon.Native(err)), s.delete(ctx, s.req.ID))
	} else if err != nil {
		return 0, &LaunchError{fmt.Errorf("failed to create containerd task: %w", daemon.Native(err))}
	}
	s.taskMade(s.req.ID)
	return pid, nil
}

// createContainer makes the record before the folder and the snapshot that it
// names, so the snapshot needs no lease and a crash cannot orphan either.
func (s *starter) createContainer(ctx context.Context, b ContainerSpec) ([]mount.Mount, error) {
	id := s.req.ID
	snapshotter, err := s.Conn.Snapshotter(ctx)
	if err != nil {
		return nil, err
	}
	spec, specErr := typeurl.MarshalAny(b.OCI)
	handler, handlerErr := s.useHandler(id, b.Handler)
	if err := errors.Join(specErr, handlerErr); err != nil {
		return nil, err
	}
	record, err := s.Conn.ContainerService().Create(ctx, containers.Container{
		ID: id, Labels: b.Labels, Image: b.Image, Spec: spec, Snapshotter: snapshotter, SnapshotKey: id,
		Runtime: handler,
	})
	if err != nil {
		return nil, fmt.Errorf("create container: %w", err)
	}
	s.result = Started{Labels: record.Labels, CreatedAt: record.CreatedAt}
	if err := os.MkdirAll(s.dir(id), 0o700); err != nil {
		return nil, err
	}
	mounts, err := s.rootfs(ctx, s.Conn.SnapshotService(snapshotter), id, b.Parent)
	if err != nil {
		return nil, fmt.Errorf("create root filesystem: %w", err)
	}
	return mounts, nil
}

// launchAgain is for a task that its shim takes for created after an interrupted launch. If that had already let the
// process go, runc waits for ever for it to write to a FIFO, and blocks the shim. An empty write tells runc that it runs.
func (s *starter) launchAgain(ctx context.Context, pid int) error {
	watch, stop := context.WithCancel(ctx)
	var watcher sync.WaitGroup
	defer watcher.Wait()
	defer stop()
	watcher.Go(func() {
		for daemon.Sleep(watch, 100*time.Millisecond) == nil {
			if !procs.HasCalledExec(pid) {
				continue
			}
			// This fails while runc is not waiting.
			if fifo, err := os.OpenFile(filepath.Join(s.runcState(), s.req.ID, "exec.fifo"), os.O_WRONLY|syscall.O_NONBLOCK, 0); err == nil {
				_ = fifo.Close()
			}
		}
	})
	return s.launch(ctx)
}

func (s *starter) launch(ctx context.Context) error {
	id := s.req.ID
	s.req.OutputConnected(ctx)
	s.events.forget(id)
	if err := errors.Join(os.MkdirAll(s.dir(id), 0o700), os.WriteFile(s.launchMarker(id), nil, 0o600)); err != nil {
		return &LaunchError{err}
	}
	s.result.StartedAt = time.Now()
	err := s.launchTask(ctx, id)
	if err == nil {
		return nil
	}
	if errdefs.IsUnavailable(daemon.Native(err)) {
		s.watchShim(id)
	} else if daemon.IsShimTimeout(err) {
		err = errors.Join(err, os.WriteFile(s.launchTimeoutMarker(id), nil, 0o600))
	}
	if s.interrupted {
		// An earlier start may have got through: the shim knows, or else only the runtime.
		process, _ := s.process(ctx, id, "")
		if status := process.GetStatus(); status == tasktypes.Status_RUNNING || status == tasktypes.Status_STOPPED || saysStartedBefore(err) {
			return nil
		}
	}
	return &LaunchError{fmt.Errorf("failed to start containerd task: %w", daemon.Native(err))}
}

// saysStartedBefore recognises a runtime's answer to a second start: two of runc's, and crun's, whose first start removed the FIFO.
func saysStartedBefore(err error) bool {
	text := err.Error()
	return strings.Contains(text, "already running") || strings.Contains(text, "has stopped") || strings.Contains(text, "exec.fifo`: No such file")
}

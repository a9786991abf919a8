package task

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"

	tasksapi "github.com/containerd/containerd/api/services/tasks/v1"

	"podherd/runtime/internal/daemon"
	"podherd/runtime/internal/procs"
)

// While the OCI runtime launches a process, a shim of containerd 1.6 serves no other pod. A shim never
// hears that a call was cancelled, but it kills the runtime at the call's deadline. So in a shared one, each launch has a deadline.
const (
	// sharedLaunchTimeout lets a launch outlast that of a probe which hangs ahead of it.
	sharedLaunchTimeout = execTimeout + 10*time.Second
	// hungAfter is when a launch is looked at, to tell the one that hangs from those that wait behind it.
	hungAfter = execTimeout * 2 / 3
	// probePause is how long a container gets no exec probe after a launch has hung in it.
	probePause = 2 * time.Minute
)

var (
	errLaunchDeadline = fmt.Errorf("the shared containerd shim did not launch the process in time: %w", context.DeadlineExceeded)
	errProbesPaused   = fmt.Errorf("the launch of an earlier command hung and held up a shared containerd shim, so exec probes pause for %v", probePause)
)

// launchProcess launches a container's main process or, with an execID, a command.
func (t *Tasks) launchProcess(ctx context.Context, id, execID string) error {
	launch := func(ctx context.Context) error {
		_, err := t.Conn.TaskService().Start(ctx, &tasksapi.StartRequest{ContainerID: id, ExecID: execID})
		return err
	}
	var program string
	if !t.table.read(id, func(s *sharedShim) { program = filepath.Base(cmp.Or(s.program, "runc")) }) {
		return launch(ctx)
	}
	return t.table.limitLaunch(ctx, id, launch, func() bool {
		return len(procs.Find(program, func(args procs.Args) bool { return slices.Contains(args, id) })) > 0
	})
}

// launchTask is launchProcess for the main process, whose launch is taken up again after a timeout.
func (t *Tasks) launchTask(ctx context.Context, id string) error {
	err := t.launchProcess(ctx, id, "")
	if errors.Is(err, errLaunchDeadline) {
		return &daemon.TimeoutError{Call: "Tasks/Start", After: sharedLaunchTimeout}
	}
	return err
}

// limitLaunch gives a launch its deadline. runtimeRuns says whether the OCI runtime is at work on the container.
func (t *shimTable) limitLaunch(ctx context.Context, id string, launch func(context.Context) error, runtimeRuns func() bool) error {
	ctx, cancel := context.WithTimeout(ctx, sharedLaunchTimeout)
	defer cancel()
	var hung atomic.Bool
	defer time.AfterFunc(hungAfter, func() { hung.Store(runtimeRuns()) }).Stop()
	err := launch(ctx)
	if deadline, _ := ctx.Deadline(); err == nil || time.Now().Before(deadline) {
		return err
	}
	if hung.Load() {
		t.update(id, func(s *sharedShim) { s.hungAt[id] = time.Now() })
		t.setApart(id)
	}
	return errLaunchDeadline
}

// probesPaused keeps a container in which every launch hangs from blocking its shim without a break.
func (t *shimTable) probesPaused(id string) (paused bool) {
	t.read(id, func(s *sharedShim) { paused = time.Since(s.hungAt[id]) < probePause })
	return paused
}

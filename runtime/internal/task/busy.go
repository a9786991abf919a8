package task

import (
	"cmp"
	"context"
	"errors"
	"time"

	shimapi "github.com/containerd/containerd/api/runtime/task/v2"

	"podherd/runtime/internal/daemon"
	"podherd/runtime/internal/procs"
)

// No fixed time tells a shim that is stuck from one on a slow machine. So a
// shared shim's silence counts against it only while there is no sign that it is busy.
const (
	// lookInterval is the time between two looks for such a sign. What is answered sooner costs none.
	lookInterval = 500 * time.Millisecond
	// maxBusy is the most time that is excused: a process can spin, and a machine be overloaded for good.
	maxBusy = 30 * time.Second
	// frozenTimeout is how long a shim gets for a call that takes no lock, before it may be killed.
	frozenTimeout = 5 * time.Second
)

var errSilent = errors.New("the shim is silent")

// withPatience returns a context that ends with errSilent after timeout, not counting the time in which busy is true.
func withPatience(ctx context.Context, timeout time.Duration, busy func() bool) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	timer := time.AfterFunc(lookInterval, func() {
		var idle, excused time.Duration
		for {
			if excused < maxBusy && busy() {
				excused += lookInterval
			} else if idle += lookInterval; idle >= timeout {
				cancel(errSilent)
			}
			if daemon.Sleep(ctx, lookInterval) != nil {
				return
			}
		}
	})
	return ctx, func() {
		timer.Stop()
		cancel(nil)
	}
}

// busyWithRuntime looks at processes and their helpers, and also at the machine, since an OCI runtime waits for systemd.
func busyWithRuntime(pids []int) func() bool {
	var meter procs.Meter
	return func() bool { return procs.Overloaded() || meter.AtWork(procs.WithHelpers(pids)) }
}

// answers reports whether the shim serves a call that takes its lock. One that is busy is waited for.
func (p shimProcess) answers(ctx context.Context) bool {
	_, err := p.hasTask(ctx, "")
	return err == nil
}

// hasTask asks the shim whether it holds a container. It fails with errSilent if the shim is frozen or blocked.
func (p shimProcess) hasTask(ctx context.Context, id string) (bool, error) {
	has, err := p.call(ctx, "Connect", id, lookInterval, func() bool { return false })
	if !errors.Is(err, errSilent) || p.isFrozen(ctx, repeatedShimTimeout) {
		return has, err
	}
	return p.call(ctx, "Connect", id, repeatedShimTimeout, busyWithRuntime(p.pids))
}

// isFrozen reports whether the shim cannot even refuse a method that it does not have. A failure to reach it proves nothing.
func (p shimProcess) isFrozen(ctx context.Context, timeout time.Duration) bool {
	var meter procs.Meter
	_, err := p.call(ctx, "Ping", "", timeout, func() bool { return meter.AtWork(p.pids) })
	return errors.Is(err, errSilent)
}

func (p shimProcess) call(ctx context.Context, method, id string, timeout time.Duration, busy func() bool) (hasTask bool, err error) {
	ctx, cancel := withPatience(ctx, timeout, busy)
	defer cancel()
	shim, err := dialShim(ctx, p.socket)
	if err == nil {
		defer func() { _ = shim.Close() }()
		for _, service := range shimServices {
			var answer shimapi.ConnectResponse
			if err = shim.Call(ctx, service, method, &shimapi.ConnectRequest{ID: id}, &answer); err == nil {
				return answer.GetTaskPid() != 0, nil
			}
		}
	}
	return false, cmp.Or(context.Cause(ctx), err)
}

// mayJoin waits for a container's turn in the shim that it was given, and for an answer from that.
// A shim that gives neither, and makes no other task meanwhile, gets no pods for a while.
func (t *Tasks) mayJoin(ctx context.Context, id string) bool {
	asked := time.Now()
	_, process := t.table.lookUp(id)
	queueing, cancel := withPatience(ctx, repeatedShimTimeout, busyWithRuntime(process.pids))
	hasTurn := t.table.awaitTurn(queueing, id)
	cancel()
	if hasTurn && process.answers(ctx) {
		return true
	}
	t.table.update(id, func(s *sharedShim) {
		if s.madeAt.Before(asked) {
			s.silentAt = time.Now()
		}
	})
	return false
}

// excuseSlowStart lets other pods wait longer for a new shared shim, for as long as it is busy with its first container.
func (t *Tasks) excuseSlowStart(name string) {
	var meter procs.Meter
	for waited := time.Duration(0); waited < maxBusy && daemon.Sleep(t.ctx, lookInterval) == nil; waited += lookInterval {
		if !t.isCreating(name) {
			return
		}
		if procs.Overloaded() || meter.AtWork(procs.WithHelpers(procs.Find(shimProgram, t.isSharedShim(name)))) {
			t.table.update(name, func(s *sharedShim) { s.began = time.Now() })
		}
	}
}

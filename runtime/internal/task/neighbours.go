package task

import (
	"context"
	"errors"
	"time"

	shimapi "github.com/containerd/containerd/api/runtime/task/v2"
)

// A call that hangs for one pod can keep a shared shim from answering the others: that of
// containerd 1.6 holds a lock during each create and launch. Such a call ends with its timeout,
// so a shim that is only blocked is not killed at the cost of the other pods.
const (
	// frozenTimeout is how long a shim gets for a call that takes no lock.
	frozenTimeout = 5 * time.Second
	// blockedTimeout is longer than any call that could hold the lock.
	blockedTimeout = 5 * time.Minute
)

// answers reports whether the shim serves a call that takes its lock.
func (p shimProcess) answers(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, repeatedShimTimeout)
	defer cancel()
	return p.call(ctx, "Connect") == nil
}

// isFrozen reports whether the shim cannot even refuse a method that it does not have. A failure to reach it proves nothing.
func (p shimProcess) isFrozen(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, frozenTimeout)
	defer cancel()
	return errors.Is(p.call(ctx, "Ping"), context.DeadlineExceeded)
}

func (p shimProcess) call(ctx context.Context, method string) error {
	shim, err := dialShim(ctx, p.socket)
	if err != nil {
		return err
	}
	defer func() { _ = shim.Close() }()
	for _, service := range shimServices {
		if err = shim.Call(ctx, service, method, new(shimapi.ConnectRequest), new(shimapi.ConnectResponse)); err == nil {
			break
		}
	}
	return err
}

// MayKillShim is for a pod that has no more use for a container's shim, and gets no answer from it. It says how many other
// pods would end with the shim. If there are any, it must be frozen with none of them in the middle of a stop, or long blocked.
func (t *Tasks) MayKillShim(ctx context.Context, id string) (may bool, neighbours int) {
	_, process := t.table.lookUp(id)
	t.table.update(id, func(s *sharedShim) {
		delete(s.stopping, podKeyOf(id))
		pods := map[string]bool{}
		for other, state := range s.tasks {
			if state != taskDeleting && podKeyOf(other) != podKeyOf(id) {
				pods[podKeyOf(other)] = true
			}
		}
		neighbours, s.silentAt = len(pods), time.Now()
	})
	if neighbours == 0 {
		return true, 0
	}
	answers := process.answers(ctx)
	frozen := !answers && process.isFrozen(ctx)
	t.table.update(id, func(s *sharedShim) {
		if answers || s.blockedSince.IsZero() {
			s.blockedSince = time.Now()
		}
		may = frozen && len(s.stopping) == 0 || time.Since(s.blockedSince) > blockedTimeout
	})
	return may && ctx.Err() == nil, neighbours
}

// explainShimDeath adds to an exit what is known of a shared shim that has died.
func (t *Tasks) explainShimDeath(id string, exit *Exit) {
	t.table.update(id, func(s *sharedShim) {
		s.died()
		exit.ShimNeighbours, exit.ShimKilled = s.podsAtDeath-1, s.killed
	})
}

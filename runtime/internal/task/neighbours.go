package task

import (
	"context"
	"time"
)

// A call that hangs for one pod can keep a shared shim from answering the others: that of
// containerd 1.6 holds a lock during each create and launch. Such a call ends with its timeout,
// so a shim that is only blocked is not killed at the cost of the other pods.
//
// blockedTimeout is longer than any call that could hold the lock.
const blockedTimeout = 5 * time.Minute

// SetInGracePeriod tells [Tasks.MayKillShim] whether a pod is in the middle of a stop.
func (t *Tasks) SetInGracePeriod(podUID string, is bool) {
	if is {
		t.stopping.Store(podKey(podUID), struct{}{})
	} else {
		t.stopping.Delete(podKey(podUID))
	}
}

// MayKillShim is for a pod that has no more use for a container's shim, and gets no answer from it. It says how many other
// pods would end with the shim. If there are any, it must be frozen or long blocked, with none of them in a grace period.
func (t *Tasks) MayKillShim(ctx context.Context, id string) (may bool, neighbours int) {
	_, process := t.table.lookUp(id)
	t.table.update(id, func(s *sharedShim) {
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
	frozen := !answers && process.isFrozen(ctx, frozenTimeout)
	t.table.update(id, func(s *sharedShim) {
		if answers || s.blockedSince.IsZero() {
			s.blockedSince = time.Now()
		}
		may = frozen || time.Since(s.blockedSince) > blockedTimeout
		for pod := range s.pods() {
			if _, stopping := t.stopping.Load(pod); stopping && pod != podKeyOf(id) {
				may = false
			}
		}
	})
	return may && ctx.Err() == nil, neighbours
}

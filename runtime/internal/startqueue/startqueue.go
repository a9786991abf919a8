// Package startqueue limits how many sandboxes and containers start, or are removed, at a time.
// A hundred at once would all finish late, each would be slowed by the mounts of all the others,
// and the programs that they run would fill a small machine's memory. Only [Queue.Enter] blocks.
package startqueue

import (
	"context"
	"slices"
	"sync"
	"time"
)

// Priority orders the callers that wait: a lower value goes first.
type Priority int

const (
	// Containers come first, so that a pod that has begun gets done, and a restart need not wait for new pods.
	Containers Priority = iota
	// Sandboxes are what new pods begin with.
	Sandboxes
)

// Queue is safe for concurrent use.
type Queue struct {
	// MaxHold is how long a caller keeps its slot, so that one that hangs does not block the rest.
	MaxHold time.Duration
	// pace, if set, lets a caller keep it longer while the machine is slow.
	pace *pace

	mu          sync.Mutex
	slots, free int
	waiting     [2][]chan struct{} // by priority, oldest first
}

// New returns a queue with that many slots, and a MaxHold of two seconds.
func New(slots int) *Queue { return &Queue{MaxHold: 2 * time.Second, slots: slots, free: slots} }

// Enter waits for a slot, which leave gives back. It fails only if ctx ends.
func (q *Queue) Enter(ctx context.Context, priority Priority) (leave func(), err error) {
	acquired := make(chan struct{})
	q.update(func() { q.waiting[priority] = append(q.waiting[priority], acquired) })
	select {
	case <-acquired:
	case <-ctx.Done():
		q.update(func() {
			if i := slices.Index(q.waiting[priority], acquired); i >= 0 {
				q.waiting[priority] = slices.Delete(q.waiting[priority], i, i+1)
			} else {
				q.free++
			}
		})
		return nil, context.Cause(ctx)
	}
	release := sync.OnceFunc(func() { q.update(func() { q.free++ }) })
	stop := q.pace.watch(q.MaxHold, release)
	return sync.OnceFunc(func() {
		stop()
		release()
	}), nil
}

// Idle reports whether no caller has a slot.
func (q *Queue) Idle() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.free == q.slots
}

// update hands out the slots that are free after change.
func (q *Queue) update(change func()) {
	q.mu.Lock()
	defer q.mu.Unlock()
	change()
	for priority := range q.waiting {
		for ; q.free > 0 && len(q.waiting[priority]) > 0; q.free-- {
			close(q.waiting[priority][0])
			q.waiting[priority] = q.waiting[priority][1:]
		}
	}
}

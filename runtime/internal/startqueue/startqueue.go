// Package pace lets a few starts run at a time. A hundred at once would share
// the processors so evenly that all finish last, and each would pay for the
// mounts of all the others. Only [Queue.Enter] blocks.
package startqueue

import (
	"context"
	"slices"
	"sync"
	"time"
)

// patience is how long work keeps its place, so that work that hangs holds up nobody for good.
const patience = 2 * time.Second

// Lane orders those who wait: a lower one is emptied first.
type Lane int

const (
	// Containers come first, so that a pod that has begun gets done, and a restart need not wait for new pods.
	Containers Lane = iota
	// Sandboxes are what new pods begin with.
	Sandboxes
)

// Queue is safe for concurrent use.
type Queue struct {
	mu      sync.Mutex
	free    int
	waiting [2][]chan struct{} // by lane, oldest first
}

// New returns a queue with so many places.
func New(places int) *Queue { return &Queue{free: places} }

// Enter waits for a place, which leave gives back. It fails only if ctx ends.
func (q *Queue) Enter(ctx context.Context, lane Lane) (leave func(), err error) {
	granted := make(chan struct{})
	q.update(func() { q.waiting[lane] = append(q.waiting[lane], granted) })
	select {
	case <-granted:
	case <-ctx.Done():
		q.update(func() {
			if i := slices.Index(q.waiting[lane], granted); i >= 0 {
				q.waiting[lane] = slices.Delete(q.waiting[lane], i, i+1)
			} else {
				q.free++
			}
		})
		return nil, context.Cause(ctx)
	}
	giveBack := sync.OnceFunc(func() { q.update(func() { q.free++ }) })
	overdue := time.AfterFunc(patience, giveBack)
	return func() {
		overdue.Stop()
		giveBack()
	}, nil
}

// update hands out the places that are free after change.
func (q *Queue) update(change func()) {
	q.mu.Lock()
	defer q.mu.Unlock()
	change()
	for lane := range q.waiting {
		for ; q.free > 0 && len(q.waiting[lane]) > 0; q.free-- {
			close(q.waiting[lane][0])
			q.waiting[lane] = q.waiting[lane][1:]
		}
	}
}

package task

import (
	"context"
	"fmt"
	"maps"
	"math"
	"sync"
	"time"

	eventtypes "github.com/containerd/containerd/api/events"
	"github.com/containerd/typeurl/v2"

	"podherd/runtime/internal/daemon"
)

// exitRetention is how long an exit event is kept for a container that nobody deletes.
const exitRetention = 10 * time.Minute

// eventCache holds what containerd's events said. Events can be lost or repeated,
// so they only fill in what containerd no longer knows when asked.
type eventCache struct {
	mu      *sync.Mutex
	exits   map[string]Exit
	ooms    map[string]int
	changed chan struct{} // closed and replaced at each change
	// firstOOM has what to call at a container's first OOM event, with the container's id.
	firstOOM map[*func()]string
}

func newEventCache() eventCache {
	return eventCache{mu: new(sync.Mutex), exits: map[string]Exit{}, ooms: map[string]int{}, changed: make(chan struct{}), firstOOM: map[*func()]string{}}
}

func (c *eventCache) update(change func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change()
	close(c.changed)
	c.changed = make(chan struct{})
}

func (c *eventCache) forget(id string) {
	c.update(func() {
		delete(c.exits, id)
		delete(c.ooms, id)
		maps.DeleteFunc(c.exits, func(_ string, exit Exit) bool { return time.Since(exit.At) > exitRetention })
	})
}

// await reports whether found, which runs under the lock, came true in time.
func (c *eventCache) await(ctx context.Context, timeout time.Duration, found func() bool) bool {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	for {
		c.mu.Lock()
		ok, changed := found(), c.changed
		c.mu.Unlock()
		if ok {
			return true
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return false
		}
	}
}

func (c *eventCache) addOOM(id string) {
	c.update(func() {
		c.ooms[id]++
		for call, of := range c.firstOOM {
			if of == id {
				delete(c.firstOOM, call)
				(*call)()
			}
		}
	})
}

// OnFirstOOM makes one call if containerd has said, or says before stop returns, that a container ran out of memory.
// The call must not block. Until then no goroutine waits, which every event of every container would wake.
func (t *Tasks) OnFirstOOM(id string, call func()) (stop func()) {
	c := &t.events
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ooms[id] > 0 {
		call()
	} else {
		c.firstOOM[&call] = id
	}
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.firstOOM, &call)
	}
}

// AwaitOOM returns how often containerd has said that a container ran out of memory, once that is more than known or ctx has ended.
func (t *Tasks) AwaitOOM(ctx context.Context, id string, known int) (now int) {
	t.events.await(ctx, math.MaxInt64, func() bool { now = t.events.ooms[id]; return now > known })
	return now
}

// watchEvents listens to containerd until Close, across its restarts.
func (t *Tasks) watchEvents() {
	for {
		err := t.Conn.Retry(t.ctx, t.subscribe)
		if daemon.Sleep(t.ctx, time.Second) != nil {
			return
		}
		t.Conn.Logger.Debug("containerd's event stream ended", "reason", err)
	}
}

func (t *Tasks) subscribe() error {
	ctx, cancel := context.WithCancel(t.ctx)
	defer cancel()
	filter := func(topic string) string { return fmt.Sprintf("namespace==%q,topic==%q", t.Conn.Namespace, topic) }
	envelopes, failed := t.Conn.Subscribe(ctx, filter("/tasks/exit"), filter("/tasks/oom"))
	if err := t.Conn.SweepLeases(ctx); err != nil {
		t.Conn.Logger.Debug("leases not swept", "reason", err)
	}
	for {
		select {
		case err := <-failed:
			return fmt.Errorf("follow events: %w", err)
		case envelope := <-envelopes:
			switch event, _ := typeurl.UnmarshalAny(envelope.Event); event := event.(type) {
			case *eventtypes.TaskExit:
				if id := event.GetContainerID(); event.GetID() == id {
					t.events.update(func() {
						t.events.exits[id] = Exit{Code: int32(event.GetExitStatus()), At: event.GetExitedAt().AsTime()}
					})
				}
			case *eventtypes.TaskOOM:
				t.events.addOOM(event.GetContainerID())
			}
		}
	}
}

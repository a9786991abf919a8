package task

import (
	"context"
	"fmt"
	"maps"
	"sync"
	"time"

	eventtypes "github.com/containerd/containerd/api/events"
	"github.com/containerd/typeurl/v2"

	"podherd/runtime/internal/daemon"
)

// exitMemory is how long an exit event is kept for a container that nobody deletes.
const exitMemory = 10 * time.Minute

// hints holds what containerd's events said. Events can be lost or repeated,
// so they only fill in what containerd no longer knows when asked.
type hints struct {
	mu      *sync.Mutex
	exits   map[string]Exit
	ooms    map[string]bool
	changed chan struct{} // closed and replaced at each new hint
}

func newHints() hints {
	return hints{mu: new(sync.Mutex), exits: map[string]Exit{}, ooms: map[string]bool{}, changed: make(chan struct{})}
}

func (h *hints) update(change func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	change()
	close(h.changed)
	h.changed = make(chan struct{})
}

func (h *hints) forget(id string) {
	h.update(func() {
		delete(h.exits, id)
		delete(h.ooms, id)
		maps.DeleteFunc(h.exits, func(_ string, exit Exit) bool { return time.Since(exit.At) > exitMemory })
	})
}

// await reports whether found, which runs under the lock, came true in time.
func (h *hints) await(ctx context.Context, patience time.Duration, found func() bool) bool {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for {
		h.mu.Lock()
		ok, changed := found(), h.changed
		h.mu.Unlock()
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

// follow listens to containerd until Close, across its restarts.
func (t *Tasks) follow() {
	for {
		err := t.Conn.Retry(t.life, t.listen)
		if daemon.Pause(t.life, time.Second) != nil {
			return
		}
		t.Conn.Logger.Debug("containerd's event stream ended", "reason", err)
	}
}

func (t *Tasks) listen() error {
	ctx, cancel := context.WithCancel(t.life)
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
					t.hints.update(func() {
						t.hints.exits[id] = Exit{Code: int32(event.GetExitStatus()), At: event.GetExitedAt().AsTime()}
					})
				}
			case *eventtypes.TaskOOM:
				t.hints.update(func() { t.hints.ooms[event.GetContainerID()] = true })
			}
		}
	}
}

package cluster

import (
	"iter"
	"time"

	v1 "k8s.io/api/core/v1"

	"podherd/agent/internal/state/offline"
	"podherd/internal/sorting"
)

// backlogItem holds the time of the oldest event that could not be sent. The events
// themselves are in the node's own log, so an outage costs one write and one removal.
var backlogItem = offline.Item{Name: "the time of the oldest unsent event"}

// Disk is an [offline.Store].
type Disk interface {
	Load(item offline.Item, decode func([]byte) error) error
	Put(offline.Item, []byte)
	Remove(offline.Item)
}

// Restore blocks on the disk, and comes before Run. Of the recorded events it takes those that an earlier agent may not have sent.
func (e *Events) Restore(disk Disk, recorded iter.Seq[*v1.Event]) {
	if e.disk = disk; disk.Load(backlogItem, e.unsentSince.UnmarshalText) != nil {
		return
	}
	for _, event := range sorting.Sorted(recorded, func(a, b *v1.Event) int { return a.LastTimestamp.Compare(b.LastTimestamp.Time) }) {
		if !event.LastTimestamp.Time.Before(e.unsentSince) {
			e.Add(event)
		}
	}
}

// noteBacklog goes by the earliest time and not by the first event, since the clock may have been set back.
func (e *Events) noteBacklog() {
	e.mu.Lock()
	defer e.mu.Unlock()
	oldest := e.unsentSince
	for _, u := range e.unsent {
		if at := u.LastTimestamp.Truncate(time.Second); oldest.IsZero() || at.Before(oldest) {
			oldest = at
		}
	}
	if text, err := oldest.MarshalText(); err == nil && e.disk != nil && !oldest.Equal(e.unsentSince) {
		e.unsentSince = oldest
		e.disk.Put(backlogItem, text)
	}
}

func (e *Events) clearBacklog() {
	if !e.unsentSince.IsZero() {
		e.unsentSince = time.Time{}
		e.disk.Remove(backlogItem)
	}
}

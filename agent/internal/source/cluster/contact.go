package cluster

import (
	"context"
	"maps"
	"slices"
	"time"
)

// contact is how the list and watch of the node's pods is faring. All other requests for objects wait for it, so
// a node that comes back learns first which pods it still has, and one that is cut off does not ask for each object.
type contact struct {
	// open is closed once a list has been acted on, and replaced when the watch breaks.
	open chan struct{}
	// listed says that this agent has had a list.
	listed bool
	// failure is that of the last list, and since is when the first in a row failed.
	failure error
	since   time.Time
}

func isClosed(c chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// CutOff returns since when the pods cannot be listed, and why. The error is nil while they can.
func (o *Objects) CutOff() (since time.Time, _ error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if !o.contact.listed && o.contact.failure == nil && !o.began.IsZero() && time.Since(o.began) >= tryTime {
		return o.began, errNoAnswer // the first list hangs, and pods start without it
	}
	return o.contact.since, o.contact.failure
}

func (o *Objects) watchBroke() {
	o.mu.Lock()
	defer o.mu.Unlock()
	if isClosed(o.contact.open) {
		o.contact.open = make(chan struct{})
	}
}

// listFailed lets every start go on with what is known. It reports whether that is news.
func (o *Objects) listFailed(err error) (first bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if first = o.contact.failure == nil; first {
		o.contact.since = time.Now()
	}
	o.contact.failure = err
	for _, e := range o.followed() {
		if e.parked {
			e.settle()
		}
	}
	return first
}

// listArrived makes starts wait for fresh objects again. It reports whether the node was cut off.
func (o *Objects) listArrived() (wasCutOff bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	wasCutOff, o.contact.failure, o.contact.since = o.contact.failure != nil, nil, time.Time{}
	for _, e := range o.followed() {
		if e.parked {
			e.unsettle()
		}
	}
	return wasCutOff
}

// listActedOn comes once the pods' workers know which of them are deleted.
func (o *Objects) listActedOn() {
	o.mu.Lock()
	first := !o.contact.listed
	if o.contact.listed, o.restored = true, nil; !isClosed(o.contact.open) {
		close(o.contact.open)
	}
	o.mu.Unlock()
	if first {
		o.cfg.RuleChanged()
	}
}

// followed needs the lock.
func (o *Objects) followed() []*entry {
	return append(slices.Collect(maps.Values(o.entries)), o.serviceState)
}

// awaitContact holds an entry's next request until the pods have been listed, and reports whether it had to.
func (o *Objects) awaitContact(ctx context.Context, e *entry) (waited bool) {
	o.mu.Lock()
	open := o.contact.open
	if e.parked = !isClosed(open); !e.parked {
		o.mu.Unlock()
		return false
	} else if o.contact.failure != nil {
		e.settle()
	} else {
		e.unsettle()
	}
	o.mu.Unlock()
	select {
	case <-open:
	case <-ctx.Done():
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	e.parked = false
	return true
}

// awaitRefresh returns once each object that waited for the list has been asked for.
func (o *Objects) awaitRefresh(ctx context.Context) error {
	o.mu.Lock()
	entries := o.followed()
	o.mu.Unlock()
	return o.awaitAnswers(ctx, entries)
}

package cache

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"k8s.io/apimachinery/pkg/watch"
)

const (
	// maxRecentChanges only has to bridge the gap between a client's list and
	// its watch, and each entry keeps an old object alive.
	maxRecentChanges = 128
	// maxBacklog lets a healthy reader survive every pod of a full node
	// changing a few times at once.
	maxBacklog = 4096
)

// ErrExpired means that changes were missed, and the reader has to list again.
var ErrExpired = errors.New("the changes since that resource version are no longer held")

// Change is one step in the life of an object.
type Change[T any] struct {
	Type     watch.EventType // Added, Modified or Deleted
	Object   T
	Previous T // set for Modified only
}

// Watcher delivers changes, in order, to one reader.
type Watcher[T Object[T]] struct {
	store   *Store[T]
	initial []T
	wake    chan struct{}
	version uint64 // up to which the reader has had all changes

	// Guarded by store.mu.
	backlog []Change[T]
	dropped bool
}

// Watch returns the changes after a version. With "" or "0" it starts with an
// addition for each present object. The caller must Stop the watcher.
func (s *Store[T]) Watch(version string) (*Watcher[T], error) {
	var since uint64
	if version != "" {
		var err error
		if since, err = strconv.ParseUint(version, 10, 64); err != nil {
			return nil, fmt.Errorf("resource version %q is not a number", version)
		}
	}
	w := &Watcher[T]{store: s, wake: make(chan struct{}, 1)}
	if err := s.subscribe(w, since); err != nil {
		return nil, err
	}
	sortByName(w.initial)
	return w, nil
}

func (s *Store[T]) subscribe(w *Watcher[T], since uint64) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	held := uint64(len(s.recent))
	switch {
	case since == 0:
		w.initial, w.version = s.snapshot(), s.version
	case since > s.version || s.version-since > held:
		return ErrExpired
	default:
		w.backlog, w.version = slices.Clone(s.recent[held-(s.version-since):]), since
	}
	s.watchers[w] = struct{}{}
	return nil
}

// Initial takes the additions that the watch starts with, which [Watcher.Next] would otherwise return first.
func (w *Watcher[T]) Initial() []Change[T] {
	changes := make([]Change[T], len(w.initial))
	for i, obj := range w.initial {
		changes[i] = Change[T]{Type: watch.Added, Object: obj}
	}
	w.initial = nil
	return changes
}

// Version returns where another watch would go on, once the reader has dealt with all that it was given.
func (w *Watcher[T]) Version() string { return strconv.FormatUint(w.version, 10) }

// Next waits for at least one change and returns all that are pending. The
// error is the context's, or ErrExpired if the watcher fell behind.
func (w *Watcher[T]) Next(ctx context.Context) ([]Change[T], error) {
	if len(w.initial) > 0 {
		return w.Initial(), nil
	}
	for {
		w.store.mu.Lock()
		changes, dropped := w.backlog, w.dropped
		w.backlog = nil
		w.store.mu.Unlock()
		if dropped {
			return nil, ErrExpired
		}
		if len(changes) > 0 {
			w.version += uint64(len(changes))
			return changes, nil
		}
		select {
		case <-w.wake:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// Stop releases the watcher.
func (w *Watcher[T]) Stop() {
	w.store.mu.Lock()
	defer w.store.mu.Unlock()
	w.drop()
}

func (w *Watcher[T]) enqueue(change Change[T]) {
	if len(w.backlog) == maxBacklog {
		w.drop()
	} else {
		w.backlog = append(w.backlog, change)
	}
	select {
	case w.wake <- struct{}{}:
	default:
	}
}

func (w *Watcher[T]) drop() {
	w.backlog, w.dropped = nil, true
	delete(w.store.watchers, w)
}

package csi

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"

	"podherd/internal/sorting"
)

// refreshPeriod is how often a volume is republished and expanded, if it needs that. A Node may not watch claims.
const refreshPeriod = time.Minute

var retries = wait.Backoff{Duration: 250 * time.Millisecond, Factor: 2, Steps: 10, Cap: 15 * time.Second}

// volume is the goroutine of one volume, and its state.
type volume struct {
	all   *Volumes
	cfg   *Config
	woken chan struct{}
	// loaded is when its record was read, if it had one. Its driver needs a moment to register again.
	loaded time.Time

	// These belong to the goroutine.
	record record // its Targets are in uses
	// nodeWritten says that the Node has been written since the volume came into use.
	nodeWritten bool
	// growsOffline says that the driver will not expand it while it is published.
	growsOffline bool

	// These need the lock.
	uses       map[string]*use // by path
	listed     bool            // the saved InUse
	refreshDue bool
	call       string // the one under way
}

// use is one pod's use of a volume.
type use struct {
	volume *volume

	// These belong to the volume's goroutine, which takes the lock to change the request.
	target
	tokens map[string]*authenticationv1.TokenRequest // by audience

	// These need the lock. A use from a record is neither asked for nor ended until its pod says so.
	asked     *request
	ended     bool
	published *target // as it was then
	pod       *v1.Pod // as last seen, or nil
	failure   error
	statsDue  bool
	measured  bool
	stats     *Stats
}

// add and addUse need the lock.
func (v *Volumes) add(r record) *volume {
	w := &volume{all: v, cfg: &v.cfg, woken: make(chan struct{}, 1), record: r, uses: map[string]*use{}, listed: r.InUse}
	for _, t := range r.Targets {
		w.addUse(t)
	}
	w.record.Targets, v.volumes[r.volumeID] = nil, w
	return w
}

func (w *volume) addUse(t target) *use {
	u := &use{volume: w, target: t}
	if w.uses[t.Path] = u; t.PublishedIn == w.cfg.BootID && t.Called {
		u.published = &t
	}
	return u
}

// ask needs the lock.
func (u *use) ask(wanted request) {
	if u.asked == nil {
		u.volume.wake()
	}
	u.asked = &wanted
}

// sortedUses needs the lock.
func (w *volume) sortedUses() []*use {
	return sorting.Sorted(maps.Values(w.uses), func(a, b *use) int { return cmp.Compare(a.Path, b.Path) })
}

func (w *volume) usesThat(match func(*use) bool) []*use {
	w.all.mu.Lock()
	defer w.all.mu.Unlock()
	return slices.DeleteFunc(w.sortedUses(), func(u *use) bool { return !match(u) })
}

func (u *use) isPublished() bool { return u.published != nil && !u.ended }

// waiting is the reason for a wait that is no failure.
type waiting struct{ error }

func (w waiting) Unwrap() error { return w.error }

// outcome says what an unfinished use waits for, and whether that is a failure. It needs the lock.
func (u *use) outcome() (failed bool, why error) {
	w := u.volume
	switch _, normal := errors.AsType[waiting](u.failure); {
	case u.failure != nil:
		return !normal && !apierrors.IsForbidden(u.failure), u.failure // a new pod's objects are forbidden for a moment
	case w.call != "":
		return false, fmt.Errorf("CSI driver %s has not answered %s yet", w.record.Driver, w.call)
	}
	return false, errors.New("the API server or the disk has not answered yet")
}

func (w *volume) wake() {
	select {
	case w.woken <- struct{}{}:
	default:
	}
}

// run returns once no pod uses the volume, or ctx ends.
func (w *volume) run(ctx context.Context) {
	refreshes := time.NewTicker(refreshPeriod)
	defer refreshes.Stop()
	for delay := retries.DelayFunc(); ; {
		var retry <-chan time.Time
		if w.work(ctx) {
			delay = retries.DelayFunc()
		} else {
			retry = time.After(delay())
		}
		if w.retire() {
			return
		}
		select {
		case <-ctx.Done():
			return
		case <-refreshes.C:
			w.all.change(func() { w.refreshDue = true })
		case <-w.woken:
		case <-retry:
		}
	}
}

// work does all that is due, and reports whether that has succeeded.
func (w *volume) work(ctx context.Context) (succeeded bool) {
	succeeded = true
	try := func(u *use, step func(context.Context, *use) error) {
		var ended bool
		w.all.change(func() { u.failure, ended = nil, u.ended })
		if err := step(ctx, u); err != nil {
			succeeded = false
			w.all.change(func() {
				if u.ended == ended && ctx.Err() == nil {
					u.failure = err
				}
			})
		}
	}
	for _, u := range w.usesThat(func(u *use) bool { return u.ended }) {
		try(u, w.release)
	}
	for _, u := range w.usesThat(func(u *use) bool { return u.asked != nil && !u.ended && u.published == nil }) {
		try(u, w.setUp)
	}
	w.refresh(ctx)
	w.measure(ctx)
	return succeeded
}

func (w *volume) retire() (retired bool) {
	w.all.change(func() {
		if retired = len(w.uses) == 0; retired {
			delete(w.all.volumes, w.record.volumeID)
		}
	})
	return retired
}

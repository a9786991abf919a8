package api

import (
	"context"
	"encoding/json"
	"errors"
	"math"
	"net/http"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"

	"podherd/agent/internal/status/cache"
)

// watchWriteTimeout is how long a client may leave one change unread.
const watchWriteTimeout = time.Minute

type watchEvent struct {
	Type   watch.EventType `json:"type"`
	Object runtime.Object  `json:"object"`
}

func (k *resource[S, O]) serveWatch(w http.ResponseWriter, r *http.Request, p *params, f form, wanted func(O) bool) error {
	timeout := p.number("timeoutSeconds", 0, math.MaxInt32)
	if p.flag("sendInitialEvents") {
		// Refused, newer clients list and then watch. Ignored, they would wait
		// for ever for the bookmark that ends the initial events.
		p.refuse("sendInitialEvents is not supported")
	}
	if p.err != nil {
		return p.err
	}
	watcher, err := k.refreshedStore(r.Context()).Watch(p.Get("resourceVersion"))
	if errors.Is(err, cache.ErrExpired) {
		return apierrors.NewResourceExpired(err.Error())
	} else if err != nil {
		return badRequest("%v", err)
	}
	defer watcher.Stop()
	defer k.keepRefreshing(r.Context())()

	ctx := r.Context()
	if timeout != nil && *timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, time.Duration(*timeout)*time.Second)
		defer cancel()
	}
	w.Header().Set("Content-Type", "application/json")
	k.stream(ctx, w, watcher, f, wanted)
	return nil
}

func (k *resource[S, O]) stream(ctx context.Context, w http.ResponseWriter, watcher *cache.Watcher[S], f form, wanted func(O) bool) {
	conn, out := http.NewResponseController(w), json.NewEncoder(w)
	// A connection that takes no deadline is broken, and the write will say so.
	send := func(kind watch.EventType, obj runtime.Object) error {
		_ = conn.SetWriteDeadline(time.Now().Add(watchWriteTimeout))
		return out.Encode(watchEvent{kind, obj})
	}
	for conn.Flush() == nil {
		_ = conn.SetWriteDeadline(time.Time{})
		changes, err := watcher.Next(ctx)
		if errors.Is(err, cache.ErrExpired) {
			_ = send(watch.Error, statusOf(apierrors.NewResourceExpired("the watch fell too far behind")))
		}
		if err != nil {
			return
		}
		for _, change := range changes {
			if kind, obj, ok := k.filterChange(change, wanted); ok && send(kind, k.render(obj, f)) != nil {
				return
			}
		}
	}
}

// filterChange returns what a change means to a watch with selectors: an object that
// begins to match is added, and one that ceases to is deleted.
func (k *resource[S, O]) filterChange(change cache.Change[S], wanted func(O) bool) (watch.EventType, O, bool) {
	obj := k.convert(change.Object)
	if change.Type != watch.Modified {
		return change.Type, obj, wanted(obj)
	}
	was, is := wanted(k.convert(change.Previous)), wanted(obj)
	switch {
	case is && !was:
		return watch.Added, obj, true
	case was && !is:
		return watch.Deleted, obj, true
	}
	return watch.Modified, obj, is
}

// refreshPeriod is how often a kind that is worked out on demand is looked at during a watch.
const refreshPeriod = time.Second

// refreshedStore returns the store, brought up to date if its kind is worked out on demand.
func (k *resource[S, O]) refreshedStore(ctx context.Context) *cache.Store[S] {
	if k.refresh != nil {
		k.refresh(ctx)
	}
	return k.store
}

// keepRefreshing goes on refreshing until stop is called.
func (k *resource[S, O]) keepRefreshing(ctx context.Context) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	if k.refresh != nil {
		running.Go(func() {
			for tick := time.Tick(refreshPeriod); ; {
				select {
				case <-ctx.Done():
					return
				case <-tick:
					k.refresh(ctx)
				}
			}
		})
	}
	return func() { cancel(); running.Wait() }
}

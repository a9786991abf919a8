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
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"

	"podherd/agent/internal/status/cache"
)

const (
	// watchWriteTimeout is how long a client may leave one change unread.
	watchWriteTimeout = time.Minute
	// bookmarkPeriod is how often a watch is told how far it has come. Without
	// that, changes that it does not select would leave it with an expired version.
	bookmarkPeriod = time.Minute
)

type watchEvent struct {
	Type   watch.EventType `json:"type"`
	Object runtime.Object  `json:"object"`
}

// watchOptions are what a watch asks for, beside its selectors.
type watchOptions struct {
	version   string // "" to start with what exists
	fromNow   bool
	timeout   time.Duration // 0 for none
	bookmarks bool
	// marksInitial asks for a bookmark after the objects that exist, so that the watch can stand in for a list.
	marksInitial bool
}

func watchOptionsOf(p *params, f form) watchOptions {
	o := watchOptions{version: p.version(), bookmarks: p.flag("allowWatchBookmarks")}
	if seconds := p.number("timeoutSeconds", 0, math.MaxInt32); seconds != nil {
		o.timeout = time.Duration(*seconds) * time.Second
	}
	switch initial := p.flag("sendInitialEvents"); {
	case !p.Has("sendInitialEvents"):
	case p.Get("resourceVersionMatch") != string(metav1.ResourceVersionMatchNotOlderThan):
		p.refuse("sendInitialEvents needs resourceVersionMatch=NotOlderThan")
	case initial && f.table:
		p.refuse("sendInitialEvents does not work for a Table")
	case initial: // the present state is not older than any that the client has seen
		o.version, o.marksInitial = "", o.bookmarks
	default:
		o.fromNow = o.version == "" || o.version == "0"
	}
	return o
}

func (k *resource[S, O]) serveWatch(w http.ResponseWriter, r *http.Request, p *params, f form, wanted func(O) bool) error {
	options := watchOptionsOf(p, f)
	if p.err != nil {
		return p.err
	}
	store, err := k.loadedStore(r.Context())
	if err != nil {
		return err
	}
	if options.fromNow {
		options.version = store.Version()
	}
	watcher, err := store.Watch(options.version)
	if errors.Is(err, cache.ErrExpired) {
		return apierrors.NewResourceExpired(err.Error())
	} else if err != nil {
		return err
	}
	defer watcher.Stop()
	defer k.keepRefreshing(r.Context())()
	if k.watched != nil {
		defer k.watched(r)()
	}

	ctx := r.Context()
	if options.timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, options.timeout)
		defer cancel()
	}
	w.Header().Set("Content-Type", "application/json")
	k.stream(ctx, &eventWriter{conn: http.NewResponseController(w), out: json.NewEncoder(w)}, watcher, options, f, wanted)
	return nil
}

func (k *resource[S, O]) stream(ctx context.Context, out *eventWriter, watcher *cache.Watcher[S], options watchOptions, f form, wanted func(O) bool) {
	send := func(changes []cache.Change[S]) {
		for i := 0; i < len(changes) && out.err == nil; i++ {
			if kind, obj, ok := k.filterChange(changes[i], wanted); ok {
				out.send(kind, k.render(obj, f))
			}
		}
	}
	send(watcher.Initial())
	if options.marksInitial {
		out.send(watch.Bookmark, k.bookmark(f, watcher.Version(), map[string]string{metav1.InitialEventsAnnotationKey: "true"}))
	}
	for bookmarkDue := time.Now().Add(bookmarkPeriod); out.flush() && ctx.Err() == nil; {
		waiting, cancel := context.WithDeadline(ctx, bookmarkDue)
		changes, err := watcher.Next(waiting)
		cancel()
		if errors.Is(err, cache.ErrExpired) {
			out.send(watch.Error, statusOf(apierrors.NewResourceExpired("the watch fell too far behind")))
			return
		}
		send(changes)
		if errors.Is(waiting.Err(), context.DeadlineExceeded) { // also just before the watch's own timeout ends it
			if bookmarkDue = time.Now().Add(bookmarkPeriod); options.bookmarks {
				out.send(watch.Bookmark, k.bookmark(f, watcher.Version(), nil))
			}
		}
	}
}

// bookmark is an object of the watch's type that has only a version.
func (k *resource[S, O]) bookmark(f form, version string, annotations map[string]string) runtime.Object {
	if f.table {
		return &metav1.Table{TypeMeta: tableType, ListMeta: metav1.ListMeta{ResourceVersion: version}, ColumnDefinitions: k.columns, Rows: []metav1.TableRow{}}
	}
	mark := &metav1.PartialObjectMetadata{TypeMeta: metadataType, ObjectMeta: metav1.ObjectMeta{ResourceVersion: version, Annotations: annotations}}
	if !f.metadata {
		mark.SetGroupVersionKind(k.kind)
	}
	return mark
}

// eventWriter writes nothing after an error. A connection that takes no deadline is broken, and the write will say so.
type eventWriter struct {
	conn *http.ResponseController
	out  *json.Encoder
	err  error
}

func (w *eventWriter) send(kind watch.EventType, obj runtime.Object) {
	if w.err == nil {
		_ = w.conn.SetWriteDeadline(time.Now().Add(watchWriteTimeout))
		w.err = w.out.Encode(watchEvent{kind, obj})
	}
}

// flush reports whether the client has been given everything.
func (w *eventWriter) flush() bool {
	if w.err == nil {
		if w.err = w.conn.Flush(); w.err == nil {
			_ = w.conn.SetWriteDeadline(time.Time{})
		}
	}
	return w.err == nil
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
		last := change.Previous.DeepCopy() // as the client knew it, so that it still matches
		last.SetResourceVersion(obj.GetResourceVersion())
		return watch.Deleted, k.convert(last), true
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
					k.polls.Do(func() { k.refresh(ctx) })
				}
			}
		})
	}
	return func() { cancel(); running.Wait() }
}

package apiserver

import (
	"context"
	"errors"
	"math/rand/v2"
	"net/http"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
)

const (
	listTimeout = time.Minute
	// A watch is renewed after one to two times this, so that those of many nodes do not end together.
	watchTime = 5 * time.Minute
)

// Backoff returns the delays between tries of a request that fails. They begin
// short, because a new pod's objects are forbidden until the authorizer has seen the pod.
func Backoff() wait.DelayFunc {
	return wait.Backoff{Duration: 50 * time.Millisecond, Factor: 2, Jitter: 0.5, Steps: 10, Cap: 5 * time.Second}.DelayFunc()
}

// Named selects one object.
func Named(name string) fields.Selector { return fields.OneTermEqualSelector("metadata.name", name) }

// Follower is told, by one goroutine, what becomes of some objects.
type Follower[T Object] struct {
	// Listed gets all of them: first, and again whenever changes were missed.
	Listed func([]T)
	// Changed gets one that was added or changed, or the last state of one that was deleted.
	Changed func(object T, deleted bool)
	// Failed, if set, gets the error of each list or watch, and nil for each that works.
	Failed func(error)
	// Before, if set, is called before each try, and may block. If it returns true, that try begins with a list.
	Before func() bool
	// Accept, if set, gets the resource version of each list. One that it refuses has failed.
	Accept func(version string) error
	// Broken, if set, is told when a watch ends before its time. A list then follows, and not the changes that were missed.
	Broken func()
}

// Follow lists and then watches, until ctx ends. It tries again after any error.
func (r Resource[T]) Follow(ctx context.Context, selector fields.Selector, f Follower[T]) {
	if f.Failed == nil {
		f.Failed = func(error) {}
	}
	version, delay := "", Backoff()
	for {
		if f.Before != nil && f.Before() {
			version, delay = "", Backoff()
		}
		began, broken := time.Now(), false
		var err error
		if version == "" {
			version, err = r.list(ctx, selector, f)
		}
		if err == nil {
			length := watchTime + rand.N(watchTime)
			version, err = r.watch(ctx, selector, version, length, f)
			broken = f.Broken != nil && (err != nil || time.Since(began) < length.Truncate(time.Second))
		}
		if ctx.Err() != nil {
			return
		} else if outdated(err) {
			version = ""
		} else if err != nil {
			f.Failed(err)
		}
		if broken {
			version = ""
			f.Broken()
		}
		if time.Since(began) > listTimeout || broken && time.Since(began) > time.Second {
			delay = Backoff()
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(delay()):
		}
	}
}

// outdated reports whether the server no longer has, or does not have yet, the version that a watch began at.
func outdated(err error) bool {
	return apierrors.IsResourceExpired(err) || apierrors.IsGone(err) || apierrors.HasStatusCause(err, "ResourceVersionTooLarge")
}

// list gives no resource version, so that a server that lags cannot answer with an older state.
func (r Resource[T]) list(ctx context.Context, selector fields.Selector, f Follower[T]) (version string, err error) {
	list, err := r.request(http.MethodGet, "").Param("fieldSelector", selector.String()).Timeout(listTimeout).Do(ctx).Get()
	if err != nil {
		return "", err
	}
	var objects []T
	if err := meta.EachListItemWithAlloc(list, func(item runtime.Object) error {
		object, err := r.typed(item)
		objects = append(objects, object)
		return err
	}); err != nil {
		return "", err
	}
	if version, err = meta.NewAccessor().ResourceVersion(list); err == nil && f.Accept != nil {
		err = f.Accept(version)
	}
	if err != nil {
		return "", err
	}
	f.Listed(objects)
	return version, nil
}

// watch returns the version to go on from.
func (r Resource[T]) watch(ctx context.Context, selector fields.Selector, version string, length time.Duration, f Follower[T]) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, length+requestTimeout)
	defer cancel()
	began := time.Now()
	stream, err := r.request(http.MethodGet, "").Param("fieldSelector", selector.String()).Param("watch", "true").Param("allowWatchBookmarks", "true").
		Param("resourceVersion", version).Param("timeoutSeconds", strconv.Itoa(int(length.Seconds()))).Watch(ctx)
	if err != nil {
		return version, err
	}
	defer stream.Stop()
	f.Failed(nil)
	for event := range stream.ResultChan() {
		if event.Type == watch.Error {
			return version, apierrors.FromObject(event.Object)
		}
		object, err := r.typed(event.Object)
		if err != nil {
			return version, err
		}
		if version = object.GetResourceVersion(); event.Type != watch.Bookmark {
			f.Changed(object, event.Type == watch.Deleted)
		}
	}
	if time.Since(began) < time.Second { // client-go turns a connection that was reset or timed out into an empty watch
		return version, errors.New("the API server ended a watch at once")
	}
	return version, nil
}

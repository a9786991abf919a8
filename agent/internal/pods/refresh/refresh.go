// Package refresh keeps the files of running pods in step with their
// ConfigMaps, Secrets, labels and annotations. Only [Refresher.Run] blocks, and
// a pod whose update hangs delays the others once, by a moment.
package refresh

import (
	"context"
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"podherd/agent/internal/desired"
	"podherd/lifecycle"
)

const (
	retryPeriod = 10 * time.Second
	// slowUpdate is how long an update may take before the next pod's begins beside it.
	slowUpdate = 250 * time.Millisecond
)

// Refresher is safe for concurrent use.
type Refresher struct {
	woken chan struct{}

	mu     sync.Mutex
	loaded bool                  // the manifests: before that, every object of theirs would seem to be gone
	pods   map[types.UID]*v1.Pod // those that have such files
	stale  map[types.UID]bool
}

// New returns a refresher that knows of no pod.
func New() *Refresher {
	return &Refresher{woken: make(chan struct{}, 1), pods: map[types.UID]*v1.Pod{}, stale: map[types.UID]bool{}}
}

func (r *Refresher) change(do func()) {
	r.mu.Lock()
	do()
	r.mu.Unlock()
	select {
	case r.woken <- struct{}{}:
	default:
	}
}

// Observe updates a pod at each change of its status, since its volumes may have been set up from older objects.
func (r *Refresher) Observe(observed desired.Observed) {
	pod := observed.Pod
	if desired.Finished(pod) { // nothing reads its files, and its objects may be let go
		r.Forget(pod)
	} else if desired.Admitted(pod) && slices.ContainsFunc(pod.Spec.Volumes, func(v v1.Volume) bool {
		return v.ConfigMap != nil || v.Secret != nil || v.DownwardAPI != nil || v.Projected != nil
	}) {
		r.change(func() { r.pods[pod.UID], r.stale[pod.UID] = pod, true })
	}
}

// Forget takes out a pod that has gone.
func (r *Refresher) Forget(pod *v1.Pod) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.pods, pod.UID)
	delete(r.stale, pod.UID)
}

// ObjectsChanged updates every pod of the manifests.
func (r *Refresher) ObjectsChanged() {
	r.change(func() {
		r.loaded = true
		for uid, pod := range r.pods {
			if desired.OriginOf(pod) == desired.Files {
				r.stale[uid] = true
			}
		}
	})
}

// Refresh updates some pods.
func (r *Refresher) Refresh(pods []types.UID) {
	r.change(func() {
		for _, uid := range pods {
			if r.pods[uid] != nil {
				r.stale[uid] = true
			}
		}
	})
}

// next takes a stale pod that is not being updated, or returns nil.
func (r *Refresher) next(updating map[types.UID]bool) *v1.Pod {
	r.mu.Lock()
	defer r.mu.Unlock()
	for uid := range r.stale {
		if (r.loaded || desired.OriginOf(r.pods[uid]) != desired.Files) && !updating[uid] {
			delete(r.stale, uid)
			return r.pods[uid]
		}
	}
	return nil
}

// retry makes the failed pods stale again, and drops those that have gone.
func (r *Refresher) retry(failed map[types.UID]string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for uid := range failed {
		if r.pods[uid] == nil {
			delete(failed, uid)
		} else {
			r.stale[uid] = true
		}
	}
}

// isLive is false of a pod that has finished or is being deleted, whose objects may go first.
func (r *Refresher) isLive(uid types.UID) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.pods[uid] != nil && r.pods[uid].DeletionTimestamp == nil
}

type result struct {
	pod *v1.Pod
	err error
}

// Run calls update for one pod at a time, until ctx ends. A failure is recorded once,
// and retried. It does not wait for an update under way, which is safe to cut short.
func (r *Refresher) Run(ctx context.Context, update func(*v1.Pod) error, record func(*v1.Pod, lifecycle.Event)) {
	results, updating, failed := make(chan result), map[types.UID]bool{}, map[types.UID]string{}
	var slow, retry <-chan time.Time
	for {
		if slow == nil {
			if pod := r.next(updating); pod != nil {
				updating[pod.UID], slow = true, time.After(slowUpdate)
				go func() {
					select {
					case results <- result{pod, update(pod)}:
					case <-ctx.Done():
					}
				}()
			}
		}
		if retry == nil && len(failed) > 0 {
			retry = time.After(retryPeriod)
		}
		select {
		case <-ctx.Done():
			return
		case <-r.woken:
		case <-slow:
			slow = nil
		case <-retry:
			retry = nil
			r.retry(failed)
		case done := <-results:
			uid := done.pod.UID
			if done.err == nil {
				delete(failed, uid)
			} else if why := done.err.Error(); why != failed[uid] && r.isLive(uid) {
				failed[uid] = why
				record(done.pod, lifecycle.Event{Type: v1.EventTypeWarning, Reason: "FailedMount", Message: why + "; the files stay as they are"})
			}
			delete(updating, uid)
			slow = nil
		}
	}
}

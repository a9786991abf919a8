// Package recovery matches the saved pods with the machine when the agent
// starts. A pod with saved state is adopted. One that has containers but no
// state is an orphan, and is removed. One whose state cannot be read is left as it is.
//
// Call [Recovery.Restore], then [Recovery.Run], which waits for containerd.
package recovery

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"podherd/agent/internal/desired"
	"podherd/agent/internal/pods/worker"
	"podherd/agent/internal/state/store"
	"podherd/lifecycle"
)

const (
	retryPeriod = 10 * time.Second
	// rereadPeriod is how often state that could not be read is tried again.
	rereadPeriod = 2 * time.Second
)

// ErrReadable says that state which could not be read now can, or has been deleted. The agent must load its state again.
var ErrReadable = errors.New("a pod's saved state is no longer unreadable")

// Config connects recovery to the rest of the agent.
type Config struct {
	Store interface {
		Unreadable() map[types.UID]error
		StillUnreadable(types.UID) bool
		Quarantine(uid types.UID, why error)
		Delete(types.UID)
	}
	Runtime interface {
		Pods(context.Context) ([]*v1.Pod, error)
		Purge(context.Context, *v1.Pod) error
	}
	// Adopt hands a saved pod to the supervisor.
	Adopt func(store.Saved) error
	// RuleChanged is called when [Recovery.Rule] or [Recovery.Unadopted] may have another answer.
	RuleChanged func()
	Logger      *slog.Logger
}

// Recovery is safe for concurrent use once Restore has returned.
type Recovery struct {
	cfg     Config
	adopted map[types.UID]bool

	mu               sync.Mutex
	listed, prepared bool
	// unadopted are the pods on the machine that have no worker, and why others of their name wait.
	unadopted map[*v1.Pod]lifecycle.Held
}

// New returns a recovery whose rule holds every pod until [Recovery.Prepared].
func New(cfg Config) *Recovery {
	return &Recovery{cfg: cfg, adopted: map[types.UID]bool{}, unadopted: map[*v1.Pod]lifecycle.Held{}}
}

// Restore adopts the saved pods, given oldest first. Of two with one name the later
// is taken, unless it only waited for the earlier one, whose state could not be read.
func (r *Recovery) Restore(saved []store.Saved) {
	byName := map[types.NamespacedName]store.Saved{}
	for _, pod := range saved {
		name := desired.NameOf(pod.Written)
		switch earlier, taken := byName[name]; {
		case taken && !worker.WasAdmitted(pod):
			r.cfg.Store.Delete(pod.UID)
			continue
		case taken:
			r.cfg.Store.Quarantine(earlier.UID, errors.New("a later pod has its name"))
		}
		byName[name] = pod
	}
	for _, pod := range byName {
		err := r.cfg.Adopt(pod)
		if r.adopted[pod.UID] = err == nil; err != nil {
			r.cfg.Store.Quarantine(pod.UID, err)
		}
	}
}

// Knows reports whether a pod was adopted, or may be once its state can be read.
func (r *Recovery) Knows(uid types.UID) bool {
	return r.adopted[uid] || r.cfg.Store.Unreadable()[uid] != nil
}

// Rule holds every pod until the machine is prepared, and then those whose name a pod without a worker has.
func (r *Recovery) Rule(pod *v1.Pod) lifecycle.Held {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.prepared {
		return lifecycle.Held{Message: "waiting for containerd to answer, and for the images folder to be imported"}
	}
	for other, held := range r.unadopted {
		if desired.NameOf(other) == desired.NameOf(pod) {
			return held
		}
	}
	return lifecycle.Held{}
}

// Unadopted reports whether the machine may have that very pod without a worker. A new
// worker would overwrite its state, and the next agent would take its containers for adopted.
func (r *Recovery) Unadopted(pod desired.Pod) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	for other := range r.unadopted {
		if other.UID == pod.UID {
			return true
		}
	}
	return r.cfg.Store.Unreadable()[pod.UID] != nil || !r.listed && pod.Reported != nil && pod.Reported.StartTime != nil
}

// Unmanaged names the pods on the machine whose state cannot be read, which a drain cannot stop. It returns nil if there is none.
func (r *Recovery) Unmanaged() (err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for pod := range r.unadopted {
		if why := r.cfg.Store.Unreadable()[pod.UID]; why != nil {
			err = errors.Join(err, fmt.Errorf("pod %s is left as it is, since its state cannot be read: %w", cmp.Or(pod.Name, string(pod.UID)), why))
		}
	}
	return err
}

func (r *Recovery) change(do func()) {
	r.mu.Lock()
	do()
	r.mu.Unlock()
	r.cfg.RuleChanged()
}

// Prepared lets pods start.
func (r *Recovery) Prepared() { r.change(func() { r.prepared = true }) }

// Run lists the pods on the machine, and then removes the orphans while it calls
// prepare, which must call [Recovery.Prepared]. It returns when all that is done or ctx ends.
func (r *Recovery) Run(ctx context.Context, prepare func()) {
	var present []*v1.Pod
	r.retry(ctx, "cannot list containers", func() (err error) {
		present, err = r.cfg.Runtime.Pods(ctx)
		return err
	})
	var purges sync.WaitGroup
	defer purges.Wait()
	for _, pod := range present {
		if err := r.cfg.Store.Unreadable()[pod.UID]; err != nil {
			r.change(func() {
				r.unadopted[pod] = lifecycle.Held{Reason: "StateUnreadable", Message: fmt.Sprintf(
					"an earlier pod of this name is left as it is, unmanaged, until its state can be read (%v); delete that file to replace the pod", err)}
			})
		} else if !r.adopted[pod.UID] {
			r.change(func() {
				r.unadopted[pod] = lifecycle.Held{Message: "waiting for an earlier pod of this name, whose state was lost, to stop"}
			})
			purges.Go(func() { r.purge(ctx, pod) })
		}
	}
	r.change(func() { r.listed = ctx.Err() == nil })
	prepare()
}

func (r *Recovery) purge(ctx context.Context, orphan *v1.Pod) {
	r.cfg.Logger.Warn("removing a pod that is not in the saved state", "pod", desired.NameOf(orphan), "uid", orphan.UID)
	r.retry(ctx, "cannot remove a pod that is not in the saved state", func() error { return r.cfg.Runtime.Purge(ctx, orphan) })
	r.change(func() { delete(r.unadopted, orphan) })
}

// retry calls try until it succeeds or ctx ends, and logs its first failure.
func (r *Recovery) retry(ctx context.Context, message string, try func() error) {
	for first := true; ; first = false {
		err := try()
		if err == nil || ctx.Err() != nil {
			return
		} else if first {
			r.cfg.Logger.Warn(message, "reason", err)
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(retryPeriod):
		}
	}
}

// Readable returns a channel that is closed when [ErrReadable] becomes true. It looks until ctx ends.
func (r *Recovery) Readable(ctx context.Context) <-chan struct{} {
	readable, uids := make(chan struct{}), slices.Collect(maps.Keys(r.cfg.Store.Unreadable()))
	if len(uids) == 0 {
		return readable
	}
	go func() {
		for !slices.ContainsFunc(uids, func(uid types.UID) bool { return !r.cfg.Store.StillUnreadable(uid) }) {
			select {
			case <-ctx.Done():
				return
			case <-time.After(rereadPeriod):
			}
		}
		close(readable)
	}()
	return readable
}

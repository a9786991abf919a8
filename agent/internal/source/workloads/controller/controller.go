// Package controller is the source of the pods that come from files. It turns
// the current objects into a [desired.Set]: plain pods pass through, and each
// workload is decided by package rules, saved, and then acted on. It also keeps
// the list of what the user has stopped, and the objects that old revisions still use.
//
// One goroutine, [Controller.Run], owns the state. [Controller.Observe] and
// [Controller.Rule] never block; the other methods wait for that goroutine,
// which waits for the disk. Read [Controller.turn] first.
package controller

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"podherd/agent/internal/desired"
	"podherd/agent/internal/desired/catalog"
	"podherd/agent/internal/source/workloads/rules"
	"podherd/agent/internal/state/store"
	"podherd/lifecycle"
)

// Config connects the controller to the rest of the agent.
type Config struct {
	Store *store.Store
	// CheckRoom fails while a pod that is replaced could get no successor for want of disk.
	CheckRoom  func() error
	SaveFailed func(error)
	// MakeRoom frees some of a full disk.
	MakeRoom func(forRemoval bool)
	Now      func() lifecycle.Instant
	// NodeMismatch says why a pod does not belong on this node, or "".
	NodeMismatch func(*v1.Pod) string
	// WantStorage and then WantPods are told of all that should exist, whenever that or the objects change.
	WantStorage func(desired.Storage)
	WantPods    func(desired.Set)
	// Publish replaces the objects of one workload, with their defaults and status.
	Publish func(before, after []catalog.Object)
	// RuleChanged is called when [Controller.Rule] may have another answer.
	RuleChanged func()
	Record      func(object v1.ObjectReference, eventType, reason, message string)
	Logger      *slog.Logger
}

// Controller is safe for concurrent use.
type Controller struct {
	cfg     Config
	calls   chan call
	changed chan struct{}
	ended   chan struct{}
	stopped atomic.Pointer[map[string]bool] // by [target]
	unsaved atomic.Pointer[map[string]string]

	retainedViews atomic.Pointer[retainedViews]

	mu     sync.Mutex
	unread map[types.UID]desired.Observed

	// The rest belongs to Run.
	objects    *catalog.Catalog // nil until the manifests have been read
	plain      []desired.Pod
	workloads  map[rules.Key]*entry
	observed   map[types.UID]desired.Observed
	byOwner    map[rules.Key]map[types.UID]*v1.Pod // the observed pods
	gone       map[types.UID]rules.Key             // the owners of those that are gone
	pruned     bool                                // the records of removed Jobs are within their bounds
	waiters    []waiter
	setChanged bool // what should exist may have changed
	// stoppedDue is when to try again to save the list of what is stopped. It is Forever once that is done.
	stoppedDue  time.Duration
	undeleted   map[rules.Key]bool // the records of workloads that have left the manifests
	deleteDue   time.Duration
	retained    map[rules.Key]*retained
	retainedDue time.Duration // when to bring their files up to date
}

// Open reads the saved records. It refuses those of a newer release.
func Open(cfg Config) (*Controller, error) {
	c := &Controller{
		cfg: cfg, calls: make(chan call), changed: make(chan struct{}, 1), ended: make(chan struct{}),
		unread: map[types.UID]desired.Observed{}, workloads: map[rules.Key]*entry{}, observed: map[types.UID]desired.Observed{},
		byOwner: map[rules.Key]map[types.UID]*v1.Pod{}, gone: map[types.UID]rules.Key{}, retained: map[rules.Key]*retained{},
		undeleted: map[rules.Key]bool{},
	}
	names, durable, err := cfg.Store.Stopped()
	if durable {
		c.stoppedDue = lifecycle.Forever
	}
	c.unsaved.Store(&map[string]string{})
	stopped := map[string]bool{}
	for _, name := range names {
		stopped[name] = true
	}
	c.stopped.Store(&stopped)
	err = errors.Join(err, cfg.Store.Workloads(c.load), cfg.Store.RetainedObjects(c.loadRetained))
	c.publishRetained()
	return c, err
}

// Observe tells of a pod's latest status. The saved pods must be told of before Run.
func (c *Controller) Observe(seen desired.Observed) {
	if seen.Origin != desired.Files {
		return
	}
	c.mu.Lock()
	c.unread[seen.Pod.UID] = seen
	c.mu.Unlock()
	select {
	case c.changed <- struct{}{}:
	default:
	}
}

// Forget does nothing: a pod's last status is kept until a decision on it has been saved.
func (c *Controller) Forget(*v1.Pod) {}

// Run returns when ctx ends.
func (c *Controller) Run(ctx context.Context) {
	defer close(c.ended)
	wake := time.NewTimer(lifecycle.Forever)
	defer wake.Stop()
	for {
		answer := func() {}
		select {
		case <-ctx.Done():
			return
		case call := <-c.calls:
			err := call.do()
			answer = func() { call.result <- err }
		case <-c.changed:
		case <-wake.C:
		}
		wake.Reset(c.turn())
		answer()
	}
}

var errEnded = errors.New("the agent is exiting")

type call struct {
	do     func() error
	result chan<- error
}

// call runs do in Run's goroutine, and returns once its effects are under way.
func (c *Controller) call(do func() error) error {
	result := make(chan error, 1)
	select {
	case c.calls <- call{do, result}:
		return <-result
	case <-c.ended:
		return errEnded
	}
}

// Ping returns once the controller has taken a turn, so it blocks while that is stuck.
func (c *Controller) Ping() {
	_ = c.call(func() error { return nil }) // fails only at the exit
}

// SetObjects says which objects are current.
func (c *Controller) SetObjects(objects catalog.Catalog) {
	_ = c.call(func() error { // fails only at the exit
		c.objects, c.setChanged = &objects, true
		c.readObserved()
		c.applyObjects(objects)
		c.releaseReturned(objects)
		return nil
	})
}

// Objects returns those that have been acted on.
func (c *Controller) Objects() (objects catalog.Catalog) {
	_ = c.call(func() error { // fails only at the exit
		if c.objects != nil {
			objects = *c.objects
		}
		return nil
	})
	return objects
}

// turn decides about each workload that needs it, acts, and returns when to look again.
func (c *Controller) turn() time.Duration {
	c.readObserved()
	if c.objects == nil {
		return lifecycle.Forever
	}
	wait := min(c.retryStopped(), c.deleteRecords())
	for _, e := range c.workloads {
		if now := c.cfg.Now(); e.due <= now.Mono {
			c.decide(e, now)
		}
		wait = min(wait, e.due-c.cfg.Now().Mono)
	}
	c.releaseUnused()
	if c.setChanged {
		c.setChanged = false
		c.submitSet()
	}
	wait = min(wait, c.syncRetained())
	c.pruneJobs()
	for uid, owner := range c.gone {
		if e := c.workloads[owner]; e == nil || !e.failing {
			delete(c.gone, uid)
			delete(c.observed, uid)
			if delete(c.byOwner[owner], uid); len(c.byOwner[owner]) == 0 {
				delete(c.byOwner, owner)
			}
		}
	}
	c.publishUnsaved()
	c.answerWaiters()
	return wait
}

func (c *Controller) readObserved() {
	c.mu.Lock()
	unread := c.unread
	c.unread = map[types.UID]desired.Observed{}
	c.mu.Unlock()
	for uid, seen := range unread {
		owner := ownerOf(seen.Pod)
		if c.byOwner[owner] == nil {
			c.byOwner[owner] = map[types.UID]*v1.Pod{}
		}
		// Why a pod waits for admission changes no decision, and one for thousands of pods is costly.
		stillWaiting := c.byOwner[owner][uid] != nil && !desired.Admitted(seen.Pod) && seen.Pod.DeletionTimestamp == nil && seen.Pod.Status.Phase == v1.PodPending
		c.observed[uid], c.byOwner[owner][uid] = seen, seen.Pod
		if seen.Gone {
			c.gone[uid] = owner
		}
		if e := c.workloads[owner]; e != nil && !stillWaiting {
			e.due = 0
		}
	}
}

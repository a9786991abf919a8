// Package controller turns the objects in force into wanted pods. Plain pods
// pass through; each workload is decided by package workload, saved, and then
// acted on. It also keeps the list of what the user has stopped.
//
// One goroutine, [Controller.Run], owns the state. [Controller.Observe] and
// [Controller.Stopped] never block; the other methods wait for that goroutine,
// which waits for the disk. Read [Controller.turn] first.
package controller

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"podherd/agent/internal/desired/catalog"
	"podherd/agent/internal/pods/supervisor"
	"podherd/agent/internal/pods/worker"
	"podherd/agent/internal/source/workloads/rules"
	"podherd/agent/internal/state/store"
	"podherd/agent/internal/status/events"
	"podherd/lifecycle"
)

// Config connects the controller to the rest of the agent.
type Config struct {
	Store *store.Store
	Now   func() lifecycle.Instant
	// Misfit says why a pod does not belong on this node, or "".
	Misfit func(*v1.Pod) string
	// Want is told of all that should exist, whenever that or the objects change.
	Want func(pods []supervisor.Wanted, claims []*v1.PersistentVolumeClaim)
	// StopsChanged is called when [Controller.Stopped] may have another answer.
	StopsChanged func()
	Record       func(events.Event)
	Logger       *slog.Logger
}

// Controller is safe for concurrent use.
type Controller struct {
	// Shown holds the workloads as the API serves them.
	Shown Shown

	cfg     Config
	calls   chan call
	changed chan struct{}
	ended   chan struct{}
	stopped atomic.Pointer[map[string]bool] // by [target]

	mu   sync.Mutex
	news map[types.UID]worker.View

	// The rest belongs to Run.
	objects   *catalog.Catalog // nil until the manifests have been read
	plain     []supervisor.Wanted
	workloads map[rules.Key]*entry
	views     map[types.UID]worker.View
	waiters   []waiter
	stale     bool // Want must be called
}

// Open reads the saved records. It refuses those of a newer release.
func Open(cfg Config) (*Controller, error) {
	c := &Controller{
		Shown: NewShown(), cfg: cfg, calls: make(chan call), changed: make(chan struct{}, 1), ended: make(chan struct{}),
		news: map[types.UID]worker.View{}, workloads: map[rules.Key]*entry{}, views: map[types.UID]worker.View{},
	}
	names, err := cfg.Store.Stopped()
	stopped := map[string]bool{}
	for _, name := range names {
		stopped[name] = true
	}
	c.stopped.Store(&stopped)
	return c, errors.Join(err, cfg.Store.Workloads(c.load))
}

// Observe tells of a pod's latest view. The saved pods must be told of before Run.
func (c *Controller) Observe(view worker.View) {
	c.mu.Lock()
	c.news[view.Pod.UID] = view
	c.mu.Unlock()
	select {
	case c.changed <- struct{}{}:
	default:
	}
}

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

// Ping returns once the controller has shown that it is not stuck.
func (c *Controller) Ping() {
	_ = c.call(func() error { return nil }) // fails only at the exit
}

// SetObjects says which objects are in force from now on.
func (c *Controller) SetObjects(objects catalog.Catalog) {
	_ = c.call(func() error { // fails only at the exit
		c.objects, c.stale = &objects, true
		c.readNews()
		c.follow(objects)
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
	c.readNews()
	if c.objects == nil {
		return lifecycle.Forever
	}
	wait := lifecycle.Forever
	for _, e := range c.workloads {
		if now := c.cfg.Now(); e.due <= now.Mono {
			c.decide(e, now)
		}
		wait = min(wait, e.due-c.cfg.Now().Mono)
	}
	if c.stale {
		c.stale = false
		c.cfg.Want(c.wanted())
	}
	// The last state of a pod is kept until a decision on it has been saved.
	maps.DeleteFunc(c.views, func(_ types.UID, view worker.View) bool {
		if !view.Gone {
			return false
		}
		e := c.workloads[ownerOf(view.Pod)]
		return e == nil || !e.failing
	})
	c.answerWaiters()
	return wait
}

func (c *Controller) readNews() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for uid, view := range c.news {
		c.views[uid] = view
		if e := c.workloads[ownerOf(view.Pod)]; e != nil {
			e.due = 0
		}
	}
	clear(c.news)
}

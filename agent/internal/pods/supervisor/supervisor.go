// Package supervisor keeps one worker for each desired pod. Each source hands it
// a set of pods through [Supervisor.Want], and only a complete set from a pod's own
// origin removes that pod. A pod is gone before its successor is made, and a
// drain stops pods by ascending priority.
//
// One goroutine, [Supervisor.Run], owns the state; the other methods wait for
// it. It does no I/O. Read reconcile.go first.
package supervisor

import (
	"context"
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

// Sink is told of each pod's status. Its methods are called by the pod's worker, and must not block.
type Sink interface {
	Observe(desired.Observed)
	// Forget is called for a pod that is gone, once its saved state is too.
	Forget(*v1.Pod)
}

// Config connects the supervisor to the rest of the agent.
type Config struct {
	// Worker needs no Publish: that leads to the Sinks.
	Worker worker.Config
	// Sinks are told one after the other, so each may rely on what those before it have seen.
	Sinks []Sink
	// Removed is called once a pod is gone, and returns before its successor is made.
	Removed func(*v1.Pod)
	// Priority orders a drain.
	Priority func(*v1.Pod) int32
}

// Supervisor is safe for concurrent use.
type Supervisor struct {
	cfg     Config
	calls   chan func()
	changed chan struct{}
	ended   chan struct{}

	// The rest belongs to Run.
	sources   map[desired.Origin]*source // those that have sent a set
	pods      map[types.NamespacedName]*pod
	unstarted []*pod // whose workers do not run yet
	drain     *drain
	workers   sync.WaitGroup
}

type pod struct {
	*worker.Worker
	// fixedUID says that its source chose the UID.
	fixedUID  bool
	drainedAt time.Time // when it was asked to drain
}

// New returns a supervisor with no pods.
func New(cfg Config) *Supervisor {
	s := &Supervisor{
		cfg: cfg, calls: make(chan func()), changed: make(chan struct{}, 1), ended: make(chan struct{}),
		sources: map[desired.Origin]*source{}, pods: map[types.NamespacedName]*pod{},
	}
	s.cfg.Worker.Publish = func(observed desired.Observed) {
		for _, sink := range cfg.Sinks {
			sink.Observe(observed)
		}
		select {
		case s.changed <- struct{}{}:
		default:
		}
	}
	return s
}

// Restore adopts a saved pod and publishes it. It is called before Run, with one pod to a name.
func (s *Supervisor) Restore(saved store.Saved, sandboxAlive func(*v1.Pod) bool) error {
	w, err := worker.Restore(s.cfg.Worker, saved, sandboxAlive)
	if err == nil {
		s.add(&pod{Worker: w, fixedUID: saved.Owned})
	}
	return err
}

func (s *Supervisor) add(p *pod) {
	s.pods[desired.NameOf(p.View().Pod)] = p
	s.unstarted = append(s.unstarted, p)
}

// Run returns when ctx has ended and so have all workers. Pods are left running.
// A restored pod waits for the first set of its origin, but for no longer than firstSetTimeout.
func (s *Supervisor) Run(ctx context.Context, firstSetTimeout time.Duration) {
	defer s.workers.Wait()
	defer close(s.ended)
	timeout, timedOut := time.After(firstSetTimeout), false
	drainTimer := time.NewTimer(lifecycle.Forever)
	defer drainTimer.Stop()
	for {
		var changed <-chan struct{}
		if s.drain != nil { // nothing else depends on how the pods are doing
			changed = s.changed
		}
		select {
		case <-ctx.Done():
			s.drain.finish(errEnded)
			return
		case call := <-s.calls:
			call()
		case <-timeout:
			timedOut = true
		case <-changed:
		case <-drainTimer.C:
		}
		drainTimer.Reset(s.advanceDrain(time.Now()))
		s.unstarted = slices.DeleteFunc(s.unstarted, func(p *pod) bool {
			ready := timedOut || s.sources[p.View().Origin] != nil
			if ready {
				s.workers.Go(func() { s.runWorker(ctx, p) })
			}
			return ready
		})
	}
}

func (s *Supervisor) runWorker(ctx context.Context, p *pod) {
	p.Run(ctx)
	last := p.View()
	if !last.Gone {
		return
	}
	s.cfg.Removed(last.Pod)
	for _, sink := range s.cfg.Sinks {
		sink.Forget(last.Pod)
	}
	s.call(func() { s.release(last) })
}

// call runs do in Run's goroutine, and reports whether it could.
func (s *Supervisor) call(do func()) bool {
	done := make(chan struct{})
	select {
	case s.calls <- func() { do(); close(done) }:
		<-done
		return true
	case <-s.ended:
		return false
	}
}

// Want says which pods of one origin should exist from now on. This is where a source plugs in.
func (s *Supervisor) Want(set desired.Set) {
	next := newSource(set)
	s.call(func() { s.reconcile(next) })
}

// Ping returns once the supervisor has shown that it is not stuck.
func (s *Supervisor) Ping() { s.call(func() {}) }

// ImagesArrived is [worker.Worker.ImagesArrived] for every pod.
func (s *Supervisor) ImagesArrived() { s.each((*worker.Worker).ImagesArrived) }

// ObjectsChanged is [worker.Worker.ObjectsChanged] for every pod.
func (s *Supervisor) ObjectsChanged() { s.each((*worker.Worker).ObjectsChanged) }

func (s *Supervisor) each(do func(*worker.Worker)) {
	s.call(func() {
		for _, p := range s.pods {
			do(p.Worker)
		}
	})
}

// Submit is [worker.Worker.Submit] for that incarnation of a pod. A pod that is
// removed this way and is still wanted gets a successor.
func (s *Supervisor) Submit(ctx context.Context, target *v1.Pod, fact lifecycle.Fact) (*v1.Pod, error) {
	var p *pod
	if !s.call(func() { p = s.pods[desired.NameOf(target)] }) || p == nil || p.View().Pod.UID != target.UID {
		return nil, worker.Ended(target)
	}
	return p.Submit(ctx, fact)
}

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

// A source may add thousands of pods at once. Their workers begin a few at a
// time, the newest first, so that those of other pods get their turn on the CPU.
const (
	startBatch  = 100
	startPeriod = 200 * time.Millisecond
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
	// Unadopted, if set, keeps an API server's pod from being made. Whoever changes its answer calls [Supervisor.Recheck].
	Unadopted func(desired.Pod) bool
	// Priority orders a drain.
	Priority func(*v1.Pod) int32
	// HasVolumes, if set, reports whether a driver has still to unpublish a volume of the pod. It must not block.
	HasVolumes func(types.UID) bool
}

// Supervisor is safe for concurrent use.
type Supervisor struct {
	cfg     Config
	calls   chan func()
	changed chan struct{}
	ended   chan struct{}
	// removingUnadmitted is held while a pod that never ran is removed. Thousands may go at once, and must not crowd the disk.
	removingUnadmitted chan struct{}

	// The rest belongs to Run.
	sources   map[desired.Origin]*source // those that have sent a set
	pods      map[types.NamespacedName]*pod
	unstarted []*pod // whose workers do not run yet; the last is the next
	drain     *drain
	workers   sync.WaitGroup
}

type pod struct {
	*worker.Worker
	// fixedUID says that its source chose the UID.
	fixedUID  bool
	drainedAt time.Time // when it was asked to drain
	// drainUntil is how long a drain waits for it at least, because other pods have lately stopped.
	drainUntil time.Time
	// unpublishBy ends a drain's wait for its volumes.
	unpublishBy time.Time
}

// New returns a supervisor with no pods.
func New(cfg Config) *Supervisor {
	s := &Supervisor{
		cfg: cfg, calls: make(chan func()), changed: make(chan struct{}, 1), ended: make(chan struct{}), removingUnadmitted: make(chan struct{}, 1),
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
	var nextBatch <-chan time.Time
	budget := startBatch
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
		case <-nextBatch:
			nextBatch, budget = nil, startBatch
		case <-changed:
		case <-drainTimer.C:
		}
		if timedOut || len(s.sources) > 0 { // until then the priorities of classes are not known
			drainTimer.Reset(s.advanceDrain(time.Now()))
		}
		if budget -= s.startWorkers(ctx, budget, timedOut); budget < startBatch && nextBatch == nil {
			nextBatch = time.After(startPeriod)
		}
	}
}

// startWorkers returns how many of budget it used. A pod that was admitted before needs none.
func (s *Supervisor) startWorkers(ctx context.Context, budget int, timedOut bool) (used int) {
	for i, p := range slices.Backward(s.unstarted) {
		view := p.View()
		admitted := desired.Admitted(view.Pod)
		if !timedOut && s.sources[view.Origin] == nil || !admitted && used == budget {
			continue
		} else if !admitted {
			used++
		}
		s.workers.Go(func() { s.runWorker(ctx, p) })
		s.unstarted[i] = nil
	}
	s.unstarted = slices.DeleteFunc(s.unstarted, func(p *pod) bool { return p == nil })
	return used
}

func (s *Supervisor) runWorker(ctx context.Context, p *pod) {
	p.Run(ctx)
	last := p.View()
	if !last.Gone {
		return
	}
	if !desired.Admitted(last.Pod) {
		select {
		case s.removingUnadmitted <- struct{}{}:
			defer func() { <-s.removingUnadmitted }()
		case <-ctx.Done():
			return // the next agent finds it gone
		}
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

// Recheck makes the pods that [Config.Unadopted] no longer keeps back.
func (s *Supervisor) Recheck() {
	s.call(func() {
		for _, src := range s.sources {
			if src.Policy.FromAPIServer {
				s.createAll(src)
			}
		}
	})
}

// Ping returns once the supervisor has shown that it is not stuck.
func (s *Supervisor) Ping() { s.call(func() {}) }

// ImagesArrived is [worker.Worker.ImagesArrived] for every pod.
func (s *Supervisor) ImagesArrived() { s.each((*worker.Worker).ImagesArrived) }

// ObjectsChanged is [worker.Worker.ObjectsChanged] for every pod.
func (s *Supervisor) ObjectsChanged() { s.each((*worker.Worker).ObjectsChanged) }

// ObjectsChangedFor is ObjectsChanged for some pods and, if the object is a pull secret, ImagesArrived too.
func (s *Supervisor) ObjectsChangedFor(pods []types.UID, pullSecret bool) {
	s.each(func(w *worker.Worker) {
		if slices.Contains(pods, w.View().Pod.UID) {
			if w.ObjectsChanged(); pullSecret {
				w.ImagesArrived()
			}
		}
	})
}

// HostIPChanged is [worker.Worker.HostIPChanged] for every pod.
func (s *Supervisor) HostIPChanged() { s.each((*worker.Worker).HostIPChanged) }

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

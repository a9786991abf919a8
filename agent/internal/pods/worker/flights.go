package worker

import (
	"context"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"podherd/lifecycle"
)

// flights are the operations under way, each in a goroutine.
type flights struct {
	do      func(context.Context, Job) lifecycle.Fact
	wanted  map[lifecycle.Op]*flight
	aloft   int // goroutines, cancelled ones included
	results chan result
	landed  chan struct{} // closed when nobody reads results any more
}

type flight struct {
	op     lifecycle.Op
	cancel context.CancelFunc
}

type result struct {
	from *flight
	fact lifecycle.Fact
	last bool
}

func newFlights(do func(context.Context, Job) lifecycle.Fact) flights {
	return flights{do: do, wanted: map[lifecycle.Op]*flight{}, results: make(chan result), landed: make(chan struct{})}
}

// keep cancels the operations that are not in ops, and returns those of ops that are not under way.
func (f *flights) keep(ops []lifecycle.Op) (fresh []lifecycle.Op) {
	for op, flight := range f.wanted {
		if !slices.Contains(ops, op) {
			flight.cancel()
			delete(f.wanted, op)
		}
	}
	for _, op := range ops {
		if f.wanted[op] == nil {
			fresh = append(fresh, op)
		}
	}
	return fresh
}

func (f *flights) start(ctx context.Context, op lifecycle.Op, pod *v1.Pod) {
	ctx, cancel := context.WithCancel(ctx)
	own := &flight{op: op, cancel: cancel}
	f.wanted[op] = own
	f.aloft++
	send := func(fact lifecycle.Fact, last bool) {
		select {
		case f.results <- result{own, fact, last}:
		case <-f.landed:
		}
	}
	go func() {
		defer cancel()
		send(f.do(ctx, Job{Op: op, Pod: pod, Progress: func(fact lifecycle.Fact) { send(fact, false) }}), true)
	}()
}

// accept returns a result's fact, or nil if its operation has left the plan.
func (f *flights) accept(r result) lifecycle.Fact {
	if r.last {
		f.aloft--
	}
	if f.wanted[r.from.op] != r.from {
		return nil
	}
	if r.last {
		delete(f.wanted, r.from.op)
	}
	return r.fact
}

// land cancels everything and waits for the results. It leaves behind a call
// that the kernel or containerd does not let return.
func (f *flights) land(patience time.Duration, apply func(lifecycle.Fact)) {
	defer close(f.landed)
	for _, flight := range f.wanted {
		flight.cancel()
	}
	deadline := time.NewTimer(patience)
	defer deadline.Stop()
	for f.aloft > 0 {
		select {
		case r := <-f.results:
			apply(f.accept(r))
		case <-deadline.C:
			return
		}
	}
}

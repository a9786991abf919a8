package worker

import (
	"context"
	"slices"
	"time"

	"podherd/lifecycle"
)

// operations are those that are under way, each in a goroutine.
type operations struct {
	do       func(context.Context, Job) lifecycle.Fact
	wanted   map[lifecycle.Op]*operation
	inFlight int // goroutines, cancelled ones included
	results  chan result
	finished chan struct{} // closed when nobody reads results any more
}

type operation struct {
	op     lifecycle.Op
	cancel context.CancelFunc
}

type result struct {
	from *operation
	fact lifecycle.Fact
	last bool
}

func newOperations(do func(context.Context, Job) lifecycle.Fact) operations {
	return operations{do: do, wanted: map[lifecycle.Op]*operation{}, results: make(chan result), finished: make(chan struct{})}
}

// keep cancels the operations that are not in ops, and returns those of ops that are not under way.
func (o *operations) keep(ops []lifecycle.Op) (newOps []lifecycle.Op) {
	for op, running := range o.wanted {
		if !slices.Contains(ops, op) {
			running.cancel()
			delete(o.wanted, op)
		}
	}
	for _, op := range ops {
		if o.wanted[op] == nil {
			newOps = append(newOps, op)
		}
	}
	return newOps
}

func (o *operations) start(ctx context.Context, job Job) {
	ctx, cancel := context.WithCancel(ctx)
	own := &operation{op: job.Op, cancel: cancel}
	o.wanted[job.Op] = own
	o.inFlight++
	send := func(fact lifecycle.Fact, last bool) {
		select {
		case o.results <- result{own, fact, last}:
		case <-o.finished:
		}
	}
	job.Progress = func(fact lifecycle.Fact) { send(fact, false) }
	go func() {
		defer cancel()
		send(o.do(ctx, job), true)
	}()
}

// accept returns a result's fact, or nil if its operation has left the plan.
func (o *operations) accept(r result) lifecycle.Fact {
	if r.last {
		o.inFlight--
	}
	if o.wanted[r.from.op] != r.from {
		return nil
	}
	if r.last {
		delete(o.wanted, r.from.op)
	}
	return r.fact
}

// finish cancels everything and waits for the results. It leaves behind a call
// that the kernel or containerd does not let return.
func (o *operations) finish(timeout time.Duration, apply func(lifecycle.Fact)) {
	defer close(o.finished)
	for _, running := range o.wanted {
		running.cancel()
	}
	deadline := time.NewTimer(timeout)
	defer deadline.Stop()
	for o.inFlight > 0 {
		select {
		case r := <-o.results:
			apply(o.accept(r))
		case <-deadline.C:
			return
		}
	}
}

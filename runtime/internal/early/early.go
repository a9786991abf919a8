// Package early has the rules for making a pod's containers shortly before their turn: which may be
// made so (rules.go), how to tell that one is still right (sources.go), and when each is made ([Worker]).
// Package task does the making. Only [Worker.Stop], [Worker.Close] and the result of [Worker.Take] block.
package early

import (
	"context"
	"sync"
	"time"
)

const (
	// maxWaiting is how many containers may wait for their turn. Each has a process of several MiB.
	maxWaiting = 2
	// maxWait is how long one waits.
	maxWait = 2 * time.Second
)

// Step is the making of one container.
type Step[T any] struct {
	ID string
	// Do reports whether it succeeded. No step follows one that did not.
	Do func() (outcome T, ok bool)
	// Undo follows Do, unless the step has been taken by then.
	Undo func()
}

// Worker does the steps of one pod at a time, so that a node never holds more than
// maxWaiting unused containers. It is safe for concurrent use, and its zero value is ready.
type Worker[T any] struct {
	mu      sync.Mutex
	current *batch[T]
	closed  bool
}

type batch[T any] struct {
	pod   string
	steps map[string]*progress[T] // those that are neither taken nor undone
	stop  context.CancelFunc
	ended chan struct{}
}

type progress[T any] struct {
	taken chan struct{}
	// busy is nil until the step has begun, and closed whenever neither Do nor Undo runs.
	busy    chan struct{}
	outcome T // the zero value once it is undone
}

// Begin does the steps in order, unless those of an earlier call are still under way.
func (w *Worker[T]) Begin(pod string, steps []Step[T]) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.current != nil || w.closed || len(steps) == 0 {
		return
	}
	ctx, stop := context.WithCancel(context.Background())
	w.current = &batch[T]{pod: pod, steps: map[string]*progress[T]{}, stop: stop, ended: make(chan struct{})}
	for _, step := range steps {
		w.current.steps[step.ID] = &progress[T]{taken: make(chan struct{})}
	}
	go w.run(ctx, w.current, steps)
}

func (w *Worker[T]) run(ctx context.Context, b *batch[T], steps []Step[T]) {
	var waiting sync.WaitGroup
	room := make(chan struct{}, maxWaiting)
	for _, step := range steps {
		select {
		case room <- struct{}{}:
		case <-ctx.Done():
		}
		var ok bool
		var p *progress[T]
		if ctx.Err() == nil {
			p = w.unlessTaken(b, step.ID, func(p *progress[T]) { p.outcome, ok = step.Do() })
		}
		if p == nil {
			break
		}
		undo := func(p *progress[T]) {
			step.Undo()
			w.mu.Lock()
			defer w.mu.Unlock()
			p.outcome = *new(T)
			delete(b.steps, step.ID)
		}
		if !ok {
			w.unlessTaken(b, step.ID, undo)
			break
		}
		waiting.Go(func() {
			select {
			case <-p.taken:
				<-room
			case <-ctx.Done():
			case <-time.After(maxWait):
				b.stop()
			}
			w.unlessTaken(b, step.ID, undo)
		})
	}
	waiting.Wait()
	b.stop()
	w.mu.Lock()
	defer w.mu.Unlock()
	w.current = nil
	close(b.ended)
}

// unlessTaken returns nil, and does no work, for a step that has been taken.
func (w *Worker[T]) unlessTaken(b *batch[T], id string, work func(*progress[T])) *progress[T] {
	busy := make(chan struct{})
	defer close(busy)
	w.mu.Lock()
	p := b.steps[id]
	if p != nil {
		p.busy = busy
	}
	w.mu.Unlock()
	if p != nil {
		work(p)
	}
	return p
}

// Take leaves a step to the caller: from now on it is neither begun nor undone. It returns nil unless
// the step is under way or done. The result waits for it, and returns the zero value if it was being undone.
func (w *Worker[T]) Take(id string) (outcome func() T) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.current == nil || w.current.steps[id] == nil {
		return nil
	}
	p := w.current.steps[id]
	delete(w.current.steps, id)
	if close(p.taken); p.busy == nil {
		return nil
	}
	return func() T {
		<-p.busy
		return p.outcome
	}
}

// Stop undoes what has been done for a pod and not taken. It fails only if ctx ends.
func (w *Worker[T]) Stop(ctx context.Context, pod string) error {
	w.mu.Lock()
	b := w.current
	w.mu.Unlock()
	if b == nil || b.pod != pod {
		return nil
	}
	return b.end(ctx)
}

// Close is Stop for any pod, and for good.
func (w *Worker[T]) Close(ctx context.Context) error {
	w.mu.Lock()
	b := w.current
	w.closed = true
	w.mu.Unlock()
	if b == nil {
		return nil
	}
	return b.end(ctx)
}

func (b *batch[T]) end(ctx context.Context) error {
	b.stop()
	select {
	case <-b.ended:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Package worker drives one pod's state machine: plan, save, act, and feed
// the results back. It holds no policy, and touches the world only through the
// functions in [Config], so it also runs in virtual time. Read [Worker.Run] first.
package worker

import (
	"bytes"
	"cmp"
	"context"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	v1 "k8s.io/api/core/v1"

	"podherd/agent/internal/state/store"
	"podherd/lifecycle"
	"podherd/lifecycle/podspec"
)

const (
	saveRetry = 2 * time.Second
	// exitPatience is how long a worker that must end waits for its operations.
	exitPatience = 5 * time.Second
)

// Config connects workers to the rest of the agent. Its functions are called from many goroutines.
type Config struct {
	NodeName   string
	MaxBackoff time.Duration
	Now        func() lifecycle.Instant
	// Do carries out an operation and returns its result, or nil if ctx ended before it had one.
	Do func(ctx context.Context, job Job) lifecycle.Fact
	// Save stores a pod; if lasting, so that it survives a power cut.
	Save func(pod store.Pod, lasting bool) error
	// Publish is told of each new view.
	Publish func(View)
	Record  func(pod *v1.Pod, event lifecycle.Event)
	Logger  *slog.Logger
	// Note, if set, is told of the steps for a pod's timeline.
	Note func(pod *v1.Pod, moments []lifecycle.Moment)
}

// Job is an operation, and what it needs to know.
type Job struct {
	Op  lifecycle.Op
	Pod *v1.Pod // as last published; not to be changed
	// Progress reports a fact that does not end the operation.
	Progress func(lifecycle.Fact)
}

// Wish is what the agent wants of a pod.
type Wish struct {
	// Written may differ from the pod's first version in all but what runs.
	Written *v1.Pod
	Source  string
	// Config is [store.Pod.Config]. Objects changes when what pods refer to may have.
	Config  string
	Objects int
	// Each of these says why the pod must stop, if it must. Hold is a Drain of this pod alone.
	Remove, Drain, Hold string
}

// Worker owns one incarnation of a pod.
type Worker struct {
	cfg   Config
	wish  atomic.Pointer[Wish]
	view  atomic.Pointer[View]
	poked chan struct{}
	retry atomic.Bool // images have arrived since the last turn

	requests chan request
	ended    chan struct{}

	// The rest belongs to Run.
	record  store.Pod
	base    *v1.Pod // the pod with its defaults, and no status
	state   *lifecycle.Pod
	flights flights
	drained bool // the wish to drain has been applied
	synced  int  // the milestones that are on disk
	saved   int  // the revision that is in the record
	shown   int  // and the one in the view
	objects int  // as last wished
	failing bool // the last save did
}

// New returns the worker of a pod that has no state yet.
func New(cfg Config, record store.Pod) *Worker {
	w := assemble(cfg, record)
	w.state = lifecycle.New(lifecycle.Config{Pod: w.base, MaxBackoff: cfg.MaxBackoff}, cfg.Now())
	w.publish()
	return w
}

// Restore returns the worker of a saved pod. It asks alive about a sandbox that should be there.
func Restore(cfg Config, saved store.Saved, alive func(*v1.Pod) bool) (w *Worker, err error) {
	w = assemble(cfg, saved.Pod)
	if w.state, err = lifecycle.Restore(lifecycle.Config{Pod: w.base, MaxBackoff: cfg.MaxBackoff}, saved.State); err != nil {
		return nil, err
	}
	w.synced = -1 // the earlier agent may not have managed to
	w.apply(lifecycle.Resumed{Rebooted: saved.Rebooted})
	if w.state.HasSandbox() && !alive(w.base) {
		w.apply(lifecycle.SandboxLost{})
	}
	w.publish()
	return w, nil
}

func assemble(cfg Config, record store.Pod) *Worker {
	w := &Worker{cfg: cfg, record: record, base: basePod(record, cfg.NodeName), poked: make(chan struct{}, 1), flights: newFlights(cfg.Do)}
	w.requests, w.ended = make(chan request), make(chan struct{})
	w.wish.Store(&Wish{Written: record.Written, Source: record.Source, Config: record.Config})
	return w
}

// Wish returns what was last wanted.
func (w *Worker) Wish() Wish { return *w.wish.Load() }

// Want replaces the wish. It does not block.
func (w *Worker) Want(wish Wish) {
	if *w.wish.Swap(&wish) != wish {
		w.poke()
	}
}

// RetryPulls says that images have arrived. It does not block.
func (w *Worker) RetryPulls() {
	w.retry.Store(true)
	w.poke()
}

func (w *Worker) poke() {
	select {
	case w.poked <- struct{}{}:
	default:
	}
}

// Run returns when the pod is gone or ctx ends. Containers are left as they are.
func (w *Worker) Run(ctx context.Context) {
	defer w.land()
	defer close(w.ended)
	wake := time.NewTimer(lifecycle.Forever)
	defer wake.Stop()
	for ctx.Err() == nil {
		wake.Reset(w.turn(ctx))
		if w.state.Gone() {
			return
		}
		select {
		case <-ctx.Done():
		case <-w.poked:
		case r := <-w.requests:
			w.answer(r)
		case <-wake.C:
			w.apply(lifecycle.Woke{})
		case result := <-w.flights.results:
			w.apply(w.flights.accept(result))
		}
	}
}

// turn starts what should be under way, and returns how long that holds.
func (w *Worker) turn(ctx context.Context) time.Duration {
	w.obey(w.Wish())
	if w.retry.Swap(false) {
		w.apply(lifecycle.ImagesArrived{})
	}
	plan := w.state.Plan(w.cfg.Now())
	fresh := w.flights.keep(plan.Ops)
	before := w.state.Milestones()
	if len(fresh) > 0 {
		w.apply(lifecycle.Began{Ops: fresh})
	}
	// Unrecorded, work that should run once could run again after a power cut.
	once := -1
	if w.state.Milestones() > before {
		once = slices.IndexFunc(fresh, func(op lifecycle.Op) bool {
			return op.Kind == lifecycle.Start && !alwaysRestarts(&w.base.Spec, op.Container)
		})
	}
	w.record.Provisional = once >= 0
	err := w.save() // the intent is on disk before its effect
	w.record.Provisional = false
	if err != nil && once >= 0 {
		w.apply(lifecycle.Failed{Op: fresh[once], Reason: "CreateContainerError", Message: "cannot record the start: " + err.Error()})
		fresh, plan.Wait = slices.Delete(fresh, once, once+1), 0
		err = w.save()
	}
	pod := w.publish()
	for _, op := range fresh {
		w.flights.start(ctx, op, pod)
	}
	if err != nil {
		return min(plan.Wait, saveRetry)
	}
	return plan.Wait
}

func alwaysRestarts(spec *v1.PodSpec, container string) bool {
	if own := podspec.Container(spec, container).RestartPolicy; own != nil {
		return *own == v1.ContainerRestartPolicyAlways
	}
	return spec.RestartPolicy == v1.RestartPolicyAlways
}

func (w *Worker) obey(wish Wish) {
	if wish.Written != w.record.Written || wish.Source != w.record.Source {
		w.record.Written, w.record.Source, w.record.State = wish.Written, wish.Source, nil
		w.base = basePod(w.record, w.cfg.NodeName)
	}
	if wish.Config != w.record.Config {
		w.record.Config, w.synced = wish.Config, -1
	}
	if wish.Objects != w.objects {
		w.objects = wish.Objects
		w.apply(lifecycle.ObjectsChanged{})
	}
	if _, deleted := w.state.DeletedAt(); wish.Remove != "" && !deleted {
		w.apply(lifecycle.Removed{Why: wish.Remove})
	}
	why := cmp.Or(wish.Drain, wish.Hold)
	if w.drained = why != ""; w.drained && !w.state.Idle() {
		w.apply(lifecycle.Drained{Why: why})
	}
}

func (w *Worker) apply(fact lifecycle.Fact) {
	if fact == nil {
		return
	}
	for _, event := range w.state.Apply(w.cfg.Now(), fact) {
		w.cfg.Record(w.base, event)
	}
	if moments := w.state.Moments(); len(moments) > 0 && w.cfg.Note != nil {
		w.cfg.Note(w.base, moments)
	}
}

// save stores the state if it has changed, or could not be stored before.
func (w *Worker) save() error {
	milestones := w.state.Milestones()
	if w.saved == w.state.Revision() && w.record.State != nil && milestones <= w.synced && !w.failing {
		return nil
	}
	state, err := w.state.Save()
	w.saved = w.state.Revision()
	if err == nil && (w.failing || milestones > w.synced || !bytes.Equal(state, w.record.State)) {
		w.record.State = state
		if err = w.cfg.Save(w.record, milestones > w.synced); err == nil {
			w.synced = milestones
		}
	}
	if err != nil && !w.failing {
		w.cfg.Logger.Warn("cannot save a pod's state; the pod goes on, and saving will be retried", "pod", w.base.Namespace+"/"+w.base.Name, "reason", err)
	}
	w.failing = err != nil
	return err
}

// land keeps the results of operations that were too far on to be cancelled,
// so that the next agent need not repeat them.
func (w *Worker) land() {
	w.flights.land(exitPatience, w.apply)
	_ = w.save() // logged
}

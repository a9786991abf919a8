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

	"podherd/agent/internal/desired"
	"podherd/agent/internal/desired/defaults"
	"podherd/agent/internal/state/store"
	"podherd/lifecycle"
	"podherd/lifecycle/podspec"
)

const (
	saveRetry = 2 * time.Second
	// exitTimeout is how long a worker that must end waits for its operations.
	exitTimeout = 5 * time.Second
)

// Config connects workers to the rest of the agent. Its functions are called from many goroutines.
type Config struct {
	NodeName   string
	MaxBackoff time.Duration
	Now        func() lifecycle.Instant
	// DrainFact, if set, may return another fact than [lifecycle.Drained] for a pod that is asked to drain, or else nil.
	DrainFact func(pod *v1.Pod, why string) lifecycle.Fact
	// HostIP, if set, returns the node's address. It must not block.
	HostIP func() string
	// HostAddresses must be set with HostIP. It returns all of the node's addresses, and must not block.
	HostAddresses func() []string
	// Account, if set, says what a pod, as written, gets from its service account. It must not block.
	Account func(written *v1.Pod) (account defaults.Account, known bool)
	// Do carries out an operation and returns its result, or nil if ctx ended before it had one.
	Do func(ctx context.Context, job Job) lifecycle.Fact
	// Save stores a pod; if durable, so that it survives a power cut.
	Save func(pod store.Pod, durable bool) error
	// Publish is told of each change to what [Worker.View] returns.
	Publish func(desired.Observed)
	Record  func(pod *v1.Pod, event lifecycle.Event)
	Logger  *slog.Logger
	// InGracePeriod, if set, is told of each change to [lifecycle.Pod.InGracePeriod]. It must not block.
	InGracePeriod func(pod *v1.Pod, is bool)
	// Timeline, if set, is told of the steps for a pod's timeline.
	Timeline func(pod *v1.Pod, moments []lifecycle.Moment)
}

// Job is an operation, and what it needs to know.
type Job struct {
	Op  lifecycle.Op
	Pod *v1.Pod // as last published; not to be changed
	// Wanted has the resources that Allocate asks for, and no status.
	Wanted *v1.Pod
	// Progress reports a fact that does not end the operation.
	Progress func(lifecycle.Fact)
}

// Request is what the supervisor asks of a pod.
type Request struct {
	// Written may differ from the pod's first version in all but what runs, or, if it is from an API server, as [lifecycle.Updated] allows.
	Written *v1.Pod
	Source  string
	// Config is [store.Pod.Config].
	Config string
	// Each of these says why the pod must stop, if it must. Stop is a Drain of this pod alone.
	Remove, Drain, Stop string
	// Forced leaves the removal of an API server's pod no more of its grace period than ForcedGrace, in seconds.
	Forced      bool
	ForcedGrace int64
}

// Worker owns one incarnation of a pod.
type Worker struct {
	cfg     Config
	request atomic.Pointer[Request]
	view    atomic.Pointer[desired.Observed]
	woken   chan struct{}
	// These happened since the last turn.
	imagesArrived, objectsChanged atomic.Bool

	submissions chan submission
	ended       chan struct{}

	// The rest belongs to Run.
	record        store.Pod
	base          *v1.Pod // the pod with its defaults, and no status
	state         *lifecycle.Pod
	ops           operations
	hostIP        string   // as last applied
	hostAddresses []string // likewise
	admitted      bool     // as last seen by save
	drained       bool     // the request to drain has been applied
	synced        int      // the milestones that are on disk
	saved         int      // the revision that is in the record
	published     int      // the revision that was last published
	publishedBase *v1.Pod  // the base that was last published
	inGracePeriod bool     // as last told
	failing       bool     // the last save failed
}

// New returns the worker of a pod that has no state yet.
func New(cfg Config, record store.Pod) *Worker {
	w := newWorker(cfg, record)
	w.state = lifecycle.New(w.lifecycleConfig(), cfg.Now())
	if record.Reported != nil {
		w.apply(lifecycle.TakenOver{Status: record.Reported})
	}
	w.record.Reported = nil
	w.update()
	w.publish()
	return w
}

// Restore returns the worker of a saved pod. It asks alive about a sandbox that should be there.
func Restore(cfg Config, saved store.Saved, alive func(*v1.Pod) bool) (w *Worker, err error) {
	w = newWorker(cfg, saved.Pod)
	if w.state, err = lifecycle.Restore(w.lifecycleConfig(), saved.State); err != nil {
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

func newWorker(cfg Config, record store.Pod) *Worker {
	w := &Worker{
		cfg: cfg, record: record, base: basePod(record, cfg.NodeName), ops: newOperations(cfg.Do),
		woken: make(chan struct{}, 1), submissions: make(chan submission), ended: make(chan struct{}),
	}
	w.request.Store(&Request{Written: record.Written, Source: record.Source, Config: record.Config})
	return w
}

func (w *Worker) lifecycleConfig() lifecycle.Config {
	return lifecycle.Config{Pod: w.base, MaxBackoff: w.cfg.MaxBackoff, FromAPIServer: w.record.FromAPIServer}
}

// update hands the lifecycle a pod that changes in place. The next save has both, so that they always match.
func (w *Worker) update() {
	if w.record.FromAPIServer {
		w.apply(lifecycle.Updated{Pod: w.base, Conditions: w.record.Written.Status.Conditions})
	}
}

// WasAdmitted reports whether a saved pod ever got past admission.
func WasAdmitted(saved store.Saved) bool {
	state, err := lifecycle.Restore(lifecycle.Config{Pod: basePod(saved.Pod, ""), FromAPIServer: saved.FromAPIServer}, saved.State)
	return err == nil && state.Status().StartTime != nil
}

// Request returns what was last asked.
func (w *Worker) Request() Request { return *w.request.Load() }

// SetRequest replaces the request. It does not block, and wakes the worker only for a change.
func (w *Worker) SetRequest(request Request) {
	if *w.request.Swap(&request) != request {
		w.wake()
	}
}

// ImagesArrived ends the back-off of a failed pull. It does not block.
func (w *Worker) ImagesArrived() { w.notify(&w.imagesArrived) }

// ObjectsChanged ends the back-off of what failed for want of a ConfigMap, Secret or claim. It does not block.
func (w *Worker) ObjectsChanged() { w.notify(&w.objectsChanged) }

// notify wakes only a pod that can be waiting for something: a node may hold thousands that are not admitted.
func (w *Worker) notify(happened *atomic.Bool) {
	if desired.Admitted(w.View().Pod) {
		happened.Store(true)
		w.wake()
	}
}

func (w *Worker) wake() {
	select {
	case w.woken <- struct{}{}:
	default:
	}
}

// Run returns when the pod is gone or ctx ends. Containers are left as they are.
func (w *Worker) Run(ctx context.Context) {
	defer w.finish()
	defer close(w.ended)
	timer := time.NewTimer(lifecycle.Forever)
	defer timer.Stop()
	for ctx.Err() == nil {
		timer.Reset(w.turn(ctx))
		if w.state.Gone() {
			return
		}
		select {
		case <-ctx.Done():
		case <-w.woken:
		case s := <-w.submissions:
			w.answer(s)
		case <-timer.C:
			w.apply(lifecycle.Woke{})
		case result := <-w.ops.results:
			w.apply(w.ops.accept(result))
		}
	}
}

// turn starts what should be under way, and returns how long that holds.
func (w *Worker) turn(ctx context.Context) time.Duration {
	w.applyRequest(w.Request())
	w.followHostIP()
	if w.imagesArrived.Swap(false) {
		w.apply(lifecycle.ImagesArrived{})
	}
	if w.objectsChanged.Swap(false) {
		w.apply(lifecycle.ObjectsChanged{})
	}
	plan := w.state.Plan(w.cfg.Now())
	newOps := w.ops.keep(plan.Ops)
	w.followAccount(newOps)
	before := w.state.Milestones()
	if len(newOps) > 0 {
		w.apply(lifecycle.Began{Ops: newOps})
	}
	// Unrecorded, work that should run once could run again after a power cut.
	once := -1
	if w.state.Milestones() > before {
		once = slices.IndexFunc(newOps, func(op lifecycle.Op) bool {
			return op.Kind == lifecycle.Start && !alwaysRestarts(&w.base.Spec, op.Container)
		})
	}
	w.record.Provisional = once >= 0
	err := w.save() // the intent is on disk before its effect
	w.record.Provisional = false
	if err != nil && once >= 0 {
		w.apply(lifecycle.Failed{Op: newOps[once], Reason: "CreateContainerError", Message: "cannot record the start: " + err.Error()})
		newOps, plan.Wait = slices.Delete(newOps, once, once+1), 0
		err = w.save()
	}
	pod := w.publish()
	for _, op := range newOps {
		w.ops.start(ctx, Job{Op: op, Pod: pod, Wanted: w.base})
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
	return spec.RestartPolicy == v1.RestartPolicyAlways && podspec.Ephemeral(spec, container) == nil
}

func (w *Worker) applyRequest(request Request) {
	if request.Written != w.record.Written || request.Source != w.record.Source {
		w.record.Written, w.record.Source, w.record.State = request.Written, request.Source, nil
		w.base = basePod(w.record, w.cfg.NodeName)
		if w.record.FromAPIServer && desired.Finished(request.Written) {
			w.apply(lifecycle.Rejected{Reason: "FinishedInCluster", Message: "The API server has the pod as " + string(request.Written.Status.Phase)})
		}
		if w.update(); w.record.FromAPIServer { // there may be no other copy to be had after a reboot
			w.synced = -1
		}
	}
	if request.Config != w.record.Config {
		w.record.Config, w.synced = request.Config, -1
	}
	_, deleted := w.state.DeletedAt()
	grace := request.Written.DeletionGracePeriodSeconds
	if request.Forced {
		grace = new(min(request.ForcedGrace, *cmp.Or(grace, w.base.Spec.TerminationGracePeriodSeconds, new(int64))))
	}
	if w.record.FromAPIServer && grace != nil && (!deleted || *grace < w.state.DeletionGrace()) {
		w.apply(lifecycle.Removed{Why: "it was deleted", GraceSeconds: grace})
	} else if request.Remove != "" && !deleted {
		w.apply(lifecycle.Removed{Why: request.Remove})
	}
	why := cmp.Or(request.Drain, request.Stop)
	if w.drained = why != ""; w.drained && !w.state.Idle() {
		var fact lifecycle.Fact
		if w.cfg.DrainFact != nil {
			fact = w.cfg.DrainFact(w.base, why)
		}
		w.apply(cmp.Or[lifecycle.Fact](fact, lifecycle.Drained{Why: why}))
	}
}

func (w *Worker) apply(fact lifecycle.Fact) {
	if fact == nil {
		return
	}
	for _, event := range w.state.Apply(w.cfg.Now(), fact) {
		w.cfg.Record(w.base, event)
	}
	if moments := w.state.Moments(); len(moments) > 0 && w.cfg.Timeline != nil {
		w.cfg.Timeline(w.base, moments)
	}
}

// save stores the state if it has changed, or could not be stored before.
func (w *Worker) save() error {
	milestones := w.state.Milestones()
	if milestones > w.synced && !w.admitted {
		// Until then a power cut loses nothing, and the syncs of many waiting pods would delay the others'.
		if w.admitted = w.state.Status().StartTime != nil; !w.admitted {
			w.synced, w.record.State = milestones, nil
		}
	}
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

// finish keeps the results of operations that were too far on to be cancelled,
// so that the next agent need not repeat them.
func (w *Worker) finish() {
	w.ops.finish(exitTimeout, w.apply)
	_ = w.save() // logged
}

// Package devices gives pods the devices that their limits ask for. Device plugins
// offer them and, on a machine with no cluster, so do CDI specs. A device belongs to
// one pod until that has finished or gone, and is saved before a container gets it.
//
// Only [Allocator.Admit], [Allocator.Prepare] and [Allocator.Register] wait for a
// plugin, and never for another resource's. Until a pod or the machine shows a sign of
// devices, there is no socket, watch or file. Read inventory.go first, which decides.
package devices

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"

	"podherd/agent/internal/desired"
	"podherd/lifecycle"
	"podherd/runtime"
)

// Config connects the devices to the rest of the agent. Its functions must not block.
type Config struct {
	StateDir string
	// KubeletDir is where plugins look for the kubelet.
	KubeletDir string
	// SpecDirs hold the CDI specs that offer devices without a plugin.
	SpecDirs []string
	// Joined says that the agent is the machine's kubelet. It then always serves, and the caller watches the plugins' registry.
	Joined bool
	// Pods lists all pods, for the pod-resources socket.
	Pods func() []*v1.Pod
	// Unadopted reports whether the machine may have a pod that no worker looks after. Whoever changes that calls [Allocator.Recheck].
	Unadopted func(types.UID) bool
	// Changed is called when an amount, or the answer of a rule, may have changed.
	Changed      func()
	SetCondition func(v1.NodeCondition)
	RecordNode   func(eventType, reason, message string)
	RecordPod    func(*v1.Pod, lifecycle.Event)
	Logger       *slog.Logger
}

// Allocator is safe for concurrent use.
type Allocator struct {
	cfg Config
	// life ends with Run.
	life  context.Context
	end   context.CancelFunc
	parts sync.WaitGroup
	// The sockets and the watch of the specs begin when they are first wanted.
	sockets, specs onDemand
	unsaved        chan struct{}
	file           stateFile

	mu sync.Mutex
	inventory
	// changed is closed and replaced at each change.
	changed chan struct{}
	// reported has the last message about each device that is in trouble.
	reported map[deviceKey]string
	// restoring is true until the saved pods have been observed.
	restoring bool
	// mountsAll says that a pod has mounted the whole of a folder that a kubelet has used.
	mountsAll bool
}

// onDemand is a part that may never be needed.
type onDemand struct {
	wanted, begun  chan struct{}
	want, hasBegun func()
}

func newOnDemand() onDemand {
	d := onDemand{wanted: make(chan struct{}), begun: make(chan struct{})}
	d.want, d.hasBegun = sync.OnceFunc(func() { close(d.wanted) }), sync.OnceFunc(func() { close(d.begun) })
	return d
}

// await wants the part, and waits for its first result.
func (d onDemand) await(ctx context.Context) {
	d.want()
	select {
	case <-d.begun:
	case <-ctx.Done():
	}
}

// Open reads the saved allocations. Let it observe the saved pods, and then call [Allocator.Restored].
func Open(cfg Config) (*Allocator, error) {
	a := &Allocator{
		cfg: cfg, sockets: newOnDemand(), specs: newOnDemand(), unsaved: make(chan struct{}, 1),
		inventory: newInventory(), changed: make(chan struct{}), restoring: true,
	}
	a.life, a.end = context.WithCancel(context.Background())
	a.specsRead = len(cfg.SpecDirs) == 0
	return a, a.load()
}

// Restored says that any pod from now on is a new one.
func (a *Allocator) Restored() { a.change(func() { a.restoring = false }) }

// Run returns when ctx has ended. It leaves every allocation as it is.
func (a *Allocator) Run(ctx context.Context) {
	defer a.parts.Wait()
	defer a.end()
	a.change(func() {
		for name, o := range a.plugins {
			if o.state == awaited {
				a.expireLater(name)
				a.sockets.want()
			}
		}
	})
	a.lookAround()
	var retry <-chan time.Time
	for sockets, specs := a.sockets.wanted, a.specs.wanted; ; {
		select {
		case <-ctx.Done():
			return
		case <-sockets:
			sockets = nil
			a.parts.Go(func() { a.keepServing(a.life) })
		case <-specs:
			specs = nil
			a.parts.Go(func() { a.followSpecs(a.life) })
		case <-retry:
			a.saveLater()
		case <-a.unsaved:
			if retry = nil; a.save() != nil { // a pod that needs it saved reports the error
				retry = time.After(retryPeriod)
			}
		}
	}
}

// lookAround starts the parts that the machine has a use for, and reports whether it has a folder of specs.
func (a *Allocator) lookAround() (hasSpecs bool) {
	if a.cfg.Joined || exists(a.path(pluginsDir)) && !a.usedByKubelet() {
		a.sockets.want()
	}
	for _, dir := range a.cfg.SpecDirs {
		if exists(dir) {
			a.specs.want()
			return true
		}
	}
	return false
}

// change runs do under the lock, and tells all who depend on it.
func (a *Allocator) change(do func()) {
	a.mu.Lock()
	do()
	a.report()
	close(a.changed)
	a.changed = make(chan struct{})
	a.mu.Unlock()
	a.saveLater()
	a.cfg.Changed()
}

// Recheck frees the devices of the pods that went while the agent was down.
func (a *Allocator) Recheck() {
	a.mu.Lock()
	var gone []types.UID
	for uid, h := range a.holders {
		if h.pod == nil && !a.cfg.Unadopted(uid) {
			gone = append(gone, uid)
		}
	}
	a.mu.Unlock()
	for _, uid := range gone {
		a.release(uid)
	}
}

func (a *Allocator) release(uid types.UID) {
	a.mu.Lock()
	holds := a.holders[uid] != nil
	a.mu.Unlock()
	if holds {
		a.change(func() { delete(a.holders, uid) })
	}
}

// Observe takes a pod's latest status. It must hear of a pod's end before admission does.
func (a *Allocator) Observe(observed desired.Observed) {
	pod := observed.Pod
	over := observed.Gone || observed.Idle && (pod.DeletionTimestamp != nil || desired.Finished(pod))
	if !over {
		a.wantSocketsFor(pod)
	}
	needs := needsOf(pod)
	if len(needs) == 0 {
		return
	} else if over {
		a.release(pod.UID)
		return
	} else if len(a.cfg.SpecDirs) > 0 {
		a.specs.want()
	}
	a.mu.Lock()
	h := a.holderOf(pod)
	stopped := observed.Idle && !h.idle && (h.lost || len(h.grants) > 0)
	h.idle = observed.Idle
	// A cluster's pod may have begun before any plugin offered its resource.
	h.lost = !h.idle && (h.lost || a.restoring && len(h.grants) == 0 && (observed.Origin == desired.Files || a.forgot))
	if a.mountsAll {
		a.sockets.want()
	}
	a.mu.Unlock()
	if stopped {
		a.change(func() {})
	}
}

// Forget frees what a pod was given as it went.
func (a *Allocator) Forget(pod *v1.Pod) { a.release(pod.UID) }

// Describe adds the devices to a Node. Capacity counts all, and allocatable the healthy ones.
func (a *Allocator) Describe(ctx context.Context, status *v1.NodeStatus) {
	if a.lookAround() {
		soon, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		a.specs.await(soon)
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	for name, o := range a.offers() {
		status.Capacity[name], status.Allocatable[name] = quantity(len(o.devices)), quantity(len(o.healthy()))
	}
}

// Amounts returns what pods' requests may add up to. An unhealthy device counts while a pod has it, or it would keep a healthy one from use.
func (a *Allocator) Amounts() v1.ResourceList {
	a.mu.Lock()
	defer a.mu.Unlock()
	amounts := v1.ResourceList{}
	for name := range a.offers() {
		amounts[name] = quantity(len(a.free(name, "")) + a.countHeld(name))
	}
	return amounts
}

func quantity(n int) resource.Quantity { return *resource.NewQuantity(int64(n), resource.DecimalSI) }

// Rule holds a pod that asks for a resource of which nothing can be had at present. How much is left is for admission to count.
func (a *Allocator) Rule(pod *v1.Pod) lifecycle.Held {
	needs := needsOf(pod)
	if len(needs) == 0 {
		return lifecycle.Held{}
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, n := range needs {
		if held := a.unavailable(pod, n.resource); held.Message != "" {
			return held
		}
	}
	return lifecycle.Held{}
}

// Edits returns what gives a container its devices. It fails rather than let one start without them.
func (a *Allocator) Edits(pod *v1.Pod, container string) (edits []runtime.DeviceEdits, err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, n := range a.needs(pod) {
		if n.container != container {
			continue
		}
		g := a.holders[pod.UID].grantFor(n)
		if g == nil {
			return nil, fmt.Errorf("it has not been given its %s", n.resource)
		}
		edits = append(edits, g.Edits)
	}
	return edits, nil
}

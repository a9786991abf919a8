// Package admission decides when a pod may start, which is what scheduling
// means on one node. A pod passes an ordered list of rules, and must then fit
// beside the admitted pods. It keeps its place until it has finished or gone,
// also through a drain or a reboot. A pod of a [Cluster] is rejected instead of waiting.
//
// One goroutine, [Gate.Run], does the judging, and only [Gate.Admit] waits for
// it: however many pods are waiting, those that run are not held up. Read
// queue.go first, which decides.
package admission

import (
	"context"
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"

	"podherd/agent/internal/desired"
	"podherd/lifecycle"
)

const (
	// listenerPeriod is how often the node's own programs are looked at while a pod waits for a port.
	listenerPeriod = 2 * time.Second
	// messagesPerSecond bounds the waiting pods that are sent a new message for the same reason. Any
	// pod that comes or goes changes the figures in all their messages, and each then saves an event and a status.
	messagesPerSecond = 100
)

// Rule returns why a pod must wait, or the zero value. It must not block.
// Whoever changes its answer calls [Gate.Recheck].
type Rule func(*v1.Pod) lifecycle.Held

// Config describes the node.
type Config struct {
	Node *v1.Node
	// Rules are asked in order, and the first that objects gives the reason.
	Rules []Rule
	// WithClasses is [Classes.Apply].
	WithClasses func(*v1.Pod) *v1.Pod
	// Listeners returns the ports that the node's own programs listen on.
	Listeners func() []v1.ContainerPort
	// KeepsAddress reports whether one of them works beside a host port on all addresses.
	KeepsAddress func(v1.ContainerPort) bool
	// Devices, if set, returns how many devices of each resource pods may request in all. Whoever changes that calls [Gate.Recheck].
	Devices func() v1.ResourceList
	// Cluster takes the place of all the above but Devices for the pods of a cluster.
	Cluster Cluster
}

// Gate is safe for concurrent use.
type Gate struct {
	woken chan struct{}

	mu    sync.Mutex
	inbox inbox
}

// inbox is what happened since Run last looked.
type inbox struct {
	observed []desired.Observed
	arrived  []*waiter
	recheck  bool
	bound    *desired.Set // the latest
}

// New returns a gate that takes calls at once, and answers them when it runs.
func New() *Gate { return &Gate{woken: make(chan struct{}, 1)} }

func (g *Gate) post(change func(*inbox)) {
	g.mu.Lock()
	change(&g.inbox)
	g.mu.Unlock()
	select {
	case g.woken <- struct{}{}:
	default:
	}
}

func (g *Gate) take() (taken inbox) {
	g.mu.Lock()
	defer g.mu.Unlock()
	taken, g.inbox = g.inbox, inbox{}
	return taken
}

// Recheck says that a rule or a class may have changed.
func (g *Gate) Recheck() { g.post(func(in *inbox) { in.recheck = true }) }

// Observe takes a pod's latest status.
func (g *Gate) Observe(pod desired.Observed) {
	g.post(func(in *inbox) { in.observed = append(in.observed, pod) })
}

// Bound takes the cluster's pods before their workers hear of them. A pod may ask
// for the place of one that was deleted by force sooner than that one's worker reports it.
func (g *Gate) Bound(set desired.Set) { g.post(func(in *inbox) { in.bound = &set }) }

// Forget does nothing: a pod gives up its place with its last status.
func (g *Gate) Forget(*v1.Pod) {}

// Admit returns when pod may start, or ctx ends. It tells held of each new reason to wait.
// The error is a [lifecycle.Rejected] for a pod that may never start.
func (g *Gate) Admit(ctx context.Context, pod *v1.Pod, held func(lifecycle.Held)) error {
	return g.await(waiter{ctx: ctx, pod: pod}, held)
}

func (g *Gate) await(request waiter, held func(lifecycle.Held)) error {
	ctx, w := request.ctx, new(request)
	w.answer, w.rejected = make(chan lifecycle.Held, 1), make(chan rejection, 1)
	g.post(func(in *inbox) { in.arrived = append(in.arrived, w) })
	for {
		select {
		case answer := <-w.answer:
			if answer == admit {
				return nil
			}
			held(answer)
		case r := <-w.rejected:
			if r.readNode != nil {
				if node, err := r.readNode(ctx); err == nil {
					request.node = node
					return g.await(request, held)
				}
			}
			return lifecycle.Rejected{Reason: r.Reason, Message: "Pod was rejected: " + r.Message}
		case <-ctx.Done():
			g.post(func(*inbox) {}) // drops the waiter
			return context.Cause(ctx)
		}
	}
}

// Run judges the waiting pods until ctx ends.
func (g *Gate) Run(ctx context.Context, cfg Config) {
	q, messages := newQueue(cfg), messagesPerSecond
	var nextSecond, nextPortCheck <-chan time.Time
	for {
		checkPorts := false
		select {
		case <-ctx.Done():
			return
		case <-g.woken:
		case <-nextSecond:
			nextSecond, messages = nil, messagesPerSecond
		case <-nextPortCheck:
			nextPortCheck, checkPorts = nil, true
		}
		in := g.take()
		q.update(in)
		if checkPorts || slices.ContainsFunc(in.arrived, (*waiter).needsPorts) {
			q.setListeners(cfg.Listeners())
		}
		q.decide()
		if messages -= q.updateMessages(messages); messages < messagesPerSecond && nextSecond == nil {
			nextSecond = time.After(time.Second)
		}
		if nextPortCheck == nil && slices.ContainsFunc(q.waiting, (*waiter).needsPorts) {
			nextPortCheck = time.After(listenerPeriod)
		}
	}
}

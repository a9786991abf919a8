// Package admission decides when a pod may start, which is what scheduling
// means on one node. A pod that was admitted keeps its place until it has
// ended or gone, also through a drain or a reboot. Only [Gate.Admit] blocks.
// Read [Gate] first, then fit.go.
package admission

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"podherd/lifecycle"
	"podherd/lifecycle/podspec"
)

// listenerPeriod is how often a pod that waits for a port looks at the node's own programs again.
const listenerPeriod = 2 * time.Second

// Hold is why a pod must wait.
type Hold struct{ Reason, Message string }

// Rule returns why pod must wait, or the zero Hold. It must not block, or call the gate.
type Rule func(pod *v1.Pod) Hold

// Config describes the node.
type Config struct {
	Node *v1.Node
	// UnsafeSysctls are allowed beside the safe ones. A final "*" matches any ending.
	UnsafeSysctls []string
	// Priority says who goes first when there is room again.
	Priority func(*v1.Pod) int32
	// Classed adds to a pod what its RuntimeClass asks for.
	Classed func(*v1.Pod) *v1.Pod
	// Listeners returns the ports that the node's own programs listen on.
	Listeners func() []v1.ContainerPort
}

// Gate keeps a pod waiting while it does not fit, or any of the named rules objects. It is safe for concurrent use.
type Gate struct {
	cfg Config

	mu      sync.Mutex
	rules   map[string]Rule
	tenants map[types.UID]tenant
	waiters []*waiter
}

type waiter struct {
	ctx      context.Context
	pod      *v1.Pod
	listened []v1.ContainerPort
	verdict  chan Hold // holds the latest; the zero Hold admits
}

// New returns an open gate.
func New(cfg Config) *Gate {
	return &Gate{cfg: cfg, rules: map[string]Rule{}, tenants: map[types.UID]tenant{}}
}

// Classed returns a pod as the gate counts it.
func (g *Gate) Classed(pod *v1.Pod) *v1.Pod { return g.cfg.Classed(pod) }

func (g *Gate) update(change func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	change()
	slices.SortStableFunc(g.waiters, func(a, b *waiter) int {
		return cmp.Or(cmp.Compare(g.cfg.Priority(b.pod), g.cfg.Priority(a.pod)), a.pod.CreationTimestamp.Compare(b.pod.CreationTimestamp.Time))
	})
	// One pod's admission can satisfy the affinity of another.
	for before := -1; before != len(g.waiters); {
		before = len(g.waiters)
		g.waiters = slices.DeleteFunc(g.waiters, g.decide)
	}
}

// Set puts a rule in force under a name, and judges the waiting pods again. A nil rule lifts it.
func (g *Gate) Set(name string, rule Rule) {
	g.update(func() {
		if g.rules[name] = rule; rule == nil {
			delete(g.rules, name)
		}
		for uid, t := range g.tenants {
			if t.pod.Spec.RuntimeClassName != nil { // a restored pod is placed before its class is read
				g.tenants[uid] = newTenant(g.Classed(t.pod))
			}
		}
	})
}

// Observe tells the gate of a pod's latest state. An idle pod has nothing on the machine but its data.
func (g *Gate) Observe(pod *v1.Pod, idle bool) {
	over := idle && (pod.DeletionTimestamp != nil || pod.Status.Phase == v1.PodSucceeded || pod.Status.Phase == v1.PodFailed)
	g.mu.Lock()
	old, placed := g.tenants[pod.UID]
	g.mu.Unlock()
	switch {
	case over && placed:
		g.update(func() { delete(g.tenants, pod.UID) })
	case !over && pod.Status.StartTime != nil && (!placed || !maps.Equal(old.pod.Labels, pod.Labels)):
		g.update(func() { g.tenants[pod.UID] = newTenant(g.Classed(pod)) })
	}
}

// Admit returns when pod may start, or ctx ends. It tells held of each new reason to wait.
func (g *Gate) Admit(ctx context.Context, pod *v1.Pod, held func(Hold)) error {
	w := &waiter{ctx: ctx, pod: pod, verdict: make(chan Hold, 1)}
	var again <-chan time.Time
	if len(podspec.HostPorts(&pod.Spec)) > 0 {
		ticker := time.NewTicker(listenerPeriod)
		defer ticker.Stop()
		w.listened, again = g.cfg.Listeners(), ticker.C
	}
	g.update(func() { g.waiters = append(g.waiters, w) })
	for last := (Hold{}); ; {
		select {
		case hold := <-w.verdict:
			if hold == (Hold{}) {
				return nil
			} else if hold != last {
				last = hold
				held(hold)
			}
		case <-again:
			listened := g.cfg.Listeners()
			g.update(func() { w.listened = listened })
		case <-ctx.Done():
			g.update(func() {}) // drops the waiter
			return context.Cause(ctx)
		}
	}
}

// decide gives a waiter its verdict, and reports whether it has left the queue.
func (g *Gate) decide(w *waiter) bool {
	if w.ctx.Err() != nil {
		return true
	}
	hold := g.judge(w)
	select {
	case <-w.verdict:
	default:
	}
	w.verdict <- hold
	if hold == (Hold{}) {
		g.tenants[w.pod.UID] = newTenant(g.Classed(w.pod))
	}
	return hold == Hold{}
}

func (g *Gate) judge(w *waiter) Hold {
	for _, name := range slices.Sorted(maps.Keys(g.rules)) {
		if hold := g.rules[name](w.pod); hold != (Hold{}) {
			return hold
		}
	}
	if hold := forbiddenSysctl(&w.pod.Spec, g.cfg.UnsafeSysctls); hold != (Hold{}) {
		return hold
	}
	if gates := w.pod.Spec.SchedulingGates; len(gates) > 0 {
		return Hold{v1.PodReasonSchedulingGated, fmt.Sprintf("it has the scheduling gate %s, which only an edit of its manifest lifts", gates[0].Name)}
	}
	pod := g.Classed(w.pod)
	why := NodeMisfit(pod, g.cfg.Node)
	if _, placed := g.tenants[w.pod.UID]; why == "" && !placed {
		why = crowding(newTenant(pod), g.cfg.Node, slices.Collect(maps.Values(g.tenants)))
	}
	if why = cmp.Or(why, listenerClash(w.pod, w.listened)); why != "" {
		return Hold{lifecycle.ReasonUnschedulable, why}
	}
	return Hold{}
}

// Package admission decides when a pod may start, which is what scheduling
// means on one node. Only [Gate.Admit] blocks. Read [Gate] first.
package admission

import (
	"context"
	"sync"

	v1 "k8s.io/api/core/v1"
)

// Hold is why a pod must wait.
type Hold struct{ Reason, Message string }

// Rule returns why pod must wait, or the zero Hold. It must not block.
type Rule func(pod *v1.Pod) Hold

// Gate keeps pods waiting while any of its named rules objects. It is safe for concurrent use.
type Gate struct {
	mu      sync.Mutex
	rules   map[string]Rule
	changed chan struct{} // closed and replaced at each change
}

// New returns an open gate.
func New() *Gate { return &Gate{rules: map[string]Rule{}, changed: make(chan struct{})} }

// Set puts a rule in force under a name. A nil rule lifts it.
func (g *Gate) Set(name string, rule Rule) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.rules[name] = rule; rule == nil {
		delete(g.rules, name)
	}
	close(g.changed)
	g.changed = make(chan struct{})
}

// Admit returns when pod may start, or ctx ends. It tells held of each new reason to wait.
func (g *Gate) Admit(ctx context.Context, pod *v1.Pod, held func(Hold)) error {
	var last Hold
	for ctx.Err() == nil {
		hold, changed := g.judge(pod)
		if hold == (Hold{}) {
			return nil
		}
		if hold != last {
			held(hold)
		}
		last = hold
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
	return context.Cause(ctx)
}

func (g *Gate) judge(pod *v1.Pod) (first Hold, changed <-chan struct{}) {
	g.mu.Lock()
	defer g.mu.Unlock()
	var firstName string
	for name, rule := range g.rules {
		if hold := rule(pod); hold != (Hold{}) && (firstName == "" || name < firstName) {
			first, firstName = hold, name
		}
	}
	return first, g.changed
}

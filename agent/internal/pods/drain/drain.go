// Package drain stops every pod and keeps new ones from starting, until an
// uncordon or a reboot. The supervisor does the stopping; this package keeps
// that, the admission rule and the saved mark in step. Read [Drainer] first.
package drain

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	v1 "k8s.io/api/core/v1"

	"podherd/lifecycle"
)

const byUser = "the node is drained"

// Config connects a drain to the rest of the agent.
type Config struct {
	Store interface {
		Drained() bool
		SetDrained(bool) error
	}
	Supervisor interface {
		Drain(why string) <-chan error
		Uncordon()
	}
	// Unmanaged names the pods that the supervisor cannot stop, or returns nil.
	Unmanaged func() error
	// RuleChanged is called when [Drainer.Rule] may have another answer.
	RuleChanged func()
}

// Drainer is safe for concurrent use.
type Drainer struct {
	cfg Config
	why atomic.Pointer[string] // nil unless drained

	commands sync.Mutex // one drain or uncordon begins at a time; no pod waits for it
	exiting  bool
}

// New returns a drainer whose rule already holds if the last agent was drained.
func New(cfg Config) *Drainer {
	d := &Drainer{cfg: cfg}
	if cfg.Store.Drained() {
		d.why.Store(new(byUser))
	}
	return d
}

// Resume goes on with the last agent's drain. The supervisor must be running.
func (d *Drainer) Resume() {
	if why := d.why.Load(); why != nil {
		d.cfg.Supervisor.Drain(*why)
	}
}

// Rule holds every pod during a drain.
func (d *Drainer) Rule(*v1.Pod) lifecycle.Held {
	if why := d.why.Load(); why != nil {
		return lifecycle.Held{Reason: "Drained", Message: *why + `; "podherd uncordon" or a reboot starts the pod again`}
	}
	return lifecycle.Held{}
}

// Drain returns when all pods have stopped. Its error names those that would not.
func (d *Drainer) Drain() error {
	d.commands.Lock()
	if err := d.cfg.Store.SetDrained(true); err != nil {
		d.commands.Unlock()
		return fmt.Errorf("record the drain: %w", err)
	}
	return d.unlockAndDrain(byUser)
}

// DrainForExit is a Drain that cannot be called off, and that the next agent does not inherit.
func (d *Drainer) DrainForExit(why string) error {
	d.commands.Lock()
	d.exiting = true
	return d.unlockAndDrain(why)
}

func (d *Drainer) unlockAndDrain(why string) error {
	d.why.Store(&why)
	d.cfg.RuleChanged()
	result := d.cfg.Supervisor.Drain(why)
	d.commands.Unlock()
	return errors.Join(<-result, d.cfg.Unmanaged())
}

// Uncordon ends a drain.
func (d *Drainer) Uncordon() error {
	d.commands.Lock()
	defer d.commands.Unlock()
	if d.exiting {
		return errors.New("the agent is stopping its pods in order to exit")
	}
	if err := d.cfg.Store.SetDrained(false); err != nil {
		return fmt.Errorf("record the end of the drain: %w", err)
	}
	d.cfg.Supervisor.Uncordon()
	d.why.Store(nil)
	d.cfg.RuleChanged()
	return nil
}

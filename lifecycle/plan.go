package lifecycle

import (
	"math"
	"time"
)

// Plan is what should be happening to a pod.
type Plan struct {
	// Ops lists every operation that should be under way.
	Ops []Op
	// Wait is how long the plan is valid if no fact arrives. Apply [Woke] after it.
	Wait time.Duration
}

// Forever is the [Plan.Wait] of a pod that has no timer.
const Forever time.Duration = math.MaxInt64

// releaseDelay keeps the clean-up of one run out of the way of the next
// start, and keeps the pod's shim alive between the two.
const releaseDelay = time.Second

// Plan returns what should be happening now. It changes nothing.
func (p *Pod) Plan(now Instant) Plan {
	b := &planner{now: now.Mono, Plan: Plan{Wait: Forever}}
	switch p.s.Stage {
	case waiting:
		if b.due(p.admitNotBefore()) {
			b.do(Op{Kind: Admit, Run: p.s.Attempt}) // a drain changes Run, which cancels an admission in flight
		}
	case preparing, running:
		if p.awaitsAllocation() {
			b.do(Op{Kind: Allocate, Edit: p.s.Resize.Requests})
		}
	case withdrawing:
		b.do(Op{Kind: Withdraw})
	}
	if op, ok := p.nextExclusive(b); ok {
		b.do(op)
	}
	for _, c := range p.s.Containers {
		if c.running() {
			p.planRun(b, c)
		} else if p.shouldStart(c, b.now) && !c.Pulled && !p.starting(c) && b.due(p.startNotBefore(c)) {
			b.do(c.pull())
		}
	}
	p.eachTimer(func(at mono, _ func(Instant)) { b.wake(at) })
	return b.Plan
}

func (p *Pod) nextExclusive(b *planner) (Op, bool) {
	if p.s.InFlight != nil {
		return *p.s.InFlight, true
	}
	if op, due := p.resizeOp(b); due {
		return op, true
	}
	for _, c := range p.s.Containers {
		if c.Pulled && p.shouldStart(c, b.now) && !p.awaitsResize(c) {
			return Op{Kind: Start, Container: c.Name, Run: c.nextRun()}, true
		}
	}
	if p.s.Stage == cleaningUp && p.evicted() && p.s.Eviction.ScratchLeft {
		return Op{Kind: RemoveScratch}, true // first, since the rest needs room on the disk
	}
	if !b.due(p.s.Backoff.end()) {
		return Op{}, false
	}
	if len(p.s.DeadContainers) > 0 {
		oldest := p.s.DeadContainers[0]
		return Op{Kind: Release, Container: oldest.Container, Run: oldest.Run},
			p.s.Stage != running && p.s.Stop == nil || b.due(oldest.Since+releaseDelay)
	}
	switch p.s.Stage {
	case preparing:
		return Op{Kind: CreateSandbox}, b.due(p.s.SandboxBackoff.end())
	case cleaningUp:
		return Op{Kind: RemoveSandbox}, true
	case removing:
		return Op{Kind: RemovePod}, true
	default:
		return Op{}, false
	}
}

func (p *Pod) planRun(b *planner, c *container) {
	op, stops := p.nextStopStep(b, c)
	if stops {
		b.do(op)
	}
	// While a signal is on its way the exit can wait, so the two are recorded in their true order.
	if op.Kind != Signal && op.Kind != Kill && b.due(c.Run.AwaitBackoff.end()) {
		b.do(c.op(Await))
	}
	if c.inPostStart() && c.Run.PostStart.Until == nil {
		b.do(c.op(PostStart))
	}
	for _, kind := range []OpKind{StartupProbe, LivenessProbe, ReadinessProbe} {
		if state, _ := c.probe(kind); state != nil && p.shouldProbe(c, kind) && b.due(state.Due) {
			b.do(c.op(kind))
		}
	}
}

type planner struct {
	Plan
	now mono
}

func (b *planner) do(op Op) { b.Ops = append(b.Ops, op) }

func (b *planner) wake(at mono) { b.Wait = min(b.Wait, max(0, at-b.now)) }

// due reports whether at has come, and asks to be woken then if not.
func (b *planner) due(at mono) bool {
	if at > b.now {
		b.wake(at)
	}
	return at <= b.now
}

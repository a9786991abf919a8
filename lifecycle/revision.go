package lifecycle

import "slices"

// Revision rises with each fact that may have changed more than the time of a
// passing probe's next run. While it stays the same, so does the status, and the state need not be saved.
func (p *Pod) Revision() int { return p.revision }

// changesOnlyProbeTimes reports whether fact, and the time, will change nothing but when a probe is due.
func (p *Pod) changesOnlyProbeTimes(now mono, fact Fact) bool {
	idle := p.s.Stage == running
	p.eachTimer(func(at mono, _ func(Instant)) { idle = idle && at > now })
	switch f := fact.(type) {
	case Woke:
		return idle
	case ObjectsChanged:
		return idle && p.s.Backoff == nil && !p.anyContainer(func(c *container) bool { return c.Backoff != nil })
	case Began:
		return idle && !slices.ContainsFunc(f.Ops, func(op Op) bool { return !p.keepsPassing(op) })
	case Probed:
		return idle && p.keepsPassing(f.Op) && (f.Outcome == ProbePassed || f.Outcome == ProbeWarned)
	default:
		return false
	}
}

// keepsPassing reports whether op is a probe whose last result was a pass that changed nothing more.
func (p *Pod) keepsPassing(op Op) bool {
	c := p.containerOf(op)
	if c == nil {
		return false
	}
	state, _ := c.probe(op.Kind)
	return state != nil && state.Passing && state.HasPassed && state.Consecutive == 0
}

// resumeProbes keeps each passing probe on its schedule. Its saved time may be
// many periods old, and a new driver would otherwise run all of them at once.
func (p *Pod) resumeProbes(now mono) {
	for _, c := range p.s.Containers {
		for _, kind := range []OpKind{LivenessProbe, ReadinessProbe} {
			if !c.running() || !p.keepsPassing(c.op(kind)) {
				continue
			}
			if state, probe := c.probe(kind); state.Due < now {
				period := seconds(probe.PeriodSeconds)
				state.Due += (now - state.Due + period - 1).Truncate(period)
			}
		}
	}
}

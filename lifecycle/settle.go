package lifecycle

import v1 "k8s.io/api/core/v1"

// settle makes the changes that follow from the state and the time alone.
func (p *Pod) settle(now Instant) {
	p.fireTimers(now)
	if p.s.Stage == stopping {
		p.stopRuns(now)
		if !p.some(p.active) {
			p.containersStopped(now)
		}
	}
	p.fireTimers(now) // a sleep hook of zero seconds
	if !p.s.Initialized && p.initDone() {
		p.s.Initialized = true
	}
	p.stampConditions(now)
}

func (p *Pod) fireTimers(now Instant) {
	p.eachTimer(func(at mono, fire func(Instant)) {
		if at <= now.Mono {
			fire(now)
		}
	})
}

// eachTimer lists the changes of state that wait only for their time. Firing
// a timer takes it off the list.
func (p *Pod) eachTimer(visit func(at mono, fire func(Instant))) {
	if p.s.Expiry != nil {
		visit(*p.s.Expiry, p.expire)
	}
	if p.s.Stage == withdrawing {
		visit(max(p.s.Stop.Deadline, p.s.Stop.Since+leastWithdrawal), func(Instant) { p.s.Stage = stopping })
	}
	for _, c := range p.s.Containers {
		for _, s := range []*setback{c.Setback, p.s.Pulls[pullKey(c)]} {
			if s != nil && s.Then != nil && s.Container == c.Name {
				visit(s.At+min(noticePeriod, s.Delay/2), func(now Instant) { p.announce(now, s) })
			}
		}
		if !c.running() {
			continue
		}
		if c.inPostStart() && c.Run.PostStart.Until != nil {
			visit(*c.Run.PostStart.Until, func(Instant) { c.Run.PostStart = nil })
		}
		switch stop := c.Run.Stop; {
		case stop == nil && p.s.Stage == stopping:
			visit(p.s.Stop.Deadline, func(now Instant) { p.stopRun(now, c, byPod, p.s.Stop.Deadline) })
		case stop == nil || stop.PreStop == nil:
		case stop.PreStop.Until != nil:
			visit(min(*stop.PreStop.Until, stop.Deadline), func(Instant) { stop.PreStop = nil })
		default:
			visit(stop.Deadline, func(now Instant) {
				p.hookFailed(now, c, PreStop, "still running at the end of the grace period")
			})
		}
	}
}

func (p *Pod) expire(now Instant) {
	const reason, message = "DeadlineExceeded", "Pod was active on the node longer than the specified deadline"
	p.normal(now.Wall, "", reason, message)
	p.end(now, outcome{Phase: v1.PodFailed, cause: cause{reason, message}}, "its activeDeadlineSeconds ran out")
}

// end decides that the pod will not run again, and stops what is left of it.
func (p *Pod) end(now Instant, o outcome, why string) {
	p.s.Expiry = nil
	if p.s.Outcome != nil {
		return
	}
	p.s.Outcome = &o
	p.s.Milestones++
	p.stopPod(now, orderly, p.grace(), why)
}

func (p *Pod) containersStopped(now Instant) {
	if p.s.Stop.Kind == restartAll {
		p.nextRound(running)
		return
	}
	if _, deleted := p.DeletedAt(); deleted {
		p.end(now, outcome{Phase: p.phaseByExitCodes()}, "")
	} else if p.runsOnlyOnce() {
		p.end(now, outcome{Phase: v1.PodFailed, cause: interrupted}, "")
	}
	p.s.Stage, p.s.Stop, p.s.Setback, p.s.Sandbox = dismantling, nil, nil, nil
}

func (p *Pod) nextRound(from stage) {
	p.s.Round++
	p.s.Stage, p.s.Stop = from, nil
	for _, c := range p.s.Containers {
		c.Pulled, c.Stumbled = false, false
	}
}

// sandboxGone moves on a pod of which only the data is left.
func (p *Pod) sandboxGone() {
	_, deleted := p.DeletedAt()
	switch {
	case deleted:
		p.s.Stage = removing
		if p.s.Outcome == nil {
			p.s.Outcome = &outcome{Phase: p.phaseByExitCodes()}
		}
	case p.s.Outcome != nil:
		p.s.Stage = finished
	default:
		p.nextRound(waiting)
	}
	p.s.Milestones++
}

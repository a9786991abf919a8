package lifecycle

import v1 "k8s.io/api/core/v1"

// advance makes the changes that follow from the state and the time alone.
func (p *Pod) advance(now Instant) {
	p.markOutdatedRuns(now.Mono)
	p.fireTimers(now)
	if p.s.Stage == stopping {
		p.stopRuns(now)
		if !p.anyContainer(p.runningOrStarting) {
			p.containersStopped(now)
		}
	}
	p.fireTimers(now) // a sleep hook of zero seconds
	if !p.s.Initialized && p.initDone() {
		p.s.Initialized = true
	}
	p.recordTransitions(now)
}

func (p *Pod) admitted(now Instant) {
	if p.s.Stage != waiting {
		return
	}
	p.s.Stage, p.s.AdmissionWait, p.s.Backoff = preparing, nil, nil
	p.endEviction()
	if !p.s.StartTime.IsZero() {
		return
	}
	if p.s.StartTime = p.s.EarlierStart; p.s.StartTime.IsZero() {
		p.s.StartTime = now.Wall
	}
	p.setActiveDeadline(now)
}

// endPod decides that the pod will not run again, and stops what is left of it.
func (p *Pod) endPod(now Instant, o outcome, why string) {
	p.s.ActiveDeadline = nil
	if p.s.Outcome != nil {
		return
	}
	p.s.Outcome = &o
	p.s.Milestones++
	p.stopPod(now, graceful, p.gracePeriod(), why)
}

func (p *Pod) containersStopped(now Instant) {
	if p.s.Stop.Kind == restartAll {
		p.nextAttempt(running)
		return
	}
	if _, deleted := p.DeletedAt(); deleted {
		p.endPod(now, outcome{Phase: p.phaseByExitCodes()}, "")
	} else if p.runsOnlyOnce() {
		p.endPod(now, outcome{Phase: v1.PodFailed, cause: p.interruption()}, "")
	}
	p.s.Stage, p.s.Stop, p.s.Backoff, p.s.Sandbox = cleaningUp, nil, nil, nil
}

func (p *Pod) nextAttempt(from stage) {
	p.s.Attempt++
	p.s.Stage, p.s.Stop = from, nil
	for _, c := range p.s.Containers {
		c.Pulled, c.StartFailed = false, false
	}
}

// sandboxGone chooses the next stage of a pod of which only the data is left.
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
		p.nextAttempt(waiting)
	}
	p.s.Milestones++
}

package lifecycle

import "time"

func (f Resumed) apply(p *Pod, now Instant) {
	if f.Rebooted {
		p.rebooted(now)
	} else {
		p.abandonHTTPHooks(now)
		p.resumeProbes(now.Mono)
	}
}

// rebooted ends every run and forgets every time on the old clock. The pod
// then cleans up as after any stop, and starts from its first init container.
func (p *Pod) rebooted(now Instant) {
	if inFlight := p.s.InFlight; inFlight != nil && p.finishOp(*inFlight) && inFlight.Kind == Start {
		// It may have run, so it counts.
		p.newRun(now, p.containerNamed(inFlight.Container), "", time.Time{})
	}
	p.s.Backoff, p.s.SandboxBackoff, p.s.PullBackoffs, p.s.Sandbox, p.s.AdmissionWait = nil, nil, nil, nil, nil
	if e := p.s.Eviction; e != nil {
		e.At, e.Delay = 0, 0
	}
	for i := range p.s.DeadContainers {
		p.s.DeadContainers[i].Since = 0
	}
	if p.s.Resize.Backoff = nil; p.s.ActiveDeadline != nil {
		p.setActiveDeadline(now)
	}
	if p.s.Stage == preparing || p.s.Stage == running || p.s.Stop != nil {
		p.s.Stage, p.s.Stop = stopping, &podStop{Kind: sandboxLost, Deadline: now.Mono}
		p.normal(now.Wall, "", "SandboxChanged", "The machine restarted while the pod was running.")
	}
	for _, c := range p.s.Containers {
		c.Backoff, c.NextDelay = nil, 0
		if c.running() {
			p.recordExit(now, c, 255, cause{reasonUnknown, "The machine restarted"}, now.Wall)
			p.decideRestart(now, c, true)
		}
	}
	p.s.Milestones++
}

package lifecycle

import "time"

func (f Resumed) apply(p *Pod, now Instant) {
	if f.Rebooted {
		p.rebooted(now)
	} else {
		p.giveUpRequests(now)
		p.resumeProbes(now.Mono)
	}
}

// rebooted ends every run and forgets every time on the old clock. The pod
// then cleans up as after any stop, and starts from its first init container.
func (p *Pod) rebooted(now Instant) {
	if busy := p.s.Busy; busy != nil && p.finish(*busy) && busy.Kind == Start {
		// It may have run, so it counts.
		p.newRun(now, p.named(busy.Container), "", time.Time{})
	}
	p.s.Setback, p.s.Loss, p.s.Pulls, p.s.Sandbox, p.s.Held = nil, nil, nil, nil, nil
	for i := range p.s.Litter {
		p.s.Litter[i].Since = 0
	}
	if limit := p.spec.ActiveDeadlineSeconds; p.s.Expiry != nil && limit != nil {
		used := max(0, now.Wall.Sub(p.s.StartTime))
		p.s.Expiry = new(now.Mono + seconds(*limit) - used)
	}
	if p.s.Stage == preparing || p.s.Stage == running || p.s.Stop != nil {
		p.s.Stage, p.s.Stop = stopping, &podStop{Kind: broken, Deadline: now.Mono}
		p.normal(now.Wall, "", "SandboxChanged", "The machine restarted while the pod was running.")
	}
	for _, c := range p.s.Containers {
		c.Setback, c.NextDelay = nil, 0
		if c.running() {
			p.recordExit(now, c, 255, cause{reasonUnknown, "The machine restarted"}, now.Wall)
			p.decideRestart(now, c, true)
		}
	}
	p.s.Milestones++
}

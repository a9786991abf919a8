package lifecycle

import v1 "k8s.io/api/core/v1"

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
	if p.s.ActiveDeadline != nil {
		visit(*p.s.ActiveDeadline, p.activeDeadlineExceeded)
	}
	if p.s.Stage == withdrawing {
		visit(max(p.s.Stop.Deadline, p.s.Stop.Since+minWithdrawTime), func(Instant) { p.s.Stage = stopping })
	}
	for _, c := range p.s.Containers {
		for _, s := range []*backoff{c.Backoff, p.s.PullBackoffs[pullKey(c)]} {
			if s != nil && s.NextCause != nil && s.Container == c.Name {
				visit(s.At+min(failureShownFor, s.Delay/2), func(now Instant) { p.reportBackoff(now, s) })
			}
		}
		if !c.running() {
			continue
		}
		if c.inPostStart() && c.Run.PostStart.Until != nil {
			visit(*c.Run.PostStart.Until, func(Instant) { c.Run.PostStart = nil })
		}
		if c.Run.ReplaceAt != nil && p.s.Stage == running {
			visit(*c.Run.ReplaceAt, func(now Instant) { p.replaceRun(now, c) })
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

func (p *Pod) activeDeadlineExceeded(now Instant) {
	const reason, message = "DeadlineExceeded", "Pod was active on the node longer than the specified deadline"
	p.normal(now.Wall, "", reason, message)
	p.endPod(now, outcome{Phase: v1.PodFailed, cause: cause{reason, message}}, "its activeDeadlineSeconds ran out")
}

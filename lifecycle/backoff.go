package lifecycle

import (
	"fmt"
	"time"
)

const (
	firstBackoff   = 10 * time.Second
	longestBackoff = 5 * time.Minute
	// backoffMemory is how long things must go well for a series of delays to start again.
	backoffMemory = 10 * time.Minute

	// Other failures are retried sooner: they are cheap to try and often mended by hand.
	firstRetry   = time.Second
	longestRetry = 10 * time.Second

	// noticePeriod is how long a failure's own reason shows before that of its back-off.
	noticePeriod = 3 * time.Second

	reasonCrashLoop   = "CrashLoopBackOff"
	reasonPullBackoff = "ImagePullBackOff"
	reasonPullFailed  = "ErrImagePull"
)

func doubled(delay, first, longest time.Duration) time.Duration {
	return min(max(2*delay, first), longest)
}

// end returns when the next try may begin. No setback means at once.
func (s *setback) end() mono {
	if s == nil {
		return 0
	}
	return s.At + s.Delay
}

// again returns the setback for a failure that follows s.
func (s *setback) again(now mono, why cause) *setback {
	var last time.Duration
	if s != nil && s.Reason == why.Reason {
		last = s.Delay
	}
	return &setback{cause: why, At: now, Delay: doubled(last, firstRetry, longestRetry)}
}

func pullKey(c *container) string { return string(c.spec.ImagePullPolicy) + " " + c.spec.Image }

func (p *Pod) startNotBefore(c *container) mono {
	return max(c.Setback.end(), p.s.Pulls[pullKey(c)].end())
}

// backOff delays the restart of a run that has just ended. The first restart is immediate.
func (p *Pod) backOff(now Instant, c *container, why cause) {
	// The exit may be old news. Only the wall clock dates it, so keep that within the run.
	ended := now.Mono - min(max(0, now.Wall.Sub(c.Run.FinishedAt)), now.Mono-c.Run.Since)
	if ended-c.Run.Since > backoffMemory {
		c.NextDelay = 0
	}
	delay := min(c.NextDelay, p.cfg.MaxBackoff)
	c.NextDelay = doubled(delay, firstBackoff, p.cfg.MaxBackoff)
	c.Setback = &setback{cause: why, Container: c.Name, At: ended, Delay: delay}
	if c.Setback.end() <= now.Mono {
		return
	}
	c.Setback.Then = &cause{reasonCrashLoop, fmt.Sprintf("back-off %v restarting failed container=%s pod=%s", delay, c.Name, p.label())}
	if why.Reason == "" {
		p.announce(now, c.Setback)
	}
}

func (p *Pod) pullFailed(now Instant, c *container, f Failed) {
	why := cause{f.Reason, f.Message}
	if f.Reason != reasonPullFailed {
		reason := f.Reason
		if reason != "ErrImageNeverPull" {
			reason = "InspectFailed"
		}
		p.warn(now.Wall, c.Name, reason, f.Message)
		p.warn(now.Wall, c.Name, "Failed", "Error: "+f.Reason)
		c.Setback = c.Setback.again(now.Mono, why)
		return
	}
	p.warn(now.Wall, c.Name, "Failed", fmt.Sprintf("Failed to pull image %q: %s", c.spec.Image, f.Message))
	p.warn(now.Wall, c.Name, "Failed", "Error: "+f.Reason)
	var last time.Duration
	if before := p.s.Pulls[pullKey(c)]; before != nil && now.Mono-before.At <= backoffMemory {
		if now.Mono < before.end() {
			return // another container has just failed on the same image
		}
		last = before.Delay
	}
	if p.s.Pulls == nil {
		p.s.Pulls = map[string]*setback{}
	}
	p.s.Pulls[pullKey(c)] = &setback{
		cause: why, Container: c.Name, At: now.Mono, Delay: doubled(last, firstBackoff, longestBackoff),
		Then: &cause{reasonPullBackoff, fmt.Sprintf("Back-off pulling image %q: %s: %s", c.spec.Image, f.Reason, f.Message)},
	}
}

// apply ends the present delays. Should a pull fail again, its series goes on.
func (ImagesArrived) apply(p *Pod, now Instant) {
	for _, pull := range p.s.Pulls {
		pull.At, pull.Then = min(pull.At, now.Mono-pull.Delay), nil
	}
	for _, c := range p.s.Containers {
		if c.Setback != nil && c.Setback.Reason == "ErrImageNeverPull" {
			c.Setback.At = min(c.Setback.At, now.Mono-c.Setback.Delay)
		}
	}
}

// announce turns a failure into its back-off, in status and in events.
func (p *Pod) announce(now Instant, s *setback) {
	s.cause, s.Then = *s.Then, nil
	switch c := p.named(s.Container); {
	case p.s.Stage != running:
	case s.Reason == reasonCrashLoop:
		p.warn(now.Wall, c.Name, "BackOff", fmt.Sprintf("Back-off restarting failed container %s in pod %s", c.Name, p.label()))
	default:
		p.normal(now.Wall, c.Name, "BackOff", fmt.Sprintf("Back-off pulling image %q", c.spec.Image))
		p.warn(now.Wall, c.Name, "Failed", "Error: "+s.Reason)
	}
}

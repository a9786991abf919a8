package lifecycle

import (
	"fmt"
	"time"
)

const (
	initialBackoff = 10 * time.Second
	maxBackoff     = 5 * time.Minute
	// backoffResetAfter is how long without a failure resets a back-off.
	backoffResetAfter = 10 * time.Minute

	// Other failures are retried sooner: they are cheap to try and often mended by hand.
	initialRetry = time.Second
	maxRetry     = 10 * time.Second

	// failureShownFor is how long a failure's own reason shows before that of its back-off.
	failureShownFor = 3 * time.Second

	reasonCrashLoop   = "CrashLoopBackOff"
	reasonPullBackoff = "ImagePullBackOff"
	reasonPullFailed  = "ErrImagePull"
)

func doubled(delay, initial, limit time.Duration) time.Duration {
	return min(max(2*delay, initial), limit)
}

// end returns when the next try may begin. A nil backoff means at once.
func (b *backoff) end() mono {
	if b == nil {
		return 0
	}
	return b.At + b.Delay
}

// next returns the back-off for a failure that follows b.
func (b *backoff) next(now mono, why cause) *backoff {
	var last time.Duration
	if b != nil && b.Reason == why.Reason {
		last = b.Delay
	}
	return &backoff{cause: why, At: now, Delay: doubled(last, initialRetry, maxRetry)}
}

func pullKey(c *container) string { return string(c.spec.ImagePullPolicy) + " " + c.spec.Image }

func (p *Pod) startNotBefore(c *container) mono {
	return max(c.Backoff.end(), p.s.PullBackoffs[pullKey(c)].end())
}

// scheduleRestart delays the restart of a run that has just ended. The first restart is immediate.
func (p *Pod) scheduleRestart(now Instant, c *container, why cause) {
	// The exit may have happened while the agent was down. Only the wall clock dates it, so keep that within the run.
	ended := now.Mono - min(max(0, now.Wall.Sub(c.Run.FinishedAt)), now.Mono-c.Run.Since)
	if ended-c.Run.Since > backoffResetAfter {
		c.NextDelay = 0
	}
	delay := min(c.NextDelay, p.cfg.MaxBackoff)
	c.NextDelay = doubled(delay, initialBackoff, p.cfg.MaxBackoff)
	c.Backoff = &backoff{cause: why, Container: c.Name, At: ended, Delay: delay}
	if c.Backoff.end() <= now.Mono {
		return
	}
	c.Backoff.NextCause = &cause{reasonCrashLoop, fmt.Sprintf("back-off %v restarting failed container=%s pod=%s", delay, c.Name, p.messageName())}
	if why.Reason == "" {
		p.reportBackoff(now, c.Backoff)
	}
}

func (p *Pod) pullFailed(now Instant, c *container, f Failed) {
	why := cause{f.Reason, f.Message}
	if f.Reason == "CreateContainerConfigError" { // the image is there, and the devices are not
		p.warn(now.Wall, c.Name, "Failed", "Error: "+f.Message)
		c.Backoff = c.Backoff.next(now.Mono, why)
		return
	} else if f.Reason != reasonPullFailed {
		reason := f.Reason
		if reason != "ErrImageNeverPull" {
			reason = "InspectFailed"
		}
		p.warn(now.Wall, c.Name, reason, f.Message)
		p.warn(now.Wall, c.Name, "Failed", "Error: "+f.Reason)
		c.Backoff = c.Backoff.next(now.Mono, why)
		return
	}
	p.warn(now.Wall, c.Name, "Failed", fmt.Sprintf("Failed to pull image %q: %s", c.spec.Image, f.Message))
	p.warn(now.Wall, c.Name, "Failed", "Error: "+f.Reason)
	var last time.Duration
	if before := p.s.PullBackoffs[pullKey(c)]; before != nil && now.Mono-before.At <= backoffResetAfter {
		if now.Mono < before.end() {
			return // another container has just failed on the same image
		}
		last = before.Delay
	}
	if p.s.PullBackoffs == nil {
		p.s.PullBackoffs = map[string]*backoff{}
	}
	p.s.PullBackoffs[pullKey(c)] = &backoff{
		cause: why, Container: c.Name, At: now.Mono, Delay: doubled(last, initialBackoff, maxBackoff),
		NextCause: &cause{reasonPullBackoff, fmt.Sprintf("Back-off pulling image %q: %s: %s", c.spec.Image, f.Reason, f.Message)},
	}
}

// apply ends the current delays. Should a pull fail again, its delay goes on doubling.
func (ImagesArrived) apply(p *Pod, now Instant) {
	for _, pull := range p.s.PullBackoffs {
		pull.At, pull.NextCause = min(pull.At, now.Mono-pull.Delay), nil
	}
	for _, c := range p.s.Containers {
		if c.Backoff != nil && c.Backoff.Reason == "ErrImageNeverPull" {
			c.Backoff.At = min(c.Backoff.At, now.Mono-c.Backoff.Delay)
		}
	}
}

// reportBackoff replaces a failure's reason with that of its back-off, in status and in events.
func (p *Pod) reportBackoff(now Instant, s *backoff) {
	s.cause, s.NextCause = *s.NextCause, nil
	switch c := p.containerNamed(s.Container); {
	case p.s.Stage != running:
	case s.Reason == reasonCrashLoop:
		p.warn(now.Wall, c.Name, "BackOff", fmt.Sprintf("Back-off restarting failed container %s in pod %s", c.Name, p.messageName()))
	default:
		p.normal(now.Wall, c.Name, "BackOff", fmt.Sprintf("Back-off pulling image %q", c.spec.Image))
		p.warn(now.Wall, c.Name, "Failed", "Error: "+s.Reason)
	}
}

package lifecycle

import (
	"cmp"
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"
)

const (
	// minSignalToKill is the time that a process always gets between its stop signal and SIGKILL.
	minSignalToKill = 2 * time.Second
	// minWithdrawTime is the time that [Withdraw] gets even without a grace period.
	minWithdrawTime = time.Second
	// killTimeout is how long SIGKILL may take before the process is reported.
	killTimeout = 10 * time.Second
)

func (p *Pod) gracePeriod() time.Duration { return seconds(*p.spec.TerminationGracePeriodSeconds) }

// seconds converts a number from a spec. It caps one so large that adding it to a time would overflow.
func seconds[N int32 | int64](n N) time.Duration {
	const century = 100 * 365 * 24 * 60 * 60
	return time.Duration(min(int64(n), century)) * time.Second
}

func (f Removed) apply(p *Pod, now Instant) {
	if _, deleted := p.DeletedAt(); !deleted {
		p.s.DeletedAt, p.s.ActiveDeadline = now.Wall, nil
	} else if f.GraceSeconds == nil || *f.GraceSeconds > p.DeletionGrace() {
		return
	}
	grace := max(p.gracePeriod(), time.Second)
	if p.s.DeletionGrace = f.GraceSeconds; f.GraceSeconds != nil {
		grace = seconds(*f.GraceSeconds)
	}
	p.s.Milestones++
	if p.s.Stage == finished {
		p.s.Stage = removing
	}
	p.stopPod(now, graceful, grace, f.Why)
}

// DeletionGrace returns the grace period of the pod's removal, in seconds.
func (p *Pod) DeletionGrace() int64 {
	return *cmp.Or(p.s.DeletionGrace, p.spec.TerminationGracePeriodSeconds)
}

func (f Drained) apply(p *Pod, now Instant) {
	p.stopPod(now, graceful, max(p.gracePeriod(), time.Second), f.Why)
}

func (f SandboxLost) apply(p *Pod, now Instant) {
	if p.finishOp(f.Op) && f.Op.Kind == Start {
		c := p.containerNamed(f.Op.Container)
		c.Pulled = false
		p.syncIfNeverRestarts(c)
		loss := &backoff{At: now.Mono} // the first is replaced at once
		if p.s.SandboxBackoff != nil {
			loss = p.s.SandboxBackoff.next(now.Mono, cause{})
		}
		p.s.SandboxBackoff, loss.Container = loss, c.Name
	}
	if p.s.Sandbox == nil {
		return
	}
	if p.s.Stop == nil {
		p.normal(now.Wall, "", "SandboxChanged", "Pod sandbox changed, it will be killed and re-created.")
	}
	p.s.Sandbox = nil
	p.stopPod(now, sandboxLost, p.gracePeriod(), "")
}

// stopPod is the one way to stop a pod. A later request can only make the
// deadline earlier.
func (p *Pod) stopPod(now Instant, kind stopKind, grace time.Duration, why string) {
	deadline := now.Mono + grace
	switch p.s.Stage {
	case waiting:
		p.sandboxGone() // it has nothing on the machine
	case preparing, running:
		p.recorder.stopWhy = why
		if why != "" && p.anyContainer(p.runningOrStarting) {
			p.normal(now.Wall, "", "Stopping", fmt.Sprintf("Stopping pod: %s; grace period %v", why, grace))
		}
		p.s.Stage, p.s.Stop = withdrawing, &podStop{Kind: kind, Since: now.Mono, Deadline: deadline}
	case withdrawing, stopping:
		p.s.Stop.Deadline = min(p.s.Stop.Deadline, deadline)
		if p.s.Stop.Kind != sandboxLost {
			p.s.Stop.Kind = kind
		}
	default:
	}
}

// stopRuns passes the pod's deadline to its runs. All preStop hooks begin at
// once, but a sidecar that was restarted during the stop is left alone until its turn.
func (p *Pod) stopRuns(now Instant) {
	deadline := p.s.Stop.Deadline
	for _, c := range p.s.Containers {
		switch {
		case !c.running():
		case c.Run.Stop != nil:
			c.Run.Stop.Deadline = min(c.Run.Stop.Deadline, deadline)
		case !c.Run.RestartedDuringStop || p.mayStop(c):
			p.stopRun(now, c, byPod, deadline)
		}
	}
}

// stopRun is the one way to stop a container: preStop, stop signal, SIGKILL.
func (p *Pod) stopRun(now Instant, c *container, why stopCause, deadline mono) {
	c.Run.Stop = &runStop{Cause: why, Deadline: deadline}
	if deadline > now.Mono {
		c.Run.Stop.PreStop = newHook(preStopOf(c.spec), now.Mono)
	}
}

func (p *Pod) nextStopStep(b *planner, c *container) (Op, bool) {
	var kind OpKind
	switch stop := c.Run.Stop; {
	case stop == nil || stop.Survived:
	case stop.Kill != nil:
		if b.due(stop.Kill.Mono + killTimeout) {
			kind = Inspect
		}
	case stop.SignalBackoff != nil && stop.SignalBackoff.end() < stop.Deadline:
		if b.due(stop.SignalBackoff.end()) {
			kind = Signal
		}
	case stop.Signal != nil:
		if b.due(max(stop.Deadline, stop.Signal.Mono+minSignalToKill, stop.KillBackoff.end())) {
			kind = Kill
		}
	case stop.PreStop != nil:
		if stop.PreStop.Until == nil {
			kind = PreStop
		}
	case stop.Cause != byPod || p.mayStop(c) || b.due(stop.Deadline):
		kind = Signal
	}
	return c.op(kind), kind != ""
}

func (f Signalled) apply(p *Pod, now Instant) {
	c := p.containerOf(f.Op)
	if c == nil || c.Run.Stop == nil {
		return
	}
	stop, record := c.Run.Stop, &sentSignal{Name: f.Signal, At: f.At, Mono: now.Mono}
	if f.Op.Kind == Signal {
		stop.Signal, stop.SignalBackoff = record, nil
	} else {
		stop.Kill = record
	}
	switch {
	case f.Signal == "":
	case f.Op.Kind == Signal:
		p.normal(f.At, c.Name, "Killing", p.killingMessage(c))
	default:
		p.warn(f.At, c.Name, "GracePeriodExceeded", fmt.Sprintf("Container %s was still running at the end of its grace period: sent SIGKILL", c.Name))
	}
}

func (p *Pod) signalFailed(now Instant, c *container, f Failed) {
	p.warn(now.Wall, c.Name, "FailedKillPod", "error killing pod: "+f.Message)
	if stop := c.Run.Stop; f.Op.Kind == Signal {
		stop.Signal = &sentSignal{At: now.Wall, Mono: now.Mono} // SIGKILL still follows
		stop.SignalBackoff = stop.SignalBackoff.next(now.Mono, cause{})
	} else {
		stop.KillBackoff = stop.KillBackoff.next(now.Mono, cause{})
	}
}

func (f Survived) apply(p *Pod, now Instant) {
	if c := p.containerOf(f.Op); c != nil && c.Run.Stop != nil {
		c.Run.Stop.Survived = true
		p.warn(now.Wall, c.Name, "KillTimeout", fmt.Sprintf("Container %s is still there %v after SIGKILL: %s", c.Name, killTimeout, f.Processes))
	}
}

func (p *Pod) killingMessage(c *container) string {
	switch why := c.Run.Stop.Cause; {
	case why == byPod:
		return "Stopping container " + c.Name
	case why == byUpdate:
		return fmt.Sprintf("Container %s definition changed, will be restarted", c.Name)
	case why == byPostStart:
		return "FailedPostStartHook"
	case c.role == sidecar:
		return fmt.Sprintf("Init container %s failed %s probe", c.Name, why)
	case p.restartPolicy(c) == v1.RestartPolicyNever:
		return fmt.Sprintf("Container %s failed %s probe", c.Name, why)
	default:
		return fmt.Sprintf("Container %s failed %s probe, will be restarted", c.Name, why)
	}
}

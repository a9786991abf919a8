package lifecycle

import (
	"fmt"
	"time"
)

func (Woke) apply(*Pod, Instant) {}

func (ObjectsChanged) apply(p *Pod, _ Instant) {
	if s := p.s.Backoff; s != nil && (s.Reason == "FailedMount" || s.Reason == "NetworkNotReady") {
		s.Delay = 0
	}
	for _, c := range p.s.Containers {
		if s := c.Backoff; s != nil && s.Reason == "CreateContainerConfigError" {
			s.Delay = 0
		}
	}
}

func (f Began) apply(p *Pod, now Instant) {
	for _, op := range f.Ops {
		if op.Kind.exclusive() && p.s.InFlight == nil {
			p.s.InFlight = &op
			p.noteSettings(op)
			if op.Kind == Start || op.Kind == CreateSandbox {
				p.s.Milestones++ // what these leave on disk must be found after a power cut
			}
		}
		if c := p.containerOf(op); c != nil {
			if h, _ := c.hook(op.Kind); h != nil {
				h.Begun = true
			}
			if state, _ := c.probe(op.Kind); state != nil {
				state.began = now.Mono
			}
		}
	}
}

// noteSettings records what op is about to apply, since the spec may change before its result.
func (p *Pod) noteSettings(op Op) {
	for _, c := range p.s.Containers {
		if p.cfg.FromAPIServer && (p.starting(c) || op.Kind == Resize && c.running()) {
			c.Next = &settings{Image: c.spec.Image, Resources: c.spec.Resources}
		}
	}
}

// finishOp reports whether op is the exclusive operation under way, and ends it.
func (p *Pod) finishOp(op Op) bool {
	if p.s.InFlight == nil || *p.s.InFlight != op {
		return false
	}
	p.s.InFlight = nil
	return true
}

func (f Held) apply(p *Pod, _ Instant) {
	if p.s.Stage == waiting {
		p.s.AdmissionWait = &cause{f.Reason, f.Message}
	}
}

func (f Done) apply(p *Pod, now Instant) {
	if f.Op.Kind.exclusive() {
		if !p.finishOp(f.Op) {
			return
		}
		p.s.Backoff = nil
	}
	switch f.Op.Kind {
	case Admit:
		p.admitted(now)
	case Allocate:
		p.allocated(now, f.Op)
	case Resize:
		p.resized(now, f.Op)
	case Withdraw:
		if p.s.Stage == withdrawing {
			p.s.Stage = stopping
		}
	case Pull:
		if c := p.containerNamed(f.Op.Container); c != nil && c.pull() == f.Op {
			c.Pulled = true
			delete(p.s.PullBackoffs, pullKey(c))
		}
	case PostStart, PreStop:
		if c := p.containerOf(f.Op); c != nil {
			c.hookDone(f.Op.Kind)
		}
	case Release:
		p.s.DeadContainers = p.s.DeadContainers[min(1, len(p.s.DeadContainers)):]
	case RemoveScratch:
		p.s.Eviction.ScratchLeft = false
	case RemoveSandbox:
		p.sandboxGone()
		p.beginEvictionBackoff(now)
	case RemovePod:
		p.s.Stage = gone
		p.s.Milestones++
	default:
	}
}

func (f Failed) apply(p *Pod, now Instant) {
	if f.Op.Kind.exclusive() && !p.finishOp(f.Op) {
		return
	}
	why := cause{f.Reason, f.Message}
	switch f.Op.Kind {
	case CreateSandbox:
		p.warn(now.Wall, "", f.Reason, f.Message)
		if p.s.Stage == preparing {
			p.s.Backoff = p.s.Backoff.next(now.Mono, why)
		}
	case RemoveScratch: // not tried again: one file that cannot be deleted must not keep the pod down
		p.warn(now.Wall, "", "FailedRemoveScratch", "Some data is left in the evicted pod's emptyDirs: "+f.Message)
		p.s.Eviction.ScratchLeft = false
	case Release, RemoveSandbox, RemovePod:
		p.warn(now.Wall, f.Op.Container, "FailedKillPod", "error killing pod: "+f.Message)
		p.s.Backoff = p.s.Backoff.next(now.Mono, cause{})
	case Pull:
		if c := p.containerNamed(f.Op.Container); c != nil && c.pull() == f.Op {
			c.StartFailed = true
			p.pullFailed(now, c, f)
		}
	case Start:
		c := p.containerNamed(f.Op.Container)
		p.warn(now.Wall, c.Name, "Failed", "Error: "+f.Message)
		c.Pulled, c.StartFailed, c.Backoff = false, true, c.Backoff.next(now.Mono, why)
		p.syncIfNeverRestarts(c)
	case PostStart, PreStop:
		if c := p.containerOf(f.Op); c != nil {
			p.hookFailed(now, c, f.Op.Kind, f.Message)
		}
	case Signal, Kill:
		if c := p.containerOf(f.Op); c != nil && c.Run.Stop != nil {
			p.signalFailed(now, c, f)
		}
	case StartupProbe, LivenessProbe, ReadinessProbe:
		Probed{Op: f.Op, Outcome: ProbeErrored, Message: f.Message}.apply(p, now)
	case Admit:
		if p.s.Stage == waiting {
			p.warn(now.Wall, "", "FailedAdmission", f.Message)
			p.s.Backoff = p.s.Backoff.next(now.Mono, cause{})
		}
	case Await:
		if c := p.containerOf(f.Op); c != nil {
			p.warn(now.Wall, c.Name, "FailedWait", fmt.Sprintf("Cannot wait for container %s to exit: %s", c.Name, f.Message))
			c.Run.AwaitBackoff = c.Run.AwaitBackoff.next(now.Mono, cause{})
		}
	case Resize:
		p.resizeFailed(now, f)
	case Inspect:
		Survived{Op: f.Op, Processes: "its processes could not be listed: " + f.Message}.apply(p, now)
	case Withdraw:
		p.warn(now.Wall, "", "FailedWithdraw", "Traffic may still reach the pod while it stops: "+f.Message)
		Done{Op: f.Op}.apply(p, now)
	default:
	}
}

func (f SandboxCreated) apply(p *Pod, _ Instant) {
	if p.finishOp(Op{Kind: CreateSandbox}) && p.s.Stage == preparing {
		p.s.LastSandbox = sandbox(f)
		p.s.Stage, p.s.Backoff, p.s.Sandbox = running, nil, new(p.s.LastSandbox)
	}
}

func (f Started) apply(p *Pod, now Instant) {
	if !p.finishOp(f.Op) {
		return
	}
	c := p.containerNamed(f.Op.Container)
	p.newRun(now, c, f.ContainerID, f.StartedAt)
	if c.Run.ImageID = f.ImageID; p.cfg.FromAPIServer {
		c.Run.User = f.User
	}
	c.Run.PostStart = newHook(postStartOf(c.spec), now.Mono)
	c.Run.scheduleProbes(c.spec)
	p.normal(f.CreatedAt, c.Name, "Created", "Container created")
	p.normal(f.StartedAt, c.Name, "Started", "Container started")
}

func (p *Pod) newRun(now Instant, c *container, id string, at time.Time) {
	first := !p.hadItsTurn(c)
	if c.Run != nil {
		c.Previous = c.Run.Exit
	}
	c.Run = &run{
		Number: c.nextRun(), Attempt: p.s.Attempt, ID: id, StartedAt: at, Since: now.Mono,
		FirstOfAttempt: first, RestartedDuringStop: !first && p.s.Stage == stopping, Settings: c.Next,
	}
	c.Pulled, c.Backoff, c.Next = false, nil, nil
	if p.s.SandboxBackoff != nil && p.s.SandboxBackoff.Container == c.Name {
		p.s.SandboxBackoff = nil
	}
}

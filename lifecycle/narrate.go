package lifecycle

import (
	"slices"
	"time"
)

// story finds the moments of an Apply by comparing the state before and after
// it, so the rules need not know that they are watched. None of it is saved.
type story struct {
	moments []Moment
	stopWhy string

	stage   stage
	ready   bool
	held    cause
	glances []glance
}

// glance is a container before a fact.
type glance struct {
	run                                         *run
	running, ready, postStart, preStop, stopped bool
	setback                                     *setback
}

func (p *Pod) glance() {
	s := &p.story
	s.moments, s.stage, s.ready, s.held, s.glances = nil, p.s.Stage, p.isReady(), cause{}, s.glances[:0]
	if p.s.Held != nil {
		s.held = *p.s.Held
	}
	for _, c := range p.s.Containers {
		s.glances = append(s.glances, glanceAt(c))
	}
}

func glanceAt(c *container) glance {
	stopped := c.Run != nil && c.Run.Stop != nil
	return glance{
		run: c.Run, running: c.running(), ready: c.ready(), postStart: c.inPostStart(),
		preStop: stopped && c.running() && c.Run.Stop.PreStop != nil, stopped: stopped, setback: c.Setback,
	}
}

func (p *Pod) isReady() bool {
	return slices.ContainsFunc(p.s.Transitions, func(t transition) bool { return t.Type == "Ready" && t.True })
}

func (p *Pod) tell(at time.Time, c *container, m Moment) {
	m.At = at
	if c != nil {
		m.Container = c.Name
		if m.Run == 0 && c.Run != nil {
			m.Run = c.Run.Number
		}
	}
	p.story.moments = append(p.story.moments, m)
}

// narrate tells causes before their effects: the fact, exits, the pod's stop, and what that sets off.
func (p *Pod) narrate(now Instant, fact Fact) {
	p.tellFact(now, fact)
	for i, c := range p.s.Containers {
		p.tellRun(now, c, p.story.glances[i], fact)
	}
	p.tellStop(now, fact)
	for i, c := range p.s.Containers {
		p.tellSteps(now, c, p.story.glances[i], fact)
	}
	p.tellOutcome(now)
}

func (p *Pod) tellFact(now Instant, fact Fact) {
	switch f := fact.(type) {
	case Began:
		for _, op := range f.Ops {
			if c := p.named(op.Container); op.Kind == Pull && c != nil {
				p.tell(now.Wall, c, Moment{Kind: MomentPull, Run: op.Run, Detail: c.spec.Image})
			} else if op.Kind == Admit && p.s.Held == nil {
				p.tell(now.Wall, nil, Moment{Kind: MomentQueued})
			}
		}
	case Held:
		if held := p.s.Held; held != nil && *held != p.story.held {
			p.tell(now.Wall, nil, Moment{Kind: MomentHeld, Cause: f.Reason, Detail: f.Message})
		}
	case Done:
		if c := p.named(f.Op.Container); f.Op.Kind == Pull && c != nil {
			p.tell(now.Wall, c, Moment{Kind: MomentPulled, Run: f.Op.Run, Detail: c.spec.Image})
		} else if f.Op.Kind == Admit && p.s.Stage == preparing {
			p.tell(now.Wall, nil, Moment{Kind: MomentAdmitted})
		} else if f.Op.Kind == Withdraw {
			p.tell(now.Wall, nil, Moment{Kind: MomentWithdrawn})
		}
	case SandboxCreated:
		p.tell(now.Wall, nil, Moment{Kind: MomentSandbox, Detail: f.PodIP})
	case Resumed:
		m := Moment{Kind: MomentResumed}
		if f.Rebooted {
			m.Cause = CauseReboot
		}
		p.tell(now.Wall, nil, m)
	case Failed:
		if !slices.Contains([]OpKind{PostStart, PreStop, StartupProbe, LivenessProbe, ReadinessProbe, Inspect}, f.Op.Kind) {
			p.tell(now.Wall, p.named(f.Op.Container), Moment{Kind: MomentFailed, Run: f.Op.Run, Name: string(f.Op.Kind), Cause: f.Reason, Detail: f.Message})
		}
	case Probed:
		p.tellProbe(now, f)
	case Signalled:
		if c := p.subject(f.Op); c != nil && f.Signal != "" && f.Op.Kind == Kill {
			p.tell(f.At, c, Moment{Kind: MomentKill, Name: f.Signal})
		} else if c != nil && f.Signal != "" {
			p.tell(f.At, c, Moment{Kind: MomentSignal, Name: f.Signal, Process: f.Process, Handling: f.Handling})
		}
	case Survived:
		if c := p.subject(f.Op); c != nil {
			p.tell(now.Wall, c, Moment{Kind: MomentSurvived, Detail: f.Processes})
		}
	}
}

var probeNames = map[OpKind]string{StartupProbe: "startup", LivenessProbe: "liveness", ReadinessProbe: "readiness"}

// tellProbe tells only of a result that differs from the one before.
func (p *Pod) tellProbe(now Instant, f Probed) {
	c := p.subject(f.Op)
	if c == nil {
		return
	}
	m := Moment{Kind: MomentProbePassed, Name: probeNames[f.Op.Kind]}
	if f.Outcome == ProbeFailed || f.Outcome == ProbeErrored {
		m.Kind, m.Detail = MomentProbeFailed, f.Message
	}
	if state, _ := c.probe(f.Op.Kind); state != nil && state.told != m.Kind {
		state.told = m.Kind
		p.tell(now.Wall, c, m)
	}
}

// tellRun tells of a start, of the end of a hook, and of an exit.
func (p *Pod) tellRun(now Instant, c *container, was glance, fact Fact) {
	is, r := glanceAt(c), c.Run
	fresh := r != was.run
	if fresh && c.running() {
		p.tell(r.StartedAt, c, Moment{Kind: MomentStarted})
	}
	at := now.Wall
	exited := r != nil && r.Exit != nil && (fresh || was.running)
	if exited {
		// A brief process can be over before the call that started it has returned.
		at = slices.MaxFunc([]time.Time{r.StartedAt, r.FinishedAt}, time.Time.Compare)
	}
	if was.postStart && !is.postStart {
		p.tell(at, c, hookEnd("postStart", PostStart, c, now, fact))
	}
	if was.preStop && !is.preStop {
		p.tell(at, c, hookEnd("preStop", PreStop, c, now, fact))
	}
	if exited {
		m := Moment{Kind: MomentExited, Code: new(r.Exit.ExitCode), Cause: exitCause(r, fact), Detail: r.Exit.Message}
		if !fresh {
			m.Millis = at.Sub(r.StartedAt).Milliseconds()
		}
		p.tell(at, c, m)
	}
}

func hookEnd(name string, kind OpKind, c *container, now Instant, fact Fact) Moment {
	m := Moment{Kind: MomentHookEnded, Name: name}
	failed, _ := fact.(Failed)
	done, _ := fact.(Done)
	_, resumed := fact.(Resumed)
	switch stop := c.Run.Stop; {
	case done.Op == c.op(kind):
	case failed.Op == c.op(kind):
		m.Cause, m.Detail = CauseFailed, failed.Message
	case !c.running() || kind == PostStart && c.Run.PostStart != nil:
		m.Cause = CauseOvertaken
	case kind == PreStop && now.Mono >= stop.Deadline:
		m.Cause = CauseDeadline
	case resumed && (kind == PreStop && preStopOf(c.spec).Sleep == nil || kind == PostStart && postStartOf(c.spec).Sleep == nil):
		m.Cause = CauseOvertaken
	}
	return m
}

func exitCause(r *run, fact Fact) string {
	exit, _ := fact.(Exited)
	_, resumed := fact.(Resumed)
	switch {
	case resumed:
		return CauseReboot
	case exit.ShimDied:
		return CauseShim
	case r.Exit.Reason == reasonStartError:
		return CauseStartError
	case r.Exit.Reason == reasonOOMKilled:
		return CauseOOM
	case r.Exit.Reason == reasonUnknown:
		return CauseUnknown
	case r.Stop != nil && (r.Stop.Cause != byPod || r.Stop.Signal != nil || r.Stop.Kill != nil):
		return string(r.Stop.Cause)
	default:
		return CauseItself
	}
}

func (p *Pod) tellStop(now Instant, fact Fact) {
	if stop, was := p.s.Stop, p.story.stage; stop != nil && (was == preparing || was == running) {
		m := Moment{Kind: MomentStop, Cause: CausePod, Detail: p.story.stopWhy, Millis: (stop.Deadline - now.Mono).Milliseconds()}
		if stop.Kind == broken {
			m.Detail = "its sandbox was lost"
		}
		p.tell(now.Wall, nil, m)
	} else if f, removed := fact.(Removed); removed && stop == nil && p.s.DeletedAt.Equal(now.Wall) {
		p.tell(now.Wall, nil, Moment{Kind: MomentStop, Cause: CausePod, Detail: f.Why})
	}
}

// tellSteps tells what has begun for a container.
func (p *Pod) tellSteps(now Instant, c *container, was glance, fact Fact) {
	is := glanceAt(c)
	if is.run != was.run {
		was = glance{setback: was.setback}
	}
	if is.postStart && !was.postStart {
		p.tell(now.Wall, c, Moment{Kind: MomentHook, Name: "postStart"})
	}
	if probed := c.spec.StartupProbe != nil || c.spec.ReadinessProbe != nil; probed && is.running && is.ready != was.ready {
		p.tell(now.Wall, c, readiness(is.ready))
	}
	if is.stopped && !was.stopped && c.Run.Stop.Cause != byPod {
		stop := c.Run.Stop
		m := Moment{Kind: MomentStop, Cause: string(stop.Cause), Detail: stop.Detail, Millis: (stop.Deadline - now.Mono).Milliseconds()}
		if f, probed := fact.(Probed); probed {
			state, _ := c.probe(f.Op.Kind)
			m.Detail, m.NeverPassed = f.Message, state != nil && !state.HasPassed
		}
		p.tell(now.Wall, c, m)
	}
	if is.preStop && !was.preStop {
		p.tell(now.Wall, c, Moment{Kind: MomentHook, Name: "preStop"})
	}
	if s := is.setback; s != nil && s != was.setback && s.Container != "" && s.end() > now.Mono && p.s.Stop == nil {
		p.tell(now.Wall, c, Moment{Kind: MomentBackOff, Millis: s.Delay.Milliseconds()})
	}
}

func readiness(ready bool) Moment {
	if ready {
		return Moment{Kind: MomentReady}
	}
	return Moment{Kind: MomentNotReady}
}

func (p *Pod) tellOutcome(now Instant) {
	was, is := p.story.stage, p.s.Stage
	if ready := p.isReady(); ready != p.story.ready && is == running {
		p.tell(now.Wall, nil, readiness(ready))
	}
	switch {
	case is == was:
	case is == dismantling, is == running && (was == stopping || was == withdrawing):
		p.tell(now.Wall, nil, Moment{Kind: MomentStopped})
	case is == finished:
		o := p.s.Outcome
		p.tell(now.Wall, nil, Moment{Kind: MomentFinished, Name: string(o.Phase), Cause: o.Reason, Detail: o.Message})
	case is == gone:
		p.tell(now.Wall, nil, Moment{Kind: MomentGone})
	}
}

package lifecycle

import (
	"slices"
	"time"
)

// recorder finds the moments of an Apply by comparing the state before and after
// it, so the rules need no code for the timeline. None of it is saved.
type recorder struct {
	moments []Moment
	stopWhy string

	// The pod before the fact.
	stage      stage
	ready      bool
	held       cause
	containers []snapshot
}

// snapshot is a container before a fact.
type snapshot struct {
	run                                         *run
	running, ready, postStart, preStop, stopped bool
	backoff                                     *backoff
}

func (p *Pod) takeSnapshot() {
	s := &p.recorder
	s.moments, s.stage, s.ready, s.held, s.containers = nil, p.s.Stage, p.isReady(), cause{}, s.containers[:0]
	if p.s.AdmissionWait != nil {
		s.held = *p.s.AdmissionWait
	}
	for _, c := range p.s.Containers {
		s.containers = append(s.containers, snapshotOf(c))
	}
}

func snapshotOf(c *container) snapshot {
	stopped := c.Run != nil && c.Run.Stop != nil
	return snapshot{
		run: c.Run, running: c.running(), ready: c.ready(), postStart: c.inPostStart(),
		preStop: stopped && c.running() && c.Run.Stop.PreStop != nil, stopped: stopped, backoff: c.Backoff,
	}
}

func (p *Pod) isReady() bool {
	return slices.ContainsFunc(p.s.Transitions, func(t transition) bool { return t.Type == "Ready" && t.True })
}

func (p *Pod) addMoment(at time.Time, c *container, m Moment) {
	m.At = at
	if c != nil {
		m.Container = c.Name
		if m.Run == 0 && c.Run != nil {
			m.Run = c.Run.Number
		}
	}
	p.recorder.moments = append(p.recorder.moments, m)
}

// recordMoments records causes before their effects: the fact, exits, the pod's stop, and what follows from that.
func (p *Pod) recordMoments(now Instant, fact Fact) {
	p.recordFact(now, fact)
	for i, c := range p.s.Containers {
		p.recordStartAndExit(now, c, p.recorder.containers[i], fact)
	}
	p.recordPodStop(now, fact)
	for i, c := range p.s.Containers {
		p.recordNewSteps(now, c, p.recorder.containers[i], fact)
	}
	p.recordPodChange(now)
}

func (p *Pod) recordFact(now Instant, fact Fact) {
	switch f := fact.(type) {
	case Began:
		for _, op := range f.Ops {
			if c := p.containerNamed(op.Container); op.Kind == Pull && c != nil {
				p.addMoment(now.Wall, c, Moment{Kind: MomentPull, Run: op.Run, Detail: c.spec.Image})
			} else if op.Kind == Admit && p.s.AdmissionWait == nil {
				p.addMoment(now.Wall, nil, Moment{Kind: MomentQueued})
			}
		}
	case Held:
		if held := p.s.AdmissionWait; held != nil && *held != p.recorder.held {
			p.addMoment(now.Wall, nil, Moment{Kind: MomentHeld, Cause: f.Reason, Detail: f.Message})
		}
	case Done:
		if c := p.containerNamed(f.Op.Container); f.Op.Kind == Pull && c != nil {
			p.addMoment(now.Wall, c, Moment{Kind: MomentPulled, Run: f.Op.Run, Detail: c.spec.Image})
		} else if f.Op.Kind == Admit && p.s.Stage == preparing {
			p.addMoment(now.Wall, nil, Moment{Kind: MomentAdmitted})
		} else if f.Op.Kind == Withdraw {
			p.addMoment(now.Wall, nil, Moment{Kind: MomentWithdrawn})
		}
	case SandboxCreated:
		p.addMoment(now.Wall, nil, Moment{Kind: MomentSandbox, Detail: f.PodIP})
	case Resumed:
		m := Moment{Kind: MomentResumed}
		if f.Rebooted {
			m.Cause = CauseReboot
		}
		p.addMoment(now.Wall, nil, m)
	case Failed:
		if !slices.Contains([]OpKind{PostStart, PreStop, StartupProbe, LivenessProbe, ReadinessProbe, Inspect}, f.Op.Kind) {
			p.addMoment(now.Wall, p.containerNamed(f.Op.Container), Moment{Kind: MomentFailed, Run: f.Op.Run, Name: string(f.Op.Kind), Cause: f.Reason, Detail: f.Message})
		}
	case Probed:
		p.recordProbe(now, f)
	case Signalled:
		if c := p.containerOf(f.Op); c != nil && f.Signal != "" && f.Op.Kind == Kill {
			p.addMoment(f.At, c, Moment{Kind: MomentKill, Name: f.Signal})
		} else if c != nil && f.Signal != "" {
			p.addMoment(f.At, c, Moment{Kind: MomentSignal, Name: f.Signal, Process: f.Process, Handling: f.Handling})
		}
	case Survived:
		if c := p.containerOf(f.Op); c != nil {
			p.addMoment(now.Wall, c, Moment{Kind: MomentSurvived, Detail: f.Processes})
		}
	}
}

var probeNames = map[OpKind]string{StartupProbe: "startup", LivenessProbe: "liveness", ReadinessProbe: "readiness"}

// recordProbe records only a result that differs from the one before.
func (p *Pod) recordProbe(now Instant, f Probed) {
	c := p.containerOf(f.Op)
	if c == nil {
		return
	}
	m := Moment{Kind: MomentProbePassed, Name: probeNames[f.Op.Kind]}
	if f.Outcome == ProbeFailed || f.Outcome == ProbeErrored {
		m.Kind, m.Detail = MomentProbeFailed, f.Message
	}
	if state, _ := c.probe(f.Op.Kind); state != nil && state.lastMoment != m.Kind {
		state.lastMoment = m.Kind
		p.addMoment(now.Wall, c, m)
	}
}

// recordStartAndExit records a start, the end of a hook, and an exit.
func (p *Pod) recordStartAndExit(now Instant, c *container, was snapshot, fact Fact) {
	is, r := snapshotOf(c), c.Run
	newRun := r != was.run
	if newRun && c.running() {
		p.addMoment(r.StartedAt, c, Moment{Kind: MomentStarted})
	}
	at := now.Wall
	exited := r != nil && r.Exit != nil && (newRun || was.running)
	if exited {
		// A brief process can be over before the call that started it has returned.
		at = slices.MaxFunc([]time.Time{r.StartedAt, r.FinishedAt}, time.Time.Compare)
	}
	if was.postStart && !is.postStart {
		p.addMoment(at, c, hookEnd("postStart", PostStart, c, now, fact))
	}
	if was.preStop && !is.preStop {
		p.addMoment(at, c, hookEnd("preStop", PreStop, c, now, fact))
	}
	if exited {
		m := Moment{Kind: MomentExited, Code: new(r.Exit.ExitCode), Cause: exitCause(r, fact), Detail: r.Exit.Message}
		if exit, _ := fact.(Exited); exit.ShimNeighbours > 0 {
			m.Detail = exit.sharers()
		}
		if !newRun {
			m.Millis = at.Sub(r.StartedAt).Milliseconds()
		}
		p.addMoment(at, c, m)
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

func (p *Pod) recordPodStop(now Instant, fact Fact) {
	if stop, was := p.s.Stop, p.recorder.stage; stop != nil && (was == preparing || was == running) {
		m := Moment{Kind: MomentStop, Cause: CausePod, Detail: p.recorder.stopWhy, Millis: (stop.Deadline - now.Mono).Milliseconds()}
		if stop.Kind == sandboxLost {
			m.Detail = "its sandbox was lost"
		}
		p.addMoment(now.Wall, nil, m)
	} else if f, removed := fact.(Removed); removed && stop == nil && p.s.DeletedAt.Equal(now.Wall) {
		p.addMoment(now.Wall, nil, Moment{Kind: MomentStop, Cause: CausePod, Detail: f.Why})
	}
}

// recordNewSteps records what has begun for a container: a hook, a change of readiness, a stop or a back-off.
func (p *Pod) recordNewSteps(now Instant, c *container, was snapshot, fact Fact) {
	is := snapshotOf(c)
	if is.run != was.run {
		was = snapshot{backoff: was.backoff}
	}
	if is.postStart && !was.postStart {
		p.addMoment(now.Wall, c, Moment{Kind: MomentHook, Name: "postStart"})
	}
	if probed := c.spec.StartupProbe != nil || c.spec.ReadinessProbe != nil; probed && is.running && is.ready != was.ready {
		p.addMoment(now.Wall, c, readiness(is.ready))
	}
	if is.stopped && !was.stopped && c.Run.Stop.Cause != byPod {
		stop := c.Run.Stop
		m := Moment{Kind: MomentStop, Cause: string(stop.Cause), Detail: stop.Detail, Millis: (stop.Deadline - now.Mono).Milliseconds()}
		if f, probed := fact.(Probed); probed {
			state, _ := c.probe(f.Op.Kind)
			m.Detail, m.NeverPassed = f.Message, state != nil && !state.HasPassed
		}
		p.addMoment(now.Wall, c, m)
	}
	if is.preStop && !was.preStop {
		p.addMoment(now.Wall, c, Moment{Kind: MomentHook, Name: "preStop"})
	}
	if s := is.backoff; s != nil && s != was.backoff && s.Container != "" && s.end() > now.Mono && p.s.Stop == nil {
		p.addMoment(now.Wall, c, Moment{Kind: MomentBackOff, Millis: s.Delay.Milliseconds()})
	}
}

func readiness(ready bool) Moment {
	if ready {
		return Moment{Kind: MomentReady}
	}
	return Moment{Kind: MomentNotReady}
}

func (p *Pod) recordPodChange(now Instant) {
	was, is := p.recorder.stage, p.s.Stage
	if ready := p.isReady(); ready != p.recorder.ready && is == running {
		p.addMoment(now.Wall, nil, readiness(ready))
	}
	switch {
	case is == was:
	case is == cleaningUp, is == running && (was == stopping || was == withdrawing):
		p.addMoment(now.Wall, nil, Moment{Kind: MomentStopped})
	case is == finished:
		o := p.s.Outcome
		p.addMoment(now.Wall, nil, Moment{Kind: MomentFinished, Name: string(o.Phase), Cause: o.Reason, Detail: o.Message})
	case is == gone:
		p.addMoment(now.Wall, nil, Moment{Kind: MomentGone})
	}
}

package worker_test

import (
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"podherd/lifecycle"
)

const signalGap = 2 * time.Second

// checkCall checks a call at the moment when the agent makes it.
func (m *model) checkCall(op lifecycle.Op) {
	sc, c := m.sc, m.containerNamed(op.Container)
	switch op.Kind {
	case lifecycle.Admit:
		if m.ended {
			sc.fail("finished work", "a pod that has ended asks to start again")
		} else if sc.now() < m.admitNotBefore {
			sc.fail("back-off", "an evicted pod asks to start before %v", m.admitNotBefore)
		}
	case lifecycle.RemoveScratch:
		if m.scratchOwed = false; !m.wasEvicted || m.some(m.active) {
			sc.fail("clean-up", "the emptyDirs of a pod that runs, or was not evicted, are deleted")
		}
	case lifecycle.Withdraw:
		if m.stop == nil {
			sc.fail("needless stop", "the pod is withdrawn for no reason")
		}
	case lifecycle.RemoveSandbox:
		if m.stop == nil {
			sc.fail("needless stop", "the sandbox is removed for no reason")
		} else if m.scratchOwed {
			sc.fail("clean-up", "an evicted pod keeps its emptyDirs")
		}
		restarts := func(c *container) bool { return c.app() && !c.finished && c.policy != v1.RestartPolicyNever }
		if sc.pod.Spec.RestartPolicy == v1.RestartPolicyNever && m.some(func(c *container) bool { return c.ran && !c.ephemeral }) && !m.some(restarts) {
			m.end()
		}
	case lifecycle.RemovePod:
		if sc.request.Remove == "" {
			sc.fail("needless stop", "the data of a wanted pod is removed")
		}
	case lifecycle.Pull:
		if c.restartBy = 0; sc.now() < c.notBefore {
			sc.fail("back-off", "%v comes before %v", opName(op), c.notBefore)
		}
	case lifecycle.Start:
		if m.starting != op { // else it is taken up again after a crash
			m.checkStart(c)
			m.starting, c.next = op, c.has
		}
	case lifecycle.CreateSandbox, lifecycle.Release, lifecycle.Allocate, lifecycle.Resize:
	default:
		if c.run == nil || c.run.number != op.Run {
			sc.fail("run once", "%v is not about the present run", opName(op))
		} else {
			m.checkRunCall(c, op)
		}
	}
}

func (m *model) checkStart(c *container) {
	sc, name := m.sc, c.spec.Name
	switch stop := m.stop; {
	case m.starting != lifecycle.Op{}:
		sc.fail("start order", "%s starts while %v is under way", name, opName(m.starting))
	case c.run != nil:
		sc.fail("needless restart", "%s starts while it runs", name)
	case c.finished || c.ephemeral && c.ran:
		sc.fail("finished work", "%s runs again", name)
	case c.plainInit && c.passed:
		sc.fail("run once", "%s runs twice in one start-up", name)
	case sc.now() < c.notBefore:
		sc.fail("back-off", "%s starts before %v", name, c.notBefore)
	case stop != nil && (!c.reached || !m.needed(c) || stop.broken || stop.restartAll || sc.now() >= stop.deadline):
		sc.fail("stop order", "%s starts while the pod stops", name)
	}
	if c.reached || c.ephemeral {
		return
	}
	inits := len(sc.pod.Spec.InitContainers)
	appsBegan := m.some(func(c *container) bool { return c.app() && c.reached })
	for i, before := range m.containers[:c.index] {
		switch {
		case !before.app() && !before.passed:
			sc.fail("start order", "%s starts before %s is done", name, before.spec.Name)
		case before.sidecar && i == min(c.index, inits)-1 && !appsBegan && (!before.started() || before.run.stop != nil):
			sc.fail("start order", "%s starts while %s is down", name, before.spec.Name)
		case !before.app() || m.hasFailed[before.spec.Name] || before.finished:
		case !before.reached:
			sc.fail("start order", "%s starts before %s was tried", name, before.spec.Name)
		case before.run.first && before.run.stop == nil && before.run.hooks[lifecycle.PostStart] != nil:
			sc.fail("start order", "%s starts during the postStart hook of %s", name, before.spec.Name)
		}
	}
}

// launched follows the start of a process, whether or not the agent hears of it.
func (m *model) launched(name string) {
	if m.mustNotRerun[name] {
		m.sc.fail("finished work", "%s runs again", name)
	}
	restartingAll := m.stop != nil && m.stop.restartAll
	if c := m.containerNamed(name); (c.app() || c.ephemeral) && c.policy == v1.RestartPolicyNever && len(c.spec.RestartPolicyRules) == 0 && !restartingAll {
		m.mustNotRerun[name] = true
	}
}

// checkPowerCut makes sure that a run which cannot be repeated does not count as cut short when it was not.
func (m *model) checkPowerCut() {
	m.each(func(c *container) {
		was := &m.durable.containers[c.index]
		if c.policy == v1.RestartPolicyNever && m.durable.active(was) && !m.active(c) && !m.unsaved {
			m.sc.fail("power cut", "the disk still has %s as running", c.spec.Name)
		}
	})
}

func (m *model) checkRunCall(c *container, op lifecycle.Op) {
	sc, now, r := m.sc, m.sc.now(), c.run
	if r.stop == nil && (op.Kind == lifecycle.PreStop || op.Kind == lifecycle.Signal || op.Kind == lifecycle.Kill) {
		check := "needless stop"
		for kind, p := range r.probes {
			if kind != lifecycle.ReadinessProbe && p.failures > 0 {
				check = "threshold"
			}
		}
		sc.fail(check, "%v comes though nothing calls for it yet", opName(op))
		return
	}
	switch op.Kind {
	case lifecycle.PostStart, lifecycle.PreStop:
		if hook := r.hooks[op.Kind]; hook == nil {
			sc.fail("run once", "%v comes after that hook has ended", opName(op))
		} else {
			hook.asked = true
		}
	case lifecycle.StartupProbe, lifecycle.LivenessProbe, lifecycle.ReadinessProbe:
		p := r.probes[op.Kind]
		if p.askedAt = now; now < r.since+seconds(p.InitialDelaySeconds) || r.hooks[lifecycle.PostStart] != nil || c.started() == (op.Kind == lifecycle.StartupProbe) {
			sc.fail("probe order", "%v comes out of turn", opName(op))
		}
	case lifecycle.Signal:
		switch r.stop.signalAsked = true; {
		case r.stop.refused:
			r.stop.resending = true
		case r.stop.signalled:
			sc.fail("run once", "%v is sent again", opName(op))
		case r.hooks[lifecycle.PreStop] != nil:
			sc.fail("stop order", "%v comes before the preStop hook has ended", opName(op))
		case r.stop.signalDue == 0:
			sc.fail("stop order", "%v comes while others depend on that sidecar", opName(op))
		}
	case lifecycle.Kill:
		switch r.stop.killAsked = true; {
		case now < r.stop.deadline:
			sc.fail("deadline", "%v comes before %v", opName(op), r.stop.deadline)
		case !r.stop.signalled || now < r.stop.sentAt+signalGap:
			sc.fail("deadline", "%v comes less than %v after the stop signal", opName(op), signalGap)
		}
	default:
	}
}

// checkNothingIsLate allows no delay but the time for which the agent was down.
func (m *model) checkNothingIsLate() {
	sc := m.sc
	late := func(due time.Duration) bool { return max(due, m.upSince, 1) < sc.now() }
	m.each(func(c *container) {
		name := c.spec.Name
		if c.restartBy != 0 && late(c.restartBy) {
			sc.fail("back-off", "%s was not restarted at %v", name, c.restartBy)
		}
		if c.run == nil {
			return
		}
		stop, preStop := c.run.stop, c.run.hooks[lifecycle.PreStop]
		if stop == nil {
			return
		}
		check := "deadline"
		if stop.byProbe && !stop.signalAsked {
			check = "threshold"
		}
		switch {
		case preStop != nil && preStop.Sleep == nil && !preStop.asked && late(stop.since):
			sc.fail(check, "the preStop hook of %s did not begin at %v", name, stop.since)
		case !stop.signalAsked && stop.signalDue != 0 && late(stop.signalDue):
			sc.fail(check, "%s was not signalled at %v", name, stop.signalDue)
		case !stop.signalAsked && late(max(stop.deadline, stop.since)):
			sc.fail(check, "%s was not signalled by %v", name, stop.deadline)
		case stop.signalled && !stop.resending && !stop.killAsked && late(max(stop.deadline, stop.confirmedAt+signalGap, stop.since)):
			sc.fail(check, "%s was not killed at %v", name, max(stop.deadline, stop.confirmedAt+signalGap))
		}
	})
}

func (m *model) checkReadiness(pod *v1.Pod) {
	if m.sc.fromAPIServer {
		m.checkStatus(pod)
	}
	for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if c := m.containerNamed(status.Name); !c.plainInit && status.Ready != c.ready() {
			m.sc.fail("threshold", "%s shows ready: %t", status.Name, status.Ready)
		}
	}
}

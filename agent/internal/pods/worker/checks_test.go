package worker_test

import (
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"podherd/lifecycle"
)

const signalGap = 2 * time.Second

// asked judges a call at the moment when the agent makes it.
func (o *oracle) asked(op lifecycle.Op) {
	h, c := o.h, o.named(op.Container)
	switch op.Kind {
	case lifecycle.Admit:
		if o.ended {
			h.fail("finished work", "a pod that has ended asks to start again")
		}
	case lifecycle.Withdraw:
		if o.stop == nil {
			h.fail("needless stop", "the pod is withdrawn for no reason")
		}
	case lifecycle.RemoveSandbox:
		if o.stop == nil {
			h.fail("needless stop", "the sandbox is removed for no reason")
		}
		restarts := func(c *container) bool { return c.app() && !c.retired && c.policy != v1.RestartPolicyNever }
		if h.pod.Spec.RestartPolicy == v1.RestartPolicyNever && o.some(func(c *container) bool { return c.ran }) && !o.some(restarts) {
			o.end()
		}
	case lifecycle.RemovePod:
		if h.request.Remove == "" {
			h.fail("needless stop", "the data of a wanted pod is removed")
		}
	case lifecycle.Pull:
		if c.restartBy = 0; h.now() < c.notBefore {
			h.fail("back-off", "%v comes before %v", named(op), c.notBefore)
		}
	case lifecycle.Start:
		if o.starting != op { // else it is taken up again after a crash
			o.checkStart(c)
			o.starting = op
		}
	case lifecycle.CreateSandbox, lifecycle.Release:
	default:
		if c.run == nil || c.run.number != op.Run {
			h.fail("run once", "%v is not about the present run", named(op))
		} else {
			o.askedOfRun(c, op)
		}
	}
}

func (o *oracle) checkStart(c *container) {
	h, name := o.h, c.spec.Name
	switch stop := o.stop; {
	case o.starting != lifecycle.Op{}:
		h.fail("start order", "%s starts while %v is under way", name, named(o.starting))
	case c.run != nil:
		h.fail("needless restart", "%s starts while it runs", name)
	case c.retired:
		h.fail("finished work", "%s runs again", name)
	case c.plainInit && c.passed:
		h.fail("run once", "%s runs twice in one start-up", name)
	case h.now() < c.notBefore:
		h.fail("back-off", "%s starts before %v", name, c.notBefore)
	case stop != nil && (!c.reached || !o.needed(c) || stop.broken || stop.restartAll || h.now() >= stop.deadline):
		h.fail("stop order", "%s starts while the pod stops", name)
	}
	if c.reached {
		return
	}
	inits := len(h.pod.Spec.InitContainers)
	appsBegan := o.some(func(c *container) bool { return c.app() && c.reached })
	for i, before := range o.containers[:c.index] {
		switch {
		case !before.app() && !before.passed:
			h.fail("start order", "%s starts before %s is done", name, before.spec.Name)
		case before.sidecar && i == min(c.index, inits)-1 && !appsBegan && (!before.started() || before.run.stop != nil):
			h.fail("start order", "%s starts while %s is down", name, before.spec.Name)
		case !before.app() || o.troubled[before.spec.Name] || before.retired:
		case !before.reached:
			h.fail("start order", "%s starts before %s was tried", name, before.spec.Name)
		case before.run.first && before.run.stop == nil && before.run.hooks[lifecycle.PostStart] != nil:
			h.fail("start order", "%s starts during the postStart hook of %s", name, before.spec.Name)
		}
	}
}

// launched follows the birth of a process, whether or not the agent hears of it.
func (o *oracle) launched(name string) {
	if o.spent[name] {
		o.h.fail("finished work", "%s runs again", name)
	}
	restartingAll := o.stop != nil && o.stop.restartAll
	if c := o.named(name); c.app() && c.policy == v1.RestartPolicyNever && len(c.spec.RestartPolicyRules) == 0 && !restartingAll {
		o.spent[name] = true
	}
}

// checkPowerCut makes sure that a run which cannot be repeated does not count as cut short when it was not.
func (o *oracle) checkPowerCut() {
	o.each(func(c *container) {
		was := &o.lasting.containers[c.index]
		if c.policy == v1.RestartPolicyNever && o.lasting.active(was) && !o.active(c) && !o.unsaved {
			o.h.fail("power cut", "the disk still has %s as running", c.spec.Name)
		}
	})
}

func (o *oracle) askedOfRun(c *container, op lifecycle.Op) {
	h, now, r := o.h, o.h.now(), c.run
	if r.stop == nil && (op.Kind == lifecycle.PreStop || op.Kind == lifecycle.Signal || op.Kind == lifecycle.Kill) {
		check := "needless stop"
		for kind, p := range r.probes {
			if kind != lifecycle.ReadinessProbe && p.failures > 0 {
				check = "threshold"
			}
		}
		h.fail(check, "%v comes though nothing calls for it yet", named(op))
		return
	}
	switch op.Kind {
	case lifecycle.PostStart, lifecycle.PreStop:
		if hook := r.hooks[op.Kind]; hook == nil {
			h.fail("run once", "%v comes after that hook has ended", named(op))
		} else {
			hook.asked = true
		}
	case lifecycle.StartupProbe, lifecycle.LivenessProbe, lifecycle.ReadinessProbe:
		p := r.probes[op.Kind]
		if p.askedAt = now; now < r.since+seconds(p.InitialDelaySeconds) || r.hooks[lifecycle.PostStart] != nil || c.started() == (op.Kind == lifecycle.StartupProbe) {
			h.fail("probe order", "%v comes out of turn", named(op))
		}
	case lifecycle.Signal:
		switch r.stop.signalAsked = true; {
		case r.stop.refused:
			r.stop.resending = true
		case r.stop.signalled:
			h.fail("run once", "%v is sent again", named(op))
		case r.hooks[lifecycle.PreStop] != nil:
			h.fail("stop order", "%v comes before the preStop hook has ended", named(op))
		case r.stop.signalDue == 0:
			h.fail("stop order", "%v comes while others depend on that sidecar", named(op))
		}
	case lifecycle.Kill:
		switch r.stop.killAsked = true; {
		case now < r.stop.deadline:
			h.fail("deadline", "%v comes before %v", named(op), r.stop.deadline)
		case !r.stop.signalled || now < r.stop.sentAt+signalGap:
			h.fail("deadline", "%v comes less than %v after the stop signal", named(op), signalGap)
		}
	default:
	}
}

// checkNothingIsLate allows no delay but the time for which the agent was down.
func (o *oracle) checkNothingIsLate() {
	h := o.h
	late := func(due time.Duration) bool { return max(due, o.upSince, 1) < h.now() }
	o.each(func(c *container) {
		name := c.spec.Name
		if c.restartBy != 0 && late(c.restartBy) {
			h.fail("back-off", "%s was not restarted at %v", name, c.restartBy)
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
			h.fail(check, "the preStop hook of %s did not begin at %v", name, stop.since)
		case !stop.signalAsked && stop.signalDue != 0 && late(stop.signalDue):
			h.fail(check, "%s was not signalled at %v", name, stop.signalDue)
		case !stop.signalAsked && late(max(stop.deadline, stop.since)):
			h.fail(check, "%s was not signalled by %v", name, stop.deadline)
		case stop.signalled && !stop.resending && !stop.killAsked && late(max(stop.deadline, stop.confirmedAt+signalGap, stop.since)):
			h.fail(check, "%s was not killed at %v", name, max(stop.deadline, stop.confirmedAt+signalGap))
		}
	})
}

func (o *oracle) checkReadiness(pod *v1.Pod) {
	for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if c := o.named(status.Name); !c.plainInit && status.Ready != c.ready() {
			o.h.fail("threshold", "%s shows ready: %t", status.Name, status.Ready)
		}
	}
}

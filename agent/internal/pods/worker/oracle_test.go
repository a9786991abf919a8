package worker_test

import (
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"podherd/agent/internal/pods/worker"
	"podherd/lifecycle"
)

// oracle works out what should happen from the spec, the requests, and the calls
// and results that pass between agent and machine. It never reads the
// lifecycle's state, and a crash of the agent takes nothing from it.
type oracle struct {
	h     *history
	grace time.Duration
	knowledge
	// lasting is what was known at the last synced save, and so after a power cut.
	lasting knowledge
	unsaved bool // a synced save is owed
	// spent holds the apps that must not run again, whatever a power cut undid.
	spent map[string]bool
	// troubled holds the containers that have failed or exited, and so may lose their place in line.
	troubled map[string]bool

	upSince time.Duration
	stop    *podStop
}

type knowledge struct {
	containers []container
	starting   lifecycle.Op // asked for, and not answered
	admitted   bool
	expiry     time.Duration // zero if there is none
	ended      bool
}

func (k *knowledge) clone() knowledge {
	copied := *k
	copied.containers = slices.Clone(k.containers)
	return copied
}

type container struct {
	spec               *v1.Container
	index              int
	plainInit, sidecar bool
	policy             v1.RestartPolicy

	run          *run // while it is not known to have exited
	ran, retired bool
	// In this start-up: it has had a run; it has once let the next container start.
	reached, passed bool

	nextDelay, notBefore time.Duration
	restartBy            time.Duration // zero if no restart is awaited
}

type run struct {
	number         int
	since          time.Duration
	first, revived bool
	hooks          map[lifecycle.OpKind]*hook // those that have not ended
	probes         map[lifecycle.OpKind]*probe
	stop           *runStop
}

type hook struct {
	*v1.LifecycleHandler
	since time.Duration
	asked bool
}

type probe struct {
	*v1.Probe
	askedAt          time.Duration
	passes, failures int32 // in a row
	good             bool
}

type podStop struct {
	since, deadline    time.Duration
	restartAll, broken bool
	withdrawn          bool
}

type runStop struct {
	byPod, byProbe         bool
	since, deadline        time.Duration // since is when the deadline was set
	signalDue              time.Duration // zero until its turn has come
	signalAsked, killAsked bool
	signalled              bool
	refused, resending     bool // the last stop signal could not be sent; another is on its way
	sentAt, confirmedAt    time.Duration
}

func seconds[N int32 | int64](n N) time.Duration { return time.Duration(n) * time.Second }

func newOracle(h *history) *oracle {
	spec := &h.pod.Spec
	o := &oracle{h: h, grace: seconds(*spec.TerminationGracePeriodSeconds), spent: map[string]bool{}, troubled: map[string]bool{}}
	for i, s := range slices.Concat(spec.InitContainers, spec.Containers) {
		c := container{spec: &s, index: i, policy: spec.RestartPolicy}
		if s.RestartPolicy != nil {
			c.policy = v1.RestartPolicy(*s.RestartPolicy)
		}
		if i < len(spec.InitContainers) {
			c.sidecar = s.RestartPolicy != nil && c.policy == v1.RestartPolicyAlways
			c.plainInit = !c.sidecar
		}
		o.containers = append(o.containers, c)
	}
	o.lasting = o.clone()
	return o
}

func (o *oracle) named(name string) *container {
	if i := slices.IndexFunc(o.containers, func(c container) bool { return c.spec.Name == name }); i >= 0 {
		return &o.containers[i]
	}
	return nil
}

func (o *oracle) some(test func(c *container) bool) bool {
	for i := range o.containers {
		if test(&o.containers[i]) {
			return true
		}
	}
	return false
}

func (o *oracle) each(visit func(c *container)) {
	for i := range o.containers {
		visit(&o.containers[i])
	}
}

func (c *container) app() bool { return !c.plainInit && !c.sidecar }

func (c *container) started() bool {
	return c.run != nil && c.run.hooks[lifecycle.PostStart] == nil && c.run.passes(lifecycle.StartupProbe)
}

func (c *container) ready() bool { return c.started() && c.run.passes(lifecycle.ReadinessProbe) }

func (r *run) passes(kind lifecycle.OpKind) bool { return r.probes[kind] == nil || r.probes[kind].good }

func (k *knowledge) active(c *container) bool {
	return c.run != nil || k.starting.Container == c.spec.Name
}

// needed reports whether c is a sidecar that something still depends on.
func (o *oracle) needed(c *container) bool {
	return c.sidecar && o.some(func(other *container) bool { return o.active(other) && (!other.sidecar || other.index > c.index) })
}

func (o *oracle) requested(request worker.Request) {
	if request.Remove != "" {
		o.expiry = 0
	}
	if request.Remove != "" || request.Drain != "" {
		o.stopPod(max(o.grace, time.Second))
		o.advance()
	}
}

func (o *oracle) stopPod(grace time.Duration) {
	now := o.h.now()
	if o.stop == nil {
		o.stop = &podStop{since: now, deadline: now + grace}
	}
	o.stop.deadline, o.stop.restartAll = min(o.stop.deadline, now+grace), false
	o.each(func(c *container) { c.restartBy = 0 })
}

func (o *oracle) end() {
	o.ended, o.expiry = true, 0
	o.stopPod(o.grace)
}

func (o *oracle) sandboxLost() {
	o.stopPod(o.grace)
	o.stop.broken = true
}

func (o *oracle) startUp() {
	o.stop = nil
	o.each(func(c *container) { c.reached, c.passed = false, false })
}

// advance draws the conclusions that need no further result.
func (o *oracle) advance() {
	now := o.h.now()
	if o.expiry != 0 && now >= o.expiry {
		o.end()
	}
	stop := o.stop
	if stop != nil && now >= max(stop.deadline, stop.since+time.Second) {
		stop.withdrawn = true
	}
	o.each(func(c *container) {
		r := c.run
		if r == nil {
			return
		}
		if h := r.hooks[lifecycle.PostStart]; r.stop == nil && h.slept(now) {
			delete(r.hooks, lifecycle.PostStart)
		}
		c.passed = c.passed || c.sidecar && c.started()
		if stop != nil && stop.withdrawn {
			if r.stop != nil && stop.deadline < r.stop.deadline {
				r.stop.since, r.stop.deadline = now, stop.deadline
			} else if r.stop == nil && (!r.revived || !o.needed(c) || now >= stop.deadline) {
				o.stopRun(c, runStop{byPod: true, deadline: stop.deadline})
			}
		}
		if r.stop == nil {
			return
		}
		if now >= r.stop.deadline || r.hooks[lifecycle.PreStop].slept(now) {
			delete(r.hooks, lifecycle.PreStop)
		}
		turn := !r.stop.byPod || !o.needed(c) || now >= r.stop.deadline
		if turn && r.hooks[lifecycle.PreStop] == nil && r.stop.signalDue == 0 {
			r.stop.signalDue = max(now, 1)
		}
	})
	if stop != nil && stop.restartAll && stop.withdrawn && !o.some(o.active) {
		o.startUp()
	}
}

func (h *hook) slept(now time.Duration) bool {
	return h != nil && h.Sleep != nil && now >= h.since+seconds(h.Sleep.Seconds)
}

func (o *oracle) beginHook(c *container, kind lifecycle.OpKind) {
	if spec := handler(c.spec, kind); spec != nil {
		c.run.hooks[kind] = &hook{LifecycleHandler: spec, since: o.h.now()}
	}
}

func (o *oracle) stopRun(c *container, stop runStop) {
	stop.since = o.h.now()
	c.run.stop = &stop
	o.beginHook(c, lifecycle.PreStop)
}

// told takes in a result that the agent has had, and had the chance to save.
func (o *oracle) told(op lifecycle.Op, fact lifecycle.Fact) {
	now, c := o.h.now(), o.named(op.Container)
	_, failed := fact.(lifecycle.Failed)
	switch op.Kind {
	case lifecycle.Admit:
		if failed {
			return
		}
		if limit := o.h.pod.Spec.ActiveDeadlineSeconds; limit != nil && !o.admitted {
			o.expiry = now + seconds(*limit)
		}
		o.admitted = true
		o.startUp()
	case lifecycle.Withdraw:
		if o.stop != nil {
			o.stop.withdrawn = true
		}
	case lifecycle.Pull:
		if failed {
			o.troubled[op.Container], c.notBefore = true, now+10*time.Second
		}
	case lifecycle.Start:
		o.startEnded(c, op, fact)
	default:
		if c != nil && c.run != nil && c.run.number == op.Run {
			o.toldOfRun(c, op.Kind, fact, failed)
		}
	}
}

func (o *oracle) startEnded(c *container, op lifecycle.Op, fact lifecycle.Fact) {
	o.starting = lifecycle.Op{}
	switch fact.(type) {
	case lifecycle.Failed:
		o.troubled[op.Container] = true
		return
	case lifecycle.SandboxLost:
		o.sandboxLost()
		return
	}
	c.run = &run{
		number: op.Run, since: o.h.now(), first: !c.reached, revived: c.reached && o.stop != nil && o.stop.withdrawn,
		hooks: map[lifecycle.OpKind]*hook{}, probes: map[lifecycle.OpKind]*probe{},
	}
	c.ran, c.reached = true, true
	o.beginHook(c, lifecycle.PostStart)
	for kind, spec := range map[lifecycle.OpKind]*v1.Probe{
		lifecycle.StartupProbe: c.spec.StartupProbe, lifecycle.LivenessProbe: c.spec.LivenessProbe, lifecycle.ReadinessProbe: c.spec.ReadinessProbe,
	} {
		if spec != nil {
			c.run.probes[kind] = &probe{Probe: spec}
		}
	}
	if _, failed := fact.(lifecycle.StartFailed); failed {
		o.exited(c, 128, o.h.now())
	}
}

func (o *oracle) toldOfRun(c *container, kind lifecycle.OpKind, fact lifecycle.Fact, failed bool) {
	now, r := o.h.now(), c.run
	switch f := fact.(type) {
	case lifecycle.Exited:
		o.exited(c, f.Code, f.FinishedAt.Sub(o.h.began))
		if f.ShimDied {
			o.sandboxLost()
		}
	case lifecycle.Probed:
		o.probed(c, kind, f.Outcome)
	}
	switch {
	case kind == lifecycle.PostStart && failed:
		o.stopRun(c, runStop{deadline: now + o.grace})
	case kind == lifecycle.PostStart || kind == lifecycle.PreStop:
		delete(r.hooks, kind)
	case kind == lifecycle.Signal:
		r.stop.signalled, r.stop.sentAt, r.stop.confirmedAt = true, now, now
		r.stop.refused, r.stop.resending = failed, false
		if sent, ok := fact.(lifecycle.Signalled); ok {
			r.stop.sentAt = sent.At.Sub(o.h.began)
		}
	}
}

func (o *oracle) probed(c *container, kind lifecycle.OpKind, result lifecycle.ProbeOutcome) {
	p := c.run.probes[kind]
	switch {
	case result == lifecycle.ProbeErrored:
	case result != lifecycle.ProbeFailed:
		p.passes, p.failures = p.passes+1, 0
		p.good = p.good || p.passes >= p.SuccessThreshold
	case kind == lifecycle.StartupProbe && p.askedAt < c.run.since+seconds(p.PeriodSeconds):
	default:
		if p.passes, p.failures = 0, p.failures+1; p.failures < p.FailureThreshold {
			return
		}
		p.good = false
		if kind != lifecycle.ReadinessProbe && o.stop == nil && c.run.stop == nil {
			grace := o.grace
			if p.TerminationGracePeriodSeconds != nil {
				grace = seconds(*p.TerminationGracePeriodSeconds)
			}
			o.stopRun(c, runStop{byProbe: true, deadline: o.h.now() + grace})
		}
	}
}

func (o *oracle) exited(c *container, code int32, at time.Duration) {
	r := c.run
	c.run, o.troubled[c.spec.Name] = nil, true
	if o.stop != nil && o.stop.restartAll {
		return
	}
	if o.stop != nil && r.stop != nil && (!c.sidecar || r.stop.signalled) {
		o.cutShort(c)
		return
	}
	failed := code != 0 || r.stop != nil && r.stop.byProbe
	again := c.policy == v1.RestartPolicyAlways && !c.plainInit || c.policy != v1.RestartPolicyNever && failed
	all := false
	for _, rule := range c.spec.RestartPolicyRules {
		if slices.Contains(rule.ExitCodes.Values, code) == (rule.ExitCodes.Operator == v1.ContainerRestartRuleOnExitCodesOpIn) {
			again, all = true, rule.Action == v1.ContainerRestartRuleActionRestartAllContainers
		}
	}
	switch {
	case again:
		o.backOff(c, r.since, max(at, r.since))
	case c.plainInit && !failed:
		c.passed = true
	default:
		o.retire(c)
	}
	if all && o.stop == nil {
		o.stopPod(0)
		o.stop.restartAll = true
		o.each(func(c *container) { c.retired = false })
		clear(o.spent)
	}
}

func (o *oracle) backOff(c *container, began, ended time.Duration) {
	if ended-began > 10*time.Minute {
		c.nextDelay = 0
	}
	c.notBefore = ended + min(c.nextDelay, o.h.maxBackoff)
	c.nextDelay = min(max(2*c.nextDelay, 10*time.Second), o.h.maxBackoff)
	if o.stop == nil {
		c.restartBy = max(c.notBefore, o.h.now())
	}
}

// cutShort ends a run that had no chance to finish its work.
func (o *oracle) cutShort(c *container) {
	if c.policy == v1.RestartPolicyNever {
		o.retire(c)
	}
}

func (o *oracle) retire(c *container) {
	c.retired = true
	if c.plainInit || !o.some(func(c *container) bool { return c.app() && !c.retired }) {
		o.end()
	}
}

// resumed follows the agent's start. The answer to a hook's request went with the agent before.
func (o *oracle) resumed(sandboxLost bool) {
	o.upSince = o.h.now()
	o.each(func(c *container) {
		if c.run == nil {
			return
		}
		for kind, h := range c.run.hooks {
			if h.asked && h.HTTPGet != nil && (kind == lifecycle.PreStop || c.run.stop == nil) {
				delete(c.run.hooks, kind)
			}
		}
	})
	o.advance()
	if sandboxLost {
		o.sandboxLost()
	}
}

func (o *oracle) rebooted() {
	o.checkPowerCut()
	o.knowledge, o.unsaved = o.lasting.clone(), true
	o.sandboxLost()
	o.each(func(c *container) {
		if o.active(c) {
			c.ran = true
			o.cutShort(c)
		}
		c.run, c.nextDelay, c.notBefore = nil, 0, 0
	})
	o.starting = lifecycle.Op{}
}

// saved follows each step of the agent. Finished work counts from when the disk could have taken it.
func (o *oracle) saved(synced, failed bool) {
	if synced {
		o.lasting, o.unsaved = o.clone(), false
	}
	o.unsaved = o.unsaved || failed
	o.each(func(c *container) {
		if failed {
			o.troubled[c.spec.Name] = true // its start may have been refused
		} else if c.retired && c.app() && !o.unsaved {
			o.spent[c.spec.Name] = true
		}
	})
}

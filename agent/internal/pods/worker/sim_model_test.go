package worker_test

import (
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"podherd/agent/internal/pods/worker"
	"podherd/lifecycle"
)

// model is a second, independent model of a pod. It works out what should happen from the spec, the requests, and the calls
// and results that pass between agent and machine. It never reads the
// lifecycle's state, and a crash of the agent takes nothing from it.
type model struct {
	sc    *scenario
	grace time.Duration
	modelState
	// durable is what was known at the last synced save, and so after a power cut.
	durable modelState
	unsaved bool // a synced save is owed
	// mustNotRerun holds the apps that must not run again, whatever a power cut undid.
	mustNotRerun map[string]bool
	// hasFailed holds the containers that have failed or exited, and so may lose their place in line.
	hasFailed map[string]bool

	upSince time.Duration
	stop    *podStop

	// Of evictions. A reboot ends the back-off, and may lose an eviction that the disk did not take.
	wasEvicted, scratchOwed bool
	admitNotBefore          time.Duration
}

type modelState struct {
	containers        []container
	starting          lifecycle.Op // asked for, and not answered
	known             *v1.Pod      // the latest version that the agent has had
	admitted, deleted bool
	admittedAt        time.Duration
	deletionGrace     time.Duration
	expiry            time.Duration // zero if there is none
	ended             bool
	// scratchGone says that the emptyDirs were deleted since the pod was last admitted.
	scratchGone bool
}

func (k *modelState) clone() modelState {
	copied := *k
	copied.containers = slices.Clone(k.containers)
	return copied
}

type container struct {
	spec               *v1.Container
	index              int
	plainInit, sidecar bool
	ephemeral          bool
	policy             v1.RestartPolicy

	has, next settings // what a run should have, and what the start under way gives it

	run           *run // while it is not known to have exited
	ran, finished bool
	// In this start-up: it has had a run; it has once let the next container start.
	reached, passed bool

	nextDelay, notBefore time.Duration
	restartBy            time.Duration // zero if no restart is awaited
}

type run struct {
	number                 int
	since                  time.Duration
	first, restartedInStop bool
	hooks                  map[lifecycle.OpKind]*hook // those that have not ended
	probes                 map[lifecycle.OpKind]*probe
	stop                   *runStop
	has                    settings
	replaceAt              time.Duration // zero unless it is outdated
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
	byPod, byProbe, byUpdate bool
	since, deadline          time.Duration // since is when the deadline was set
	signalDue                time.Duration // zero until its turn has come
	signalAsked, killAsked   bool
	signalled                bool
	refused, resending       bool // the last stop signal could not be sent; another is on its way
	sentAt, confirmedAt      time.Duration
}

func seconds[N int32 | int64](n N) time.Duration { return time.Duration(n) * time.Second }

func newModel(sc *scenario) *model {
	spec := &sc.pod.Spec
	m := &model{sc: sc, grace: seconds(*spec.TerminationGracePeriodSeconds), mustNotRerun: map[string]bool{}, hasFailed: map[string]bool{}}
	for i, s := range slices.Concat(spec.InitContainers, spec.Containers) {
		c := container{spec: &s, index: i, policy: spec.RestartPolicy}
		if s.RestartPolicy != nil {
			c.policy = v1.RestartPolicy(*s.RestartPolicy)
		}
		if i < len(spec.InitContainers) {
			c.sidecar = s.RestartPolicy != nil && c.policy == v1.RestartPolicyAlways
			c.plainInit = !c.sidecar
		}
		m.containers = append(m.containers, c)
	}
	for _, name := range ephemeralNames {
		m.containers = append(m.containers, container{spec: &v1.Container{Name: name}, index: len(m.containers), ephemeral: true, policy: v1.RestartPolicyNever})
	}
	m.durable = m.clone()
	return m
}

func (m *model) containerNamed(name string) *container {
	if i := slices.IndexFunc(m.containers, func(c container) bool { return c.spec.Name == name }); i >= 0 {
		return &m.containers[i]
	}
	return nil
}

func (m *model) some(test func(c *container) bool) bool {
	for i := range m.containers {
		if test(&m.containers[i]) {
			return true
		}
	}
	return false
}

func (m *model) each(visit func(c *container)) {
	for i := range m.containers {
		visit(&m.containers[i])
	}
}

func (c *container) app() bool { return !c.plainInit && !c.sidecar && !c.ephemeral }

func (c *container) started() bool {
	return c.run != nil && c.run.hooks[lifecycle.PostStart] == nil && c.run.passes(lifecycle.StartupProbe)
}

func (c *container) ready() bool { return c.started() && c.run.passes(lifecycle.ReadinessProbe) }

func (r *run) passes(kind lifecycle.OpKind) bool { return r.probes[kind] == nil || r.probes[kind].good }

func (k *modelState) active(c *container) bool {
	return c.run != nil || k.starting.Container == c.spec.Name
}

// needed reports whether c is a sidecar that something still depends on.
func (m *model) needed(c *container) bool {
	return c.sidecar && m.some(func(other *container) bool {
		return m.active(other) && !other.ephemeral && (!other.sidecar || other.index > c.index)
	})
}

func (m *model) requested(request worker.Request) {
	if request.Written != m.known {
		m.updated(request.Written)
	}
	if grace := request.Written.DeletionGracePeriodSeconds; grace != nil && (!m.deleted || seconds(*grace) < m.deletionGrace) {
		m.deleted, m.deletionGrace, m.expiry = true, seconds(*grace), 0
		m.stopPod(m.deletionGrace)
		m.advance()
	} else if request.Remove != "" && !m.deleted {
		m.deleted, m.deletionGrace, m.expiry = true, m.grace, 0
		m.stopPod(max(m.grace, time.Second))
		m.advance()
	}
	if request.Drain != "" {
		m.stopPod(max(m.grace, time.Second))
		m.advance()
	}
}

func (m *model) stopPod(grace time.Duration) {
	now := m.sc.now()
	if m.stop == nil {
		m.stop = &podStop{since: now, deadline: now + grace}
	}
	m.stop.deadline, m.stop.restartAll = min(m.stop.deadline, now+grace), false
	m.each(func(c *container) { c.restartBy = 0 })
}

func (m *model) evicted(maxGrace time.Duration) {
	if m.wasEvicted = true; m.admitted && m.stop == nil {
		m.scratchOwed, m.admitNotBefore = true, m.sc.now()+min(10*time.Second, m.sc.maxBackoff)
	}
	m.stopPod(max(min(m.grace, maxGrace), time.Second))
}

func (m *model) end() {
	m.ended, m.expiry = true, 0
	m.stopPod(m.grace)
}

func (m *model) sandboxLost() {
	m.stopPod(m.grace)
	m.stop.broken = true
}

func (m *model) startUp() {
	m.stop = nil
	m.each(func(c *container) { c.reached, c.passed = false, false })
}

// advance draws the conclusions that need no further result.
func (m *model) advance() {
	now := m.sc.now()
	if m.expiry != 0 && now >= m.expiry {
		m.end()
	}
	stop := m.stop
	if stop != nil && now >= max(stop.deadline, stop.since+time.Second) {
		stop.withdrawn = true
	}
	m.each(func(c *container) {
		r := c.run
		if r == nil {
			return
		}
		if hk := r.hooks[lifecycle.PostStart]; r.stop == nil && hk.slept(now) {
			delete(r.hooks, lifecycle.PostStart)
		}
		m.replaceIfOutdated(c)
		c.passed = c.passed || c.sidecar && c.started()
		if stop != nil && stop.withdrawn {
			if r.stop != nil && stop.deadline < r.stop.deadline {
				r.stop.since, r.stop.deadline = now, stop.deadline
			} else if r.stop == nil && (!r.restartedInStop || !m.needed(c) || now >= stop.deadline) {
				m.stopRun(c, runStop{byPod: true, deadline: stop.deadline})
			}
		}
		if r.stop == nil {
			return
		}
		if now >= r.stop.deadline || r.hooks[lifecycle.PreStop].slept(now) {
			delete(r.hooks, lifecycle.PreStop)
		}
		turn := !r.stop.byPod || !m.needed(c) || now >= r.stop.deadline
		if turn && r.hooks[lifecycle.PreStop] == nil && r.stop.signalDue == 0 {
			r.stop.signalDue = max(now, 1)
		}
	})
	if stop != nil && stop.restartAll && stop.withdrawn && !m.some(m.active) {
		m.startUp()
	}
}

func (hk *hook) slept(now time.Duration) bool {
	return hk != nil && hk.Sleep != nil && now >= hk.since+seconds(hk.Sleep.Seconds)
}

func (m *model) beginHook(c *container, kind lifecycle.OpKind) {
	if spec := handler(c.spec, kind); spec != nil {
		c.run.hooks[kind] = &hook{LifecycleHandler: spec, since: m.sc.now()}
	}
}

func (m *model) stopRun(c *container, stop runStop) {
	stop.since = m.sc.now()
	c.run.stop = &stop
	m.beginHook(c, lifecycle.PreStop)
}

// gotResult takes in a result that the agent has had, and had the chance to save.
func (m *model) gotResult(op lifecycle.Op, fact lifecycle.Fact) {
	now, c := m.sc.now(), m.containerNamed(op.Container)
	_, failed := fact.(lifecycle.Failed)
	switch op.Kind {
	case lifecycle.Admit:
		if failed {
			return
		}
		if limit := m.known.Spec.ActiveDeadlineSeconds; limit != nil && !m.admitted {
			m.expiry = now + seconds(*limit)
		}
		if !m.admitted {
			m.admittedAt = now
		}
		m.each(func(c *container) {
			if m.scratchGone && c.policy != v1.RestartPolicyNever {
				c.finished = false
				delete(m.mustNotRerun, c.spec.Name)
			}
		})
		m.admitted, m.scratchGone = true, false
		m.startUp()
	case lifecycle.Allocate:
		if !failed {
			m.allocated()
		}
	case lifecycle.RemoveScratch:
		m.scratchGone = true
	case lifecycle.Withdraw:
		if m.stop != nil {
			m.stop.withdrawn = true
		}
	case lifecycle.Pull:
		if failed {
			m.hasFailed[op.Container], c.notBefore = true, now+10*time.Second
		}
	case lifecycle.Start:
		m.startEnded(c, op, fact)
	default:
		if c != nil && c.run != nil && c.run.number == op.Run {
			m.gotRunResult(c, op.Kind, fact, failed)
		}
	}
}

func (m *model) startEnded(c *container, op lifecycle.Op, fact lifecycle.Fact) {
	m.starting = lifecycle.Op{}
	switch fact.(type) {
	case lifecycle.Failed:
		m.hasFailed[op.Container] = true
		return
	case lifecycle.SandboxLost:
		m.sandboxLost()
		return
	}
	c.run = &run{
		number: op.Run, has: c.next, since: m.sc.now(), first: !c.reached, restartedInStop: c.reached && m.stop != nil && m.stop.withdrawn,
		hooks: map[lifecycle.OpKind]*hook{}, probes: map[lifecycle.OpKind]*probe{},
	}
	c.ran, c.reached = true, true
	m.beginHook(c, lifecycle.PostStart)
	for kind, spec := range map[lifecycle.OpKind]*v1.Probe{
		lifecycle.StartupProbe: c.spec.StartupProbe, lifecycle.LivenessProbe: c.spec.LivenessProbe, lifecycle.ReadinessProbe: c.spec.ReadinessProbe,
	} {
		if spec != nil {
			c.run.probes[kind] = &probe{Probe: spec}
		}
	}
	if _, failed := fact.(lifecycle.StartFailed); failed {
		m.exited(c, 128, m.sc.now())
	}
}

func (m *model) gotRunResult(c *container, kind lifecycle.OpKind, fact lifecycle.Fact, failed bool) {
	now, r := m.sc.now(), c.run
	switch f := fact.(type) {
	case lifecycle.Exited:
		m.exited(c, f.Code, f.FinishedAt.Sub(m.sc.began))
		if f.ShimDied {
			m.sandboxLost()
		}
	case lifecycle.Probed:
		m.probed(c, kind, f.Outcome)
	}
	switch {
	case kind == lifecycle.PostStart && failed:
		m.stopRun(c, runStop{deadline: now + m.grace})
	case kind == lifecycle.PostStart || kind == lifecycle.PreStop:
		delete(r.hooks, kind)
	case kind == lifecycle.Signal:
		r.stop.signalled, r.stop.sentAt, r.stop.confirmedAt = true, now, now
		r.stop.refused, r.stop.resending = failed, false
		if sent, ok := fact.(lifecycle.Signalled); ok {
			r.stop.sentAt = sent.At.Sub(m.sc.began)
		}
	}
}

func (m *model) probed(c *container, kind lifecycle.OpKind, result lifecycle.ProbeOutcome) {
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
		if kind != lifecycle.ReadinessProbe && m.stop == nil && c.run.stop == nil {
			grace := m.grace
			if p.TerminationGracePeriodSeconds != nil {
				grace = seconds(*p.TerminationGracePeriodSeconds)
			}
			m.stopRun(c, runStop{byProbe: true, deadline: m.sc.now() + grace})
		}
	}
}

func (m *model) exited(c *container, code int32, at time.Duration) {
	r := c.run
	c.run, m.hasFailed[c.spec.Name] = nil, true
	if c.ephemeral || m.stop != nil && m.stop.restartAll {
		return
	}
	if m.stop != nil && r.stop != nil && (!c.sidecar || r.stop.signalled) {
		m.interrupted(c)
		return
	}
	if r.stop != nil && r.stop.byUpdate {
		delete(m.mustNotRerun, c.spec.Name)
		if c.nextDelay = 0; m.stop == nil {
			c.restartBy = m.sc.now()
		}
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
		m.backOff(c, r.since, max(at, r.since))
	case c.plainInit && !failed:
		c.passed = true
	default:
		m.finish(c)
	}
	if all && m.stop == nil {
		m.stopPod(0)
		m.stop.restartAll = true
		m.each(func(c *container) { c.finished = false })
		clear(m.mustNotRerun)
	}
}

func (m *model) backOff(c *container, began, ended time.Duration) {
	if ended-began > 10*time.Minute {
		c.nextDelay = 0
	}
	c.notBefore = ended + min(c.nextDelay, m.sc.maxBackoff)
	c.nextDelay = min(max(2*c.nextDelay, 10*time.Second), m.sc.maxBackoff)
	if m.stop == nil {
		c.restartBy = max(c.notBefore, m.sc.now())
	}
}

// interrupted ends a run that had no chance to finish its work.
func (m *model) interrupted(c *container) {
	if c.policy == v1.RestartPolicyNever && !c.ephemeral {
		m.finish(c)
	}
}

func (m *model) finish(c *container) {
	c.finished = true
	if c.plainInit || !m.some(func(c *container) bool { return c.app() && !c.finished }) {
		m.end()
	}
}

// resumed follows the agent's start. The answer to a hook's request went with the agent before.
func (m *model) resumed(sandboxLost bool) {
	m.upSince = m.sc.now()
	m.each(func(c *container) {
		if c.run == nil {
			return
		}
		for kind, hk := range c.run.hooks {
			if hk.asked && hk.HTTPGet != nil && (kind == lifecycle.PreStop || c.run.stop == nil) {
				delete(c.run.hooks, kind)
			}
		}
	})
	m.advance()
	if sandboxLost {
		m.sandboxLost()
	}
}

func (m *model) rebooted() {
	m.checkPowerCut()
	m.scratchOwed, m.admitNotBefore = false, 0
	m.modelState, m.unsaved = m.durable.clone(), true
	m.sandboxLost()
	m.each(func(c *container) {
		if m.active(c) {
			c.ran = true
			m.interrupted(c)
		}
		c.run, c.nextDelay, c.notBefore = nil, 0, 0
	})
	m.starting = lifecycle.Op{}
}

// saved follows each step of the agent. Finished work counts from when the disk could have taken it.
func (m *model) saved(synced, failed bool) {
	if synced {
		m.durable, m.unsaved = m.clone(), false
	}
	m.unsaved = m.unsaved || failed
	m.each(func(c *container) {
		if failed {
			m.hasFailed[c.spec.Name] = true // its start may have been refused
		} else if c.finished && c.app() && !m.unsaved {
			m.mustNotRerun[c.spec.Name] = true
		}
	})
}

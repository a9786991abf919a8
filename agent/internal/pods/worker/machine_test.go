package worker_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"

	"podherd/lifecycle"
)

// machine stands in for the runtime. As there, an operation that is repeated finds what it made.
type machine struct {
	bootedAt      time.Time
	sandbox, data bool
	processes     map[runID]*process // until they are released
}

type runID struct {
	container string
	number    int
}

func (id runID) String() string { return fmt.Sprintf("%s#%d", id.container, id.number) }

type process struct {
	id      runID
	started lifecycle.Fact
	exit    promise
	hooks   map[lifecycle.OpKind]*promise
}

func (p *process) alive() bool { return p != nil && p.exit.fact == nil }

// promise is a result that any number of calls can wait for.
type promise struct {
	fact    lifecycle.Fact
	waiters []func(lifecycle.Fact)
}

func (p *promise) then(reply func(lifecycle.Fact)) {
	if p.fact != nil {
		reply(p.fact)
	} else {
		p.waiters = append(p.waiters, reply)
	}
}

func (p *promise) keep(fact lifecycle.Fact) {
	p.fact = fact
	for _, reply := range p.waiters {
		reply(fact)
	}
}

func (m *machine) running(container string) bool {
	for id, p := range m.processes {
		if id.container == container && p.alive() {
			return true
		}
	}
	return false
}

func (h *history) perform(op lifecycle.Op, reply func(lifecycle.Fact)) {
	p, done := h.processes[runID{op.Container, op.Run}], lifecycle.Done{Op: op}
	found := op.Kind == lifecycle.Start && p != nil
	if !found && h.chance(h.failRate) {
		reply(lifecycle.Failed{Op: op, Reason: map[bool]string{true: "ErrImagePull", false: "Trouble"}[op.Kind == lifecycle.Pull]})
		return
	}
	switch op.Kind {
	case lifecycle.Admit:
		if h.request.Drain != "" {
			h.after(2*time.Second, func() { h.perform(op, reply) })
		} else {
			reply(done)
		}
	case lifecycle.Withdraw, lifecycle.Pull:
		h.after(h.duration()/4, func() { reply(done) })
	case lifecycle.CreateSandbox:
		h.sandbox, h.data = true, true
		reply(lifecycle.SandboxCreated{PodIP: "192.0.2.2", HostIP: "192.0.2.1"})
	case lifecycle.Start:
		reply(h.start(op, p))
	case lifecycle.Await:
		if p == nil {
			h.fail("clean-up", "the agent waits for %v, which does not exist", named(op))
			return
		}
		p.exit.then(reply)
	case lifecycle.PostStart, lifecycle.PreStop:
		h.runHook(op, p, reply)
	case lifecycle.StartupProbe, lifecycle.LivenessProbe, lifecycle.ReadinessProbe:
		result := pick(h.dice, lifecycle.ProbePassed, lifecycle.ProbePassed, lifecycle.ProbeWarned)
		if !p.alive() {
			result = lifecycle.ProbeErrored
		} else if h.chance(h.sickRate) {
			result = lifecycle.ProbeFailed
		}
		reply(lifecycle.Probed{Op: op, Outcome: result})
	case lifecycle.Signal, lifecycle.Kill:
		reply(h.signal(op, p))
	case lifecycle.Inspect:
		reply(lifecycle.Survived{Op: op})
	case lifecycle.Release:
		if p.alive() {
			h.fail("clean-up", "%v is released while it runs", p.id)
		}
		delete(h.processes, runID{op.Container, op.Run})
		reply(done)
	case lifecycle.RemoveSandbox, lifecycle.RemovePod:
		if len(h.processes) > 0 || op.Kind == lifecycle.RemovePod && h.sandbox {
			h.fail("clean-up", "%s comes before what is in it has been removed", op.Kind)
		}
		h.sandbox, h.data = false, h.data && op.Kind == lifecycle.RemoveSandbox
		reply(done)
	default:
		h.fail("the simulation", "it does not know the operation %s", op.Kind)
	}
}

// duration is how long a hook or a shutdown takes: now and then, longer than any grace period.
func (h *history) duration() time.Duration {
	if h.chance(h.sickRate / 4) {
		return 45 * time.Second
	}
	return h.upTo(pick(h.dice, 0, time.Second, 4*time.Second))
}

func (h *history) start(op lifecycle.Op, p *process) lifecycle.Fact {
	id := runID{op.Container, op.Run}
	switch {
	case p != nil:
		return p.started
	case !h.sandbox:
		return lifecycle.SandboxLost{Op: op}
	case h.running(op.Container):
		h.fail("run once", "%v starts beside another run", id)
	}
	p = &process{id: id, hooks: map[lifecycle.OpKind]*promise{}}
	h.processes[id] = p
	if h.chance(h.failRate / 2) {
		p.started = lifecycle.StartFailed{Op: op, ContainerID: "id"}
		p.exit.keep(p.started)
		return p.started
	}
	h.log("      %v runs", id)
	h.oracle.launched(op.Container)
	p.started = lifecycle.Started{Op: op, ContainerID: "id", CreatedAt: time.Now(), StartedAt: time.Now()}
	if h.oracle.named(op.Container).plainInit {
		code := int32(0)
		if h.chance(h.exitRate / 3) {
			code = pick[int32](h.dice, 1, 42)
		}
		h.exitAfter(h.upTo(2*time.Second), p, code)
	} else if h.chance(h.exitRate) {
		life := h.upTo(pick(h.dice, 0, 3*time.Second, 3*time.Second, 20*time.Second, 20*time.Second))
		if h.chance(0.05) {
			life += 10 * time.Minute
		}
		h.exitAfter(life, p, pick[int32](h.dice, 0, 0, 1, 42))
	}
	return p.started
}

func (h *history) exitAfter(delay time.Duration, p *process, code int32) {
	h.after(delay, func() { h.exit(p, lifecycle.Exited{Code: code}) })
}

func (h *history) exit(p *process, how lifecycle.Exited) {
	if h.processes[p.id] != p || !p.alive() {
		return
	}
	h.log("      %v exits with %d", p.id, how.Code)
	how.Op, how.FinishedAt = lifecycle.Op{Kind: lifecycle.Await, Container: p.id.container, Run: p.id.number}, time.Now()
	p.exit.keep(how)
}

func (h *history) signal(op lifecycle.Op, p *process) lifecycle.Fact {
	sent := lifecycle.Signalled{Op: op, At: time.Now()}
	switch {
	case !p.alive():
	case op.Kind == lifecycle.Signal:
		sent.Signal = "SIGTERM"
		h.exitAfter(h.duration(), p, pick[int32](h.dice, 0, 143))
	case h.chance(h.failRate):
		sent.Signal = "SIGKILL"
		h.exitAfter(15*time.Second, p, 137) // it is stuck in the kernel
	default:
		sent.Signal = "SIGKILL"
		h.exitAfter(0, p, 137)
	}
	return sent
}

func (h *history) runHook(op lifecycle.Op, p *process, reply func(lifecycle.Fact)) {
	if !p.alive() {
		reply(lifecycle.Failed{Op: op, Message: "the container has exited"})
		return
	}
	if p.hooks[op.Kind] == nil {
		var result lifecycle.Fact = lifecycle.Done{Op: op}
		if h.chance(h.sickRate / 4) {
			result = lifecycle.Failed{Op: op, Message: "exit code 1"}
		}
		p.hooks[op.Kind] = &promise{}
		h.after(h.duration(), func() { p.hooks[op.Kind].keep(result) })
	} else if handler(h.oracle.named(op.Container).spec, op.Kind).HTTPGet != nil {
		h.fail("run once", "the request of %v is sent twice", named(op))
	}
	p.hooks[op.Kind].then(reply)
}

func handler(c *v1.Container, kind lifecycle.OpKind) *v1.LifecycleHandler {
	switch {
	case c.Lifecycle == nil:
		return nil
	case kind == lifecycle.PostStart:
		return c.Lifecycle.PostStart
	default:
		return c.Lifecycle.PreStop
	}
}

func (h *history) loseSandbox(shimDies bool) {
	if !shimDies {
		h.log("the sandbox is unmounted")
		h.sandbox = false
		return
	}
	h.log("the shim dies")
	byName := func(a, b *process) int { return strings.Compare(a.id.container, b.id.container) }
	for _, p := range slices.SortedFunc(maps.Values(h.processes), byName) {
		h.exit(p, lifecycle.Exited{Code: 255, Vanished: true, ShimDied: true})
	}
}

// settled reports whether the pod is gone, has ended, or runs and is ready, whichever it should.
func (h *history) settled() bool {
	if h.agent == nil {
		return false
	}
	o, view := h.oracle, h.agent.View()
	empty := !h.sandbox && len(h.processes) == 0
	switch phase := view.Pod.Status.Phase; {
	case h.request.Remove != "":
		return view.Gone && empty && !h.data
	case o.ended:
		return view.Idle && empty && (phase == v1.PodSucceeded || phase == v1.PodFailed)
	case phase != v1.PodRunning || o.stop != nil:
		return false
	}
	wanted := 0
	for _, c := range o.containers {
		if !c.plainInit && !c.retired {
			if wanted++; !c.ready() || !h.running(c.spec.Name) {
				return false
			}
		}
	}
	return len(h.processes) == wanted
}

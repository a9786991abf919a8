package worker_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"

	"podherd/lifecycle"
	"podherd/lifecycle/podspec"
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
	has     settings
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

func (p *promise) resolve(fact lifecycle.Fact) {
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

func (sc *scenario) perform(op lifecycle.Op, reply func(lifecycle.Fact)) {
	p, done := sc.processes[runID{op.Container, op.Run}], lifecycle.Done{Op: op}
	found := op.Kind == lifecycle.Start && p != nil
	if !found && sc.chance(sc.failRate) {
		reply(lifecycle.Failed{Op: op, Reason: map[bool]string{true: "ErrImagePull", false: "Trouble"}[op.Kind == lifecycle.Pull]})
		return
	}
	switch op.Kind {
	case lifecycle.Admit:
		if sc.request.Drain != "" {
			sc.after(2*time.Second, func() { sc.perform(op, reply) })
		} else {
			reply(done)
		}
	case lifecycle.Withdraw, lifecycle.Pull, lifecycle.Allocate, lifecycle.RemoveScratch:
		sc.after(sc.duration()/4, func() { reply(done) })
	case lifecycle.CreateSandbox:
		sc.sandbox, sc.data = true, true
		reply(lifecycle.SandboxCreated{PodIP: "192.0.2.2", HostIP: "192.0.2.1"})
	case lifecycle.Start:
		reply(sc.start(op, p))
	case lifecycle.Resize:
		for id, p := range sc.processes {
			p.has.cpu = settingsOf(podspec.Container(&sc.jobs[op].Spec, id.container)).cpu
		}
		reply(done)
	case lifecycle.Await:
		if p == nil {
			sc.fail("clean-up", "the agent waits for %v, which does not exist", opName(op))
			return
		}
		p.exit.then(reply)
	case lifecycle.PostStart, lifecycle.PreStop:
		sc.runHook(op, p, reply)
	case lifecycle.StartupProbe, lifecycle.LivenessProbe, lifecycle.ReadinessProbe:
		result := pick(sc.random, lifecycle.ProbePassed, lifecycle.ProbePassed, lifecycle.ProbeWarned)
		if !p.alive() {
			result = lifecycle.ProbeErrored
		} else if sc.chance(sc.unhealthyRate) {
			result = lifecycle.ProbeFailed
		}
		reply(lifecycle.Probed{Op: op, Outcome: result})
	case lifecycle.Signal, lifecycle.Kill:
		reply(sc.signal(op, p))
	case lifecycle.Inspect:
		reply(lifecycle.Survived{Op: op})
	case lifecycle.Release:
		if p.alive() {
			sc.fail("clean-up", "%v is released while it runs", p.id)
		}
		delete(sc.processes, runID{op.Container, op.Run})
		reply(done)
	case lifecycle.RemoveSandbox, lifecycle.RemovePod:
		if len(sc.processes) > 0 || op.Kind == lifecycle.RemovePod && sc.sandbox {
			sc.fail("clean-up", "%s comes before what is in it has been removed", op.Kind)
		}
		sc.sandbox, sc.data = false, sc.data && op.Kind == lifecycle.RemoveSandbox
		reply(done)
	default:
		sc.fail("the simulation", "it does not know the operation %s", op.Kind)
	}
}

// duration is how long a hook or a shutdown takes: now and then, longer than any grace period.
func (sc *scenario) duration() time.Duration {
	if sc.chance(sc.unhealthyRate / 4) {
		return 45 * time.Second
	}
	return sc.upTo(pick(sc.random, 0, time.Second, 4*time.Second))
}

func (sc *scenario) start(op lifecycle.Op, p *process) lifecycle.Fact {
	id := runID{op.Container, op.Run}
	switch {
	case p != nil:
		return p.started
	case !sc.sandbox:
		return lifecycle.SandboxLost{Op: op}
	case sc.running(op.Container):
		sc.fail("run once", "%v starts beside another run", id)
	}
	p = &process{id: id, has: settingsOf(podspec.Container(&sc.jobs[op].Spec, op.Container)), hooks: map[lifecycle.OpKind]*promise{}}
	sc.processes[id] = p
	if sc.chance(sc.failRate / 2) {
		p.started = lifecycle.StartFailed{Op: op, ContainerID: "id"}
		p.exit.resolve(p.started)
		return p.started
	}
	sc.log("      %v runs", id)
	sc.model.launched(op.Container)
	p.started = lifecycle.Started{Op: op, ContainerID: "id", CreatedAt: time.Now(), StartedAt: time.Now()}
	if sc.model.containerNamed(op.Container).plainInit {
		code := int32(0)
		if sc.chance(sc.exitRate / 3) {
			code = pick[int32](sc.random, 1, 42)
		}
		sc.exitAfter(sc.upTo(2*time.Second), p, code)
	} else if sc.chance(sc.exitRate) {
		life := sc.upTo(pick(sc.random, 0, 3*time.Second, 3*time.Second, 20*time.Second, 20*time.Second))
		if sc.chance(0.05) {
			life += 10 * time.Minute
		}
		sc.exitAfter(life, p, pick[int32](sc.random, 0, 0, 1, 42))
	}
	return p.started
}

func (sc *scenario) exitAfter(delay time.Duration, p *process, code int32) {
	sc.after(delay, func() { sc.exit(p, lifecycle.Exited{Code: code}) })
}

func (sc *scenario) exit(p *process, how lifecycle.Exited) {
	if sc.processes[p.id] != p || !p.alive() {
		return
	}
	sc.log("      %v exits with %d", p.id, how.Code)
	how.Op, how.FinishedAt = lifecycle.Op{Kind: lifecycle.Await, Container: p.id.container, Run: p.id.number}, time.Now()
	p.exit.resolve(how)
}

func (sc *scenario) signal(op lifecycle.Op, p *process) lifecycle.Fact {
	sent := lifecycle.Signalled{Op: op, At: time.Now()}
	switch {
	case !p.alive():
	case op.Kind == lifecycle.Signal:
		sent.Signal = "SIGTERM"
		sc.exitAfter(sc.duration(), p, pick[int32](sc.random, 0, 143))
	case sc.chance(sc.failRate):
		sent.Signal = "SIGKILL"
		sc.exitAfter(15*time.Second, p, 137) // it is stuck in the kernel
	default:
		sent.Signal = "SIGKILL"
		sc.exitAfter(0, p, 137)
	}
	return sent
}

func (sc *scenario) runHook(op lifecycle.Op, p *process, reply func(lifecycle.Fact)) {
	if !p.alive() {
		reply(lifecycle.Failed{Op: op, Message: "the container has exited"})
		return
	}
	if p.hooks[op.Kind] == nil {
		var result lifecycle.Fact = lifecycle.Done{Op: op}
		if sc.chance(sc.unhealthyRate / 4) {
			result = lifecycle.Failed{Op: op, Message: "exit code 1"}
		}
		p.hooks[op.Kind] = &promise{}
		sc.after(sc.duration(), func() { p.hooks[op.Kind].resolve(result) })
	} else if handler(sc.model.containerNamed(op.Container).spec, op.Kind).HTTPGet != nil {
		sc.fail("run once", "the request of %v is sent twice", opName(op))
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

func (sc *scenario) loseSandbox(shimDies bool) {
	if !shimDies {
		sc.log("the sandbox is unmounted")
		sc.sandbox = false
		return
	}
	sc.log("the shim dies")
	byName := func(a, b *process) int { return strings.Compare(a.id.container, b.id.container) }
	for _, p := range slices.SortedFunc(maps.Values(sc.processes), byName) {
		sc.exit(p, lifecycle.Exited{Code: 255, Vanished: true, ShimDied: true})
	}
}

// settled reports whether the pod is gone, has ended, or runs and is ready, whichever it should.
func (sc *scenario) settled() bool {
	if sc.agent == nil {
		return false
	}
	m, view := sc.model, sc.agent.View()
	empty := !sc.sandbox && len(sc.processes) == 0
	switch phase := view.Pod.Status.Phase; {
	case sc.request.Remove != "":
		return view.Gone && empty && !sc.data
	case m.ended:
		return view.Idle && empty && (phase == v1.PodSucceeded || phase == v1.PodFailed)
	case phase != v1.PodRunning || m.stop != nil:
		return false
	}
	wanted := 0
	for _, c := range m.containers {
		if c.ephemeral && c.run != nil {
			wanted++
		} else if !c.plainInit && !c.ephemeral && !c.finished {
			if wanted++; !c.ready() || !sc.running(c.spec.Name) {
				return false
			}
		}
	}
	return len(sc.processes) == wanted && sc.upToDate(view.Pod)
}

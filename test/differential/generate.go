package differential

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"podherd/test/differential/internal/script"
)

type generator struct {
	*rand.Rand
	*scenario
	finished bool // the pod has ended by itself
}

func (g *generator) chance(percent int) bool { return g.IntN(100) < percent }

func pick[T any](g *generator, choices ...T) T { return choices[g.IntN(len(choices))] }

func generate(seed uint64) *scenario {
	g := &generator{Rand: rand.New(rand.NewPCG(seed, 0)), scenario: &scenario{seed: seed}}
	g.policy = pick(g, v1.RestartPolicyAlways, v1.RestartPolicyOnFailure, v1.RestartPolicyNever)
	g.grace = pick[int64](g, longGrace, longGrace, longGrace, longGrace, shortGrace, shortGrace, g.Int64N(4))
	g.chooseContainers()

	initialized := g.initialize()
	for _, m := range g.containers {
		if initialized && m.kind == app {
			g.launch(m)
		}
	}
	g.endStep(step{name: "write the manifest"}, initialized)
	for requests := pick(g, 0, 1, 1, 2, 2, 3); initialized && !g.finished && requests > 0; requests-- {
		g.chooseRequest()
	}
	g.planRemoval()
	return g.scenario
}

// initialize reports whether the apps get their turn.
func (g *generator) initialize() bool {
	for _, m := range g.containers {
		if m.kind == app {
			break
		}
		g.launch(m)
		if m.kind == plainInit && !m.steadyState.running {
			if g.finished = m.last().Code != 0; g.finished {
				return false
			}
		} else if !m.steadyState.started {
			return false
		}
	}
	return true
}

func (g *generator) endStep(st step, initialized bool) {
	if initialized && !slices.ContainsFunc(g.containers, func(m *container) bool { return m.kind == app && m.steadyState.running }) {
		g.finished = true
	}
	for _, m := range g.containers {
		if g.finished {
			m.steadyState = steadyState{runs: m.steadyState.runs}
		}
		st.want = append(st.want, m.steadyState)
	}
	st.finished = g.finished
	g.steps = append(g.steps, st)
}

func (m *container) last() *script.Run { return &m.Runs[len(m.Runs)-1] }

// launch adds runs until one lasts, or none is due.
func (g *generator) launch(m *container) {
	if len(m.Runs) == 0 && m.kind != sidecar && g.chance(4) && !g.restarts(m, 128, byItself) {
		m.missing, m.Runs, m.endings, m.steadyState = true, []script.Run{{Code: 128}}, []ending{byItself}, steadyState{runs: 1}
		return
	}
	for {
		run, end := g.chooseRun(m)
		m.Runs, m.endings = append(m.Runs, run), append(m.endings, withThePod)
		if end == withThePod {
			started := m.kind != plainInit && run.Startup == script.Passes
			m.steadyState = steadyState{runs: len(m.Runs), running: true, started: started, ready: started && !run.Unready}
			return
		}
		if !g.finish(m, end) {
			return
		}
	}
}

// chooseRun returns withThePod for a run that lasts until something is done to it.
func (g *generator) chooseRun(m *container) (script.Run, ending) {
	run := script.Run{Code: pick[int32](g, 0, 0, 0, 1, 2, 42), Unready: m.spec.ReadinessProbe != nil && g.chance(25)}
	if g.grace != longGrace && g.chance(35) {
		g.ignoreTerm(m, &run, g.grace)
	}
	mayFail := len(m.Runs) < 3
	if m.kind == plainInit {
		if run.ExitsByItself = !g.chance(12); !run.ExitsByItself {
			return run, withThePod
		}
		if run.IgnoresTerm = false; !mayFail || g.chance(40) {
			run.Code = 0
		}
		return run, byItself
	}
	unreached := m.Startup && m.spec.StartupProbe.FailureThreshold == unreachedThreshold
	switch {
	case !mayFail:
	case m.PostStart && g.chance(25):
		if run.PostStart = script.Fails; m.spec.Lifecycle.PostStart.Exec != nil { // any HTTP status will do
			if slices.Contains(m.TCP, script.Startup) {
				run.Startup = script.Hangs // or its port would open, in a race with the signal
			}
			return run, byItsHook
		}
	case m.Startup && !unreached && g.chance(35):
		run.Startup = script.Fails
		return run, byAProbe
	case unreached && len(m.Runs) == 0 && g.chance(12):
		run.Startup = script.Hangs
	case !m.PostStart && (unreached || m.kind == app && !m.Startup) && g.chance(15):
		// Nothing waits for a sidecar without a startup probe, so its exit would race with what follows.
		run.ExitsByItself, run.IgnoresTerm, run.Startup = true, false, script.Hangs
		return run, byItself
	}
	return run, withThePod
}

// ignoreTerm puts one mark before the SIGKILL and one after, loosely enough for a busy machine.
func (g *generator) ignoreTerm(m *container, run *script.Run, grace int64) {
	run.IgnoresTerm, run.Survives, run.Overstays = true, time.Second, time.Duration(grace+15)*time.Second
	if grace == shortGrace && m.kind == app && m.PreStop != script.Hangs {
		run.Survives = shortGrace * time.Second / 2
	}
}

// finish ends the last run, and reports whether another follows.
func (g *generator) finish(m *container, end ending) bool {
	m.endings[len(m.endings)-1], m.steadyState = end, steadyState{runs: len(m.Runs)}
	code := m.last().Code
	if m.last().IgnoresTerm && end != byItself {
		code = 137
	}
	return g.restarts(m, code, end)
}

func (g *generator) restarts(m *container, code int32, end ending) bool {
	if m.kind == sidecar || m.kind == app && g.policy == v1.RestartPolicyAlways {
		return true
	}
	return g.policy != v1.RestartPolicyNever && (code != 0 || end == byAProbe)
}

// chooseRequest adds a step that does something to one running container.
func (g *generator) chooseRequest() {
	m := pick(g, slices.DeleteFunc(slices.Clone(g.containers), func(m *container) bool { return !m.steadyState.running })...)
	st, live := step{to: m}, m.spec.LivenessProbe
	switch {
	case m.steadyState.started && live != nil && g.chance(70):
		// The first answer passes, to clear any count that the kubelet carries over from an earlier run.
		answers := pick(g, "+-", "+-", "+--+-")
		st.name, st.request = fmt.Sprintf("%s answers its liveness probe %s", m.Name, answers), "/liveness/"+answers
		again := g.finish(m, byAProbe)
		if own := live.TerminationGracePeriodSeconds; own != nil && again {
			g.ignoreTerm(m, m.last(), *own)
		}
		if again {
			g.launch(m)
		}
	case m.steadyState.started && m.spec.ReadinessProbe != nil && g.chance(60):
		m.steadyState.ready = !m.steadyState.ready
		st.name, st.request = fmt.Sprintf("%s answers its readiness probe %t", m.Name, m.steadyState.ready), fmt.Sprint("/ready/", m.steadyState.ready)
	default:
		st.name, st.request = fmt.Sprintf("%s exits %d", m.Name, m.last().Code), "/exit"
		if g.finish(m, byItself) {
			g.launch(m)
		}
	}
	g.endStep(st, true)
}

// planRemoval has the apps wait for the sidecars' preStop hooks, which shows that those do not wait for the apps.
func (g *generator) planRemoval() {
	var hooked []string
	for _, m := range g.containers {
		if m.steadyState.running && m.kind == sidecar && m.marksPreStop() {
			hooked = append(hooked, fmt.Sprint(m.Name, " ", m.steadyState.runs-1))
		} else if m.steadyState.running && m.kind != sidecar {
			m.last().AfterPreStop = hooked
		}
	}
	g.steps = append(g.steps, step{name: "remove the manifest"})
}

package differential

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"podherd/test/differential/internal/role"
)

type generator struct {
	*rand.Rand
	*story
	over bool // the pod has ended by itself
}

func (g *generator) chance(percent int) bool { return g.IntN(100) < percent }

func pick[T any](g *generator, choices ...T) T { return choices[g.IntN(len(choices))] }

func generate(seed uint64) *story {
	g := &generator{Rand: rand.New(rand.NewPCG(seed, 0)), story: &story{seed: seed}}
	g.policy = pick(g, v1.RestartPolicyAlways, v1.RestartPolicyOnFailure, v1.RestartPolicyNever)
	g.grace = pick[int64](g, longGrace, longGrace, longGrace, longGrace, shortGrace, shortGrace, g.Int64N(4))
	g.drawCast()

	initialized := g.initialize()
	for _, m := range g.cast {
		if initialized && m.kind == app {
			g.launch(m)
		}
	}
	g.endStep(step{name: "write the manifest"}, initialized)
	for cues := pick(g, 0, 1, 1, 2, 2, 3); initialized && !g.over && cues > 0; cues-- {
		g.drawCue()
	}
	g.planRemoval()
	return g.story
}

// initialize reports whether the apps get their turn.
func (g *generator) initialize() bool {
	for _, m := range g.cast {
		if m.kind == app {
			break
		}
		g.launch(m)
		if m.kind == plainInit && !m.rest.running {
			if g.over = m.last().Code != 0; g.over {
				return false
			}
		} else if !m.rest.started {
			return false
		}
	}
	return true
}

func (g *generator) endStep(st step, initialized bool) {
	if initialized && !slices.ContainsFunc(g.cast, func(m *member) bool { return m.kind == app && m.rest.running }) {
		g.over = true
	}
	for _, m := range g.cast {
		if g.over {
			m.rest = rest{runs: m.rest.runs}
		}
		st.rests = append(st.rests, m.rest)
	}
	st.over = g.over
	g.steps = append(g.steps, st)
}

func (m *member) last() *role.Run { return &m.Runs[len(m.Runs)-1] }

// launch adds runs until one lasts, or none is due.
func (g *generator) launch(m *member) {
	if len(m.Runs) == 0 && m.kind != sidecar && g.chance(4) && !g.restarts(m, 128, byItself) {
		m.missing, m.Runs, m.endings, m.rest = true, []role.Run{{Code: 128}}, []ending{byItself}, rest{runs: 1}
		return
	}
	for {
		run, end := g.drawRun(m)
		m.Runs, m.endings = append(m.Runs, run), append(m.endings, withThePod)
		if end == withThePod {
			started := m.kind != plainInit && run.Startup == role.Passes
			m.rest = rest{runs: len(m.Runs), running: true, started: started, ready: started && !run.Unready}
			return
		}
		if !g.finish(m, end) {
			return
		}
	}
}

// drawRun returns withThePod for a run that lasts until something is done to it.
func (g *generator) drawRun(m *member) (role.Run, ending) {
	run := role.Run{Code: pick[int32](g, 0, 0, 0, 1, 2, 42), Unready: m.spec.ReadinessProbe != nil && g.chance(25)}
	if g.grace != longGrace && g.chance(35) {
		g.deafen(m, &run, g.grace)
	}
	mayFail := len(m.Runs) < 3
	if m.kind == plainInit {
		if run.Brief = !g.chance(12); !run.Brief {
			return run, withThePod
		}
		if run.Deaf = false; !mayFail || g.chance(40) {
			run.Code = 0
		}
		return run, byItself
	}
	patient := m.Startup && m.spec.StartupProbe.FailureThreshold == patientThreshold
	switch {
	case !mayFail:
	case m.PostStart && g.chance(25):
		if run.PostStart = role.Fails; m.spec.Lifecycle.PostStart.Exec != nil { // any HTTP status will do
			if slices.Contains(m.TCP, role.Startup) {
				run.Startup = role.Hangs // or its port would open, in a race with the signal
			}
			return run, byItsHook
		}
	case m.Startup && !patient && g.chance(35):
		run.Startup = role.Fails
		return run, byAProbe
	case patient && len(m.Runs) == 0 && g.chance(12):
		run.Startup = role.Hangs
	case !m.PostStart && (patient || m.kind == app && !m.Startup) && g.chance(15):
		// Nothing waits for a sidecar without a startup probe, so its exit would race with what follows.
		run.Brief, run.Deaf, run.Startup = true, false, role.Hangs
		return run, byItself
	}
	return run, withThePod
}

// deafen brackets the SIGKILL with two marks, loosely enough for a busy machine.
func (g *generator) deafen(m *member, run *role.Run, grace int64) {
	run.Deaf, run.Survives, run.Overstays = true, time.Second, time.Duration(grace+15)*time.Second
	if grace == shortGrace && m.kind == app && m.PreStop != role.Hangs {
		run.Survives = shortGrace * time.Second / 2
	}
}

// finish ends the last run, and reports whether another follows.
func (g *generator) finish(m *member, end ending) bool {
	m.endings[len(m.endings)-1], m.rest = end, rest{runs: len(m.Runs)}
	code := m.last().Code
	if m.last().Deaf && end != byItself {
		code = 137
	}
	return g.restarts(m, code, end)
}

func (g *generator) restarts(m *member, code int32, end ending) bool {
	if m.kind == sidecar || m.kind == app && g.policy == v1.RestartPolicyAlways {
		return true
	}
	return g.policy != v1.RestartPolicyNever && (code != 0 || end == byAProbe)
}

// drawCue adds a step that does something to one running container.
func (g *generator) drawCue() {
	m := pick(g, slices.DeleteFunc(slices.Clone(g.cast), func(m *member) bool { return !m.rest.running })...)
	st, live := step{to: m}, m.spec.LivenessProbe
	switch {
	case m.rest.started && live != nil && g.chance(70):
		// The first answer passes, to clear any count that the kubelet carries over from an earlier run.
		answers := pick(g, "+-", "+-", "+--+-")
		st.name, st.cue = fmt.Sprintf("%s answers its liveness probe %s", m.Name, answers), "/liveness/"+answers
		again := g.finish(m, byAProbe)
		if own := live.TerminationGracePeriodSeconds; own != nil && again {
			g.deafen(m, m.last(), *own)
		}
		if again {
			g.launch(m)
		}
	case m.rest.started && m.spec.ReadinessProbe != nil && g.chance(60):
		m.rest.ready = !m.rest.ready
		st.name, st.cue = fmt.Sprintf("%s answers its readiness probe %t", m.Name, m.rest.ready), fmt.Sprint("/ready/", m.rest.ready)
	default:
		st.name, st.cue = fmt.Sprintf("%s exits %d", m.Name, m.last().Code), "/exit"
		if g.finish(m, byItself) {
			g.launch(m)
		}
	}
	g.endStep(st, true)
}

// planRemoval has the apps wait for the sidecars' preStop hooks, which shows that those do not wait for the apps.
func (g *generator) planRemoval() {
	var hooked []string
	for _, m := range g.cast {
		if m.rest.running && m.kind == sidecar && m.marksPreStop() {
			hooked = append(hooked, fmt.Sprint(m.Name, " ", m.rest.runs-1))
		} else if m.rest.running && m.kind != sidecar {
			m.last().AfterPreStop = hooked
		}
	}
	g.steps = append(g.steps, step{name: "remove the manifest"})
}

package lifecycle

import (
	"fmt"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
)

// probeSlotsPerPeriod is the number of times in a period to which passing network probes are rounded.
const probeSlotsPerPeriod = 10

func (c *container) probe(kind OpKind) (*probeState, *v1.Probe) {
	switch kind {
	case StartupProbe:
		return c.Run.Startup, c.spec.StartupProbe
	case LivenessProbe:
		return c.Run.Liveness, c.spec.LivenessProbe
	case ReadinessProbe:
		return c.Run.Readiness, c.spec.ReadinessProbe
	default:
		return nil, nil
	}
}

// scheduleProbes gives a new run counters of its own.
func (r *run) scheduleProbes(spec *v1.Container) {
	if probe := spec.StartupProbe; probe != nil {
		r.Startup = &probeState{Due: r.Since + seconds(probe.InitialDelaySeconds)}
	}
	if probe := spec.ReadinessProbe; probe != nil {
		r.Readiness = &probeState{Due: r.Since + seconds(probe.InitialDelaySeconds)}
	}
	// Kubernetes' first probe can come a whole period late, and manifests rely on that.
	if probe := spec.LivenessProbe; probe != nil {
		r.Liveness = &probeState{Due: r.Since + seconds(max(probe.InitialDelaySeconds, probe.PeriodSeconds)), Passing: true}
	}
}

// shouldProbe reports whether the probe of that kind applies to c now.
func (p *Pod) shouldProbe(c *container, kind OpKind) bool {
	if c.Run.PostStart != nil || c.started() == (kind == StartupProbe) {
		return false
	}
	if kind == ReadinessProbe || p.s.Stop == nil && c.Run.Stop == nil {
		return true
	}
	stop := c.Run.Stop
	return c.role == sidecar && (stop == nil || stop.Cause == byPod && stop.Signal == nil)
}

// apply counts a probe's result. A liveness or startup probe that reaches its
// failureThreshold stops the run, and decideRestart follows when that exits.
func (f Probed) apply(p *Pod, now Instant) {
	c := p.containerOf(f.Op)
	if c == nil {
		return
	}
	state, probe := c.probe(f.Op.Kind)
	if state == nil {
		return
	}
	p.reportProbe(now, f)
	period := seconds(probe.PeriodSeconds)
	state.Due = state.began + period
	if p.keepsPassing(f.Op) && f.Outcome == ProbePassed && (probe.HTTPGet != nil || probe.TCPSocket != nil) {
		// Waking the agent costs more than such a probe, so those of all pods share their wake-ups.
		// Exec probes are too heavy to run all at once.
		state.Due = state.Due.Round(period / probeSlotsPerPeriod)
	}
	switch passed := f.Outcome != ProbeFailed; {
	case f.Outcome == ProbeErrored:
	case f.Op.Kind == ReadinessProbe:
		p.readinessProbed(now, c, passed)
	case passed:
		state.Passing, state.Consecutive, state.HasPassed = true, 0, true
	case f.Op.Kind == StartupProbe && state.began < c.Run.Since+period:
		// Kubernetes might not have sent this one, so it must not make the kill come sooner.
	default:
		state.Consecutive++
		if state.Consecutive >= probe.FailureThreshold && p.s.Stop == nil && c.Run.Stop == nil {
			p.stopForFailedProbe(now, c, f.Op.Kind, probe)
		}
	}
}

func (p *Pod) readinessProbed(now Instant, c *container, passed bool) {
	state, probe := c.probe(ReadinessProbe)
	state.HasPassed = state.HasPassed || passed
	if !state.HasPassed {
		// The first probe often comes before the server listens: try again after 1, 2, 4… seconds.
		waited := state.began - c.Run.Since - seconds(probe.InitialDelaySeconds)
		state.Due = min(state.Due, state.began+max(time.Second, waited))
	}
	if passed == state.Passing {
		state.Consecutive = 0
		return
	}
	state.Consecutive++
	switch {
	case passed && state.Consecutive >= probe.SuccessThreshold:
		p.normal(now.Wall, c.Name, "Ready", fmt.Sprintf("Container %s is ready", c.Name))
	case !passed && state.Consecutive >= probe.FailureThreshold:
		p.warn(now.Wall, c.Name, "NotReady", fmt.Sprintf("Container %s is no longer ready", c.Name))
	default:
		return
	}
	state.Passing, state.Consecutive = passed, 0
}

func (p *Pod) stopForFailedProbe(now Instant, c *container, kind OpKind, probe *v1.Probe) {
	why, grace := byLiveness, p.gracePeriod()
	if kind == StartupProbe {
		why = byStartup
	}
	if probe.TerminationGracePeriodSeconds != nil {
		grace = seconds(*probe.TerminationGracePeriodSeconds)
	}
	p.stopRun(now, c, why, now.Mono+grace)
}

func (p *Pod) reportProbe(now Instant, f Probed) {
	name := strings.TrimSuffix(string(f.Op.Kind), "Probe")
	switch f.Outcome {
	case ProbePassed:
	case ProbeWarned:
		p.warn(now.Wall, f.Op.Container, "ProbeWarning", name+" probe warning: "+f.Message)
	case ProbeFailed:
		p.warn(now.Wall, f.Op.Container, "Unhealthy", name+" probe failed: "+f.Message)
	case ProbeErrored:
		p.warn(now.Wall, f.Op.Container, "Unhealthy", name+" probe errored and resulted in unknown state: "+f.Message)
	}
}

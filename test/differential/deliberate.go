package differential

import (
	"fmt"
	"slices"
	"strings"

	"podherd/test/differential/internal/script"
)

// A rule recognises one deliberate difference, and nothing else.
type rule struct {
	subject  string // the first cell of its row in the table of differences in docs/reference/pods.md
	explains func(*scenario, difference) bool
}

var rules = []rule{
	{"A hook, pull or probe kill in progress", on(nextAppStartsDuringHookKill)},
	{"A plain init container running at a stop", on(sidecarWaitsForPlainInit)},
	{"A probe kill of the last app, which will not restart", on(sidecarWaitsForProbeKill)},
	{"The first probe", on(firstStartupFailureIsFree)},
	{"Probes just after a restart", on(staleProbe)},
	{"A container's `lastState`", on(lastStateIsKept)},
}

func on[D difference](explains func(*scenario, D) bool) func(*scenario, difference) bool {
	return func(s *scenario, d difference) bool {
		particular, ok := d.(D)
		return ok && explains(s, particular)
	}
}

// The kubelet stops an app whose postStart failed before it starts the next.
func nextAppStartsDuringHookKill(s *scenario, d otherOrder) bool {
	failed := s.container(d.second.Who)
	return failed.kind == app && d.second.Run == 0 && failed.ending(0) == byItsHook && d.second.ofStop() &&
		s.index(d.first.Who) > s.index(failed.Name)
}

func sidecarWaitsForPlainInit(s *scenario, d otherOrder) bool {
	return s.container(d.first.Who).kind == plainInit && s.inPodStop(d.first) &&
		s.inPodStop(d.second) && slices.Contains(afterSignal, d.second.Words)
}

// The kubelet stops the whole pod instead: the sidecars' hooks begin at once, and they share the app's deadline.
func sidecarWaitsForProbeKill(s *scenario, d otherOrder) bool {
	killed := s.container(d.first.Who)
	return killed.kind == app && killed.ending(d.first.Run) == byAProbe && d.first.Run == len(killed.Runs)-1 && d.first.ofStop() &&
		s.inPodStop(d.second) && (slices.Contains(ofPreStop, d.second.Words) || s.grace != longGrace)
}

// podherd sends a startup probe with no initial delay at once, and does not count its failure.
func firstStartupFailureIsFree(s *scenario, d extraMark) bool {
	probe := s.container(d.Who).spec.StartupProbe
	if d.agent != onPodherd || d.Words != script.StartupFails || probe == nil || probe.InitialDelaySeconds > 0 {
		return false
	}
	others := slices.DeleteFunc(slices.Concat(d.earlier, d.later), func(m mark) bool { return m != d.mark })
	return len(others) == int(probe.FailureThreshold)
}

// The kubelet probes from a status that is, for a moment, still that of the run before.
func staleProbe(_ *scenario, d extraMark) bool {
	return d.agent == onKubelet && d.Run > 0 &&
		(d.Words == string(script.Readiness)+script.OutOfTurn || d.Words == string(script.Liveness)+script.OutOfTurn)
}

// The kubelet reads lastState from the dead container, which its garbage collection may have deleted.
// podherd's must be that of the run before, which the recorder names in its termination message.
func lastStateIsKept(_ *scenario, d otherField) bool {
	return d.field == "lastState" && d.kubelet == "none" && strings.HasSuffix(d.podherd, fmt.Sprintf(`"run %d"`, d.restarts-1))
}

package lifecycle_test

import (
	"testing"

	v1 "k8s.io/api/core/v1"

	. "podherd/lifecycle"
)

func TestFirstProbe(t *testing.T) {
	runStory(t, `containers: [
		{name: a, readinessProbe: {}, livenessProbe: {}},
		{name: b, readinessProbe: {initialDelaySeconds: 3}, livenessProbe: {initialDelaySeconds: 3}},
		{name: c, livenessProbe: {initialDelaySeconds: 15}, startupProbe: {initialDelaySeconds: 4}, readinessProbe: {}}]`, func(s *story) {
		s.until(25 * sec)
		s.wantTimes("readiness a", 0, 10, 20)
		s.wantTimes("liveness a", 10, 20)
		s.wantTimes("readiness b", 3, 13, 23)
		s.wantTimes("liveness b", 10, 20)
		s.wantTimes("startup c", 4)
		s.wantTimes("readiness c", 4, 14, 24)
		s.wantTimes("liveness c", 15, 25)
	})
}

func TestSlowProbesKeepTheirPeriodAndNeverOverlap(t *testing.T) {
	s := newStory(t, `containers: [{name: a, livenessProbe: {}}, {name: b, livenessProbe: {}}]`)
	s.takes[step{LivenessProbe, "a"}], s.takes[step{LivenessProbe, "b"}] = 4*sec, 15*sec
	s.until(45 * sec)
	s.wantTimes("liveness a", 10, 20, 30, 40)
	s.wantTimes("liveness b", 10, 25, 40)
}

func TestReadinessThresholds(t *testing.T) {
	runStory(t, `containers: [{name: web, readinessProbe: {periodSeconds: 1, successThreshold: 2, failureThreshold: 3}}]`, func(s *story) {
		s.answers[step{ReadinessProbe, "web"}] = "ok fail ok ok fail fail ok fail fail fail ok fail ok ok"
		s.wantCondition(2*sec, v1.PodReady, "False since 0s ContainersNotReady containers with unready status: [web]")
		s.wantCondition(8*sec, v1.PodReady, "True since 3s")
		s.wantCondition(12*sec, v1.ContainersReady, "False since 9s ContainersNotReady containers with unready status: [web]")
		s.wantCondition(60*sec, v1.PodReady, "True since 13s")
		s.wantTrace("start term", "0s start web")
	})
}

func TestReadinessIsRetriedEarlyUntilItFirstPasses(t *testing.T) {
	runStory(t, `containers: [{name: web, readinessProbe: {}}]`, func(s *story) {
		s.answers[step{ReadinessProbe, "web"}] = "fail fail fail fail ok fail"
		s.until(40 * sec)
		s.wantTimes("readiness web", 0, 1, 2, 4, 8, 18, 28, 38)
	})
}

func TestLivenessKillsOnlyItsContainerAfterFailuresInARow(t *testing.T) {
	runStory(t, `containers: [{name: web, livenessProbe: {failureThreshold: 2}, lifecycle: {preStop: {sleep: {seconds: 3}}}}, {name: api}]`, func(s *story) {
		s.answers[step{LivenessProbe, "web"}] = "fail warn fail error fail ok"
		s.afterTerm["web"] = never
		s.until(95 * sec)
		s.wantTrace("start term kill", "0s start web", "0s start api", "53s term web", "80s kill web", "80s start web")
		s.wantTimes("liveness web", 10, 20, 30, 40, 50, 90)
		s.wantEvents("Unhealthy ProbeWarning Killing",
			"10s Warning Unhealthy: Liveness probe failed: output",
			"20s Warning ProbeWarning: Liveness probe warning: output",
			"30s Warning Unhealthy: Liveness probe failed: output",
			"40s Warning Unhealthy: Liveness probe errored and resulted in unknown state: output",
			"50s Warning Unhealthy: Liveness probe failed: output",
			"53s Normal Killing: Container web failed liveness probe, will be restarted")
	})
}

func TestAProbeThatCannotRunNeverKills(t *testing.T) {
	for _, answer := range []string{"error", "Broken"} {
		runStory(t, `containers: [{name: web, livenessProbe: {failureThreshold: 1}}]`, func(s *story) {
			s.answers[step{LivenessProbe, "web"}] = answer
			s.wantStatus(45*sec, "Running", "web running started ready")
			s.wantTimes("liveness web", 10, 20, 30, 40)
		})
	}
}

func TestCountersBelongToOneRun(t *testing.T) {
	runStory(t, `containers: [{name: web, livenessProbe: {}, readinessProbe: {initialDelaySeconds: 5}}]`, func(s *story) {
		s.answers[step{LivenessProbe, "web"}] = "fail"
		s.runs["web"] = []fakeProcess{exits(25*sec, 1)}
		s.wantStatus(29*sec, "Running", "web running started restarts=1 last=Error(1)")
		s.until(64 * sec)
		s.wantTimes("liveness web", 10, 20, 35, 45, 55)
		s.wantTimes("term web", 55)
	})
}

func TestStartupProbeKillsNoSoonerThanItsWholeBudget(t *testing.T) {
	runStory(t, `
		initContainers: [{name: proxy, restartPolicy: Always, startupProbe: {terminationGracePeriodSeconds: 45}, livenessProbe: {}, readinessProbe: {}}]
		containers: [{name: web}]`, func(s *story) {
		s.answers[step{StartupProbe, "proxy"}] = "fail"
		s.afterTerm["proxy"] = never
		s.until(74 * sec)
		s.wantTrace("startup liveness readiness term", "0s startup proxy", "10s startup proxy", "20s startup proxy", "30s startup proxy", "30s term proxy")
		s.answers[step{StartupProbe, "proxy"}] = "ok"
		s.until(80 * sec)
		s.wantTrace("start kill", "0s start proxy", "75s kill proxy", "75s start proxy", "75s start web")
		s.wantEvents("Killing", "30s Normal Killing: Init container proxy failed startup probe")
	})
}

func TestProbeKillFollowsTheRestartPolicy(t *testing.T) {
	const app = "\ncontainers: [{name: web, livenessProbe: {failureThreshold: 1}}]"
	runStory(t, "restartPolicy: OnFailure"+app, func(s *story) {
		s.answers[step{LivenessProbe, "web"}] = "fail"
		s.until(55 * sec)
		s.wantTimes("start web", 0, 10, 30) // although it exits 0 on SIGTERM
	})
	runStory(t, "restartPolicy: Never"+app, func(s *story) {
		s.answers[step{LivenessProbe, "web"}], s.afterTerm["web"] = "fail", never
		s.wantStatus(60*sec, "Failed", "web Error(137)")
		s.wantEvents("Killing", "10s Normal Killing: Container web failed liveness probe")
	})
}

func TestProbesDuringAStop(t *testing.T) {
	runStory(t, `
		initContainers: [{name: proxy, restartPolicy: Always, livenessProbe: {failureThreshold: 1}}]
		containers: [{name: web, livenessProbe: {}, readinessProbe: {failureThreshold: 1}}]`, func(s *story) {
		s.answers[step{LivenessProbe, "proxy"}], s.answers[step{ReadinessProbe, "web"}] = "fail", "ok fail"
		s.afterTerm["web"] = 20 * sec
		s.at(5*sec, Removed{})
		s.wantCondition(9*sec, v1.PodReady, "True since 0s")
		s.wantCondition(11*sec, v1.PodReady, "False since 10s ContainersNotReady containers with unready status: [web]")
		s.until(60 * sec)
		s.wantTrace("liveness term", "5s term web", "10s liveness proxy", "20s liveness proxy", "25s term proxy")
	})
}

func TestReadinessGateKeepsThePodUnready(t *testing.T) {
	runStory(t, "readinessGates: [{conditionType: lb}]\n"+oneApp, func(s *story) {
		s.wantCondition(sec, v1.ContainersReady, "True since 0s")
		s.wantCondition(sec, v1.PodReady, `False since 0s ReadinessGatesNotReady corresponding condition of pod readiness gate "lb" does not exist.`)
		s.wantCondition(sec, v1.PodScheduled, "True since 0s")
		s.wantCondition(sec, v1.AllContainersRestarting, "absent")
	})
}

func TestProbesThatKeepPassingNeedNoSave(t *testing.T) {
	s := newStory(t, `containers: [{name: web, readinessProbe: {initialDelaySeconds: 3}, livenessProbe: {}}]`)
	s.answers[step{LivenessProbe, "web"}] = "ok ok ok ok ok ok fail ok"
	s.until(11 * sec)
	revision := s.pod.Revision()
	saved, err := s.pod.Save()
	s.until(45 * sec)
	s.wantTrue("no new revision", err == nil && s.pod.Revision() == revision)

	s.pod, err = Restore(s.cfg, saved)
	s.wantTrue("a restore", err == nil)
	s.agentDown(45*sec, 51*sec)
	revision = s.pod.Revision()
	s.until(79 * sec)
	s.wantTimes("readiness web", 3, 13, 23, 33, 43, 53, 63, 73)
	s.wantTimes("liveness web", 10, 20, 30, 40, 60, 70)
	s.wantTrue("still no new revision", s.pod.Revision() == revision)
	s.until(80 * sec)
	s.wantTrue("a new revision for a failure", s.pod.Revision() > revision)
}

func TestPassingNetworkProbesShareTheirWakeUps(t *testing.T) {
	runStory(t, `containers: [{name: web, readinessProbe: {httpGet: {port: 80}}, livenessProbe: {exec: {}}}]`, func(s *story) {
		s.takes[step{Start, "web"}] = sec / 4
		s.answers[step{ReadinessProbe, "web"}] = "ok ok fail ok"
		s.until(45 * sec)
		s.wantTimes("readiness web", 0.25, 10.25, 20, 30, 40)
		s.wantTimes("liveness web", 10.25, 20.25, 30.25, 40.25)
	})
}

func TestReadinessFollowsItsGate(t *testing.T) {
	runStory(t, "readinessGates: [{conditionType: lb}]\n"+oneApp, func(s *story) {
		s.at(5*sec, GatesChanged{Set: []v1.PodCondition{{Type: "lb", Status: v1.ConditionTrue}}})
		s.wantCondition(6*sec, v1.PodReady, "True since 5s")
		s.at(7*sec, GatesChanged{Set: []v1.PodCondition{{Type: "lb", Status: v1.ConditionFalse}}})
		s.wantCondition(8*sec, v1.PodReady, `False since 7s ReadinessGatesNotReady the status of pod readiness gate "lb" is not "True", but False`)
		s.wantCondition(8*sec, "lb", "False since 7s")
		s.at(9*sec, GatesChanged{Remove: []v1.PodConditionType{"lb"}})
		s.wantCondition(10*sec, "lb", "absent")
	})
}

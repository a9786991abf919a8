package lifecycle_test

import (
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	. "podherd/lifecycle"
)

var overLimit = Evicted{Message: "Too much.", MaxGrace: 5 * sec}

func TestAnEvictedPodStopsInOrderAndStartsAfresh(t *testing.T) {
	runStory(t, withInit, func(s *story) {
		s.runs["setup"] = []fakeProcess{exits(sec, 0), exits(sec, 0)}
		s.afterTerm["web"] = 2 * sec
		s.at(10*sec, overLimit)
		s.at(11*sec, overLimit)
		s.wantCondition(11*sec, v1.DisruptionTarget, "absent")
		s.until(15 * sec)
		status := s.pod.Status()
		s.equal("status", []string{string(status.Phase), status.Reason, status.Message}, []string{"Pending", "Evicted", "Too much. It starts again after a back-off of 10s."})
		s.until(60 * sec)
		s.wantTrace("start term unscratch unsandbox", "0s start setup", "1s start proxy", "1s start web", "10s term web", "12s term proxy",
			"12s unscratch", "12s unsandbox", "22s start setup", "23s start proxy", "23s start web")
		s.wantEvents("Evicted", "10s Warning Evicted: Too much.")
		s.wantTrue("no reason is left", s.pod.Status().Reason == "")
	})
}

func TestEvictionBackoffDoublesAndIsForgotten(t *testing.T) {
	runStory(t, oneApp, func(s *story) {
		for _, at := range []time.Duration{10 * sec, 30 * sec, 60 * sec, 1000 * sec} {
			s.at(at, overLimit)
		}
		s.at(1020*sec, overLimit)
		s.agentDown(1021*sec, 1030*sec)
		s.at(1050*sec, overLimit)
		s.powerCut(1051*sec, 1060*sec)
		s.until(1100 * sec)
		s.wantTimes("start web", 0, 20, 50, 100, 1010, 1040, 1060)
	})
}

func TestEvictionShortensAStop(t *testing.T) {
	runStory(t, oneApp, func(s *story) {
		s.afterTerm["web"] = never
		s.at(10*sec, Removed{})
		s.at(12*sec, overLimit)
		s.until(60 * sec)
		s.wantTimes("kill web", 17)
		s.wantTrue("gone", s.pod.Gone())
	})
}

func TestEvictionFailsAPodThatMayNotStartAgain(t *testing.T) {
	for spec, final := range map[string]bool{"restartPolicy: Never\n" + oneApp: false, oneApp: true} {
		runStory(t, spec, func(s *story) {
			s.at(10*sec, Evicted{Message: "Low.", MaxGrace: sec, NodePressure: true, Final: final})
			s.wantStatus(600*sec, "Failed Evicted", "web Completed(0)")
			s.wantCondition(600*sec, v1.DisruptionTarget, "True since 10s TerminationByKubelet Low.")
			s.wantTrace("start unscratch", "0s start web", "10s unscratch")
		})
	}
}

func TestScratchThatCannotBeDeletedDoesNotKeepAPodDown(t *testing.T) {
	runStory(t, oneApp, func(s *story) {
		s.answers[step{kind: RemoveScratch}] = "Trouble"
		s.at(10*sec, overLimit)
		s.until(60 * sec)
		s.wantTimes("start web", 0, 20)
		s.wantEvents("FailedRemoveScratch", "10s Warning FailedRemoveScratch: Some data is left in the evicted pod's emptyDirs: no luck")
	})
}

func TestAFinishedContainerRunsAgainAfterAnEviction(t *testing.T) {
	runStory(t, "restartPolicy: OnFailure\ncontainers: [{name: fetch}, {name: once, restartPolicy: Never}, {name: web}]", func(s *story) {
		s.runs["fetch"], s.runs["once"] = []fakeProcess{exits(sec, 0), exits(sec, 0)}, []fakeProcess{exits(sec, 0)}
		s.at(10*sec, overLimit)
		s.powerCut(30*sec, 35*sec)
		s.until(60 * sec)
		s.wantTimes("start fetch", 0, 20)
		s.wantTimes("start once", 0)
		s.wantTimes("start web", 0, 20, 35)
	})
}

func TestAShutdownCapsTheGracePeriodAndIsFinal(t *testing.T) {
	runStory(t, oneApp, func(s *story) {
		s.afterTerm["web"] = 100 * sec
		s.at(10*sec, ShutDown{Why: "the machine is shutting down", MaxGrace: 5 * sec})
		s.powerCut(20*sec, 30*sec)
		s.until(60 * sec)
		s.wantTrace("start term kill", "0s start web", "10s term web", "15s kill web")
		status := s.pod.Status()
		s.equal("status", []string{string(status.Phase), status.Reason}, []string{"Failed", "Terminated"})
	})
}

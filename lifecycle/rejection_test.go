package lifecycle_test

import (
	"testing"

	v1 "k8s.io/api/core/v1"

	. "podherd/lifecycle"
)

func (s *story) wantEnd(want ...string) {
	status := s.pod.Status()
	s.equal("status", []string{string(status.Phase), status.Reason, status.Message}, want)
}

func TestARejectedPodNeverStarts(t *testing.T) {
	runStory(t, oneApp, func(s *story) {
		s.takes[step{kind: Admit}] = 10 * sec
		s.at(sec, Held{Message: "waiting"})
		s.at(2*sec, Rejected{Reason: "OutOfcpu", Message: "No room."})
		s.at(3*sec, Rejected{Reason: "Other"})
		s.powerCut(4*sec, 5*sec)
		s.until(60 * sec)
		s.wantTrace("sandbox start")
		s.wantEnd("Failed", "OutOfcpu", "No room.")
		s.wantEvents("OutOfcpu Other", "2s Warning OutOfcpu: No room.")
		s.wantCondition(60*sec, v1.DisruptionTarget, "absent")
	})
}

func TestAPreemptedPodStopsInOrderAndThenFails(t *testing.T) {
	runStory(t, withInit, func(s *story) {
		s.runs["setup"] = []fakeProcess{exits(sec, 0)}
		s.afterTerm["web"] = 2 * sec
		s.at(10*sec, Rejected{Reason: ReasonPreempting, Message: "Make room."})
		s.until(11 * sec)
		s.wantEnd("Running", "", "")
		s.until(600 * sec)
		s.wantTrace("start term", "0s start setup", "1s start proxy", "1s start web", "10s term web", "12s term proxy")
		s.wantEnd("Failed", "Preempting", "Make room.")
		s.wantCondition(600*sec, v1.DisruptionTarget, "True since 10s TerminationByKubelet Make room.")
	})
}

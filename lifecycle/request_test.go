package lifecycle_test

import (
	"testing"

	v1 "k8s.io/api/core/v1"

	. "podherd/lifecycle"
)

func TestReadinessFollowsItsGate(t *testing.T) {
	tell(t, "readinessGates: [{conditionType: lb}]\n"+oneApp, func(s *story) {
		s.at(5*sec, GatesChanged{Set: []v1.PodCondition{{Type: "lb", Status: v1.ConditionTrue}}})
		s.wantCondition(6*sec, v1.PodReady, "True since 5s")
		s.at(7*sec, GatesChanged{Set: []v1.PodCondition{{Type: "lb", Status: v1.ConditionFalse}}})
		s.wantCondition(8*sec, v1.PodReady, `False since 7s ReadinessGatesNotReady the status of pod readiness gate "lb" is not "True", but False`)
		s.wantCondition(8*sec, "lb", "False since 7s")
		s.at(9*sec, GatesChanged{Remove: []v1.PodConditionType{"lb"}})
		s.wantCondition(10*sec, "lb", "absent")
	})
}

func TestASecondRemovalOnlyShortensTheGracePeriod(t *testing.T) {
	tell(t, "containers: [{name: web, lifecycle: {preStop: {sleep: {seconds: 25}}}}]", func(s *story) {
		s.at(0, Removed{GraceSeconds: new(int64(20))})
		s.at(sec, Removed{GraceSeconds: new(int64(600))})
		s.wantTrue("the first grace period holds", s.pod.DeletionGrace() == 20)
		s.at(5*sec, Removed{GraceSeconds: new(int64(0))})
		s.until(60 * sec)
		s.wantTrace("term", "5s term web")
	})
}

package agent

import (
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
)

func TestANodeStaysReadyWhileContainerdRestarts(t *testing.T) {
	const yes, no = v1.ConditionTrue, v1.ConditionFalse
	var last containerdAnswer
	now := time.Now()
	for i, step := range []struct{ answers, want v1.ConditionStatus }{{no, no}, {yes, yes}, {no, yes}, {yes, yes}, {no, yes}, {no, yes}, {no, no}, {yes, yes}} {
		ready, version := v1.NodeCondition{Status: step.answers}, ""
		if step.answers == yes {
			version = "containerd://2"
		}
		now = now.Add(10 * time.Second)
		if last.standIn(&ready, &version, now); ready.Status != step.want || (version != "") != (step.want == yes) {
			t.Errorf("step %d: Ready is %s, with the version %q", i, ready.Status, version)
		}
	}
}

package why

import (
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"podherd/cmd/podherd/internal/timeline"
	"podherd/internal/apitypes"
	"podherd/lifecycle"
)

func TestAPowerCutDoesNotLengthenAnEarlierShutdown(t *testing.T) {
	began := time.Now()
	var f history
	f.Pod, f.Moments = &v1.Pod{}, []lifecycle.Moment{
		{At: began, Kind: lifecycle.MomentStop},
		{At: began, Kind: lifecycle.MomentStopped},
		{At: began.Add(time.Hour), Kind: lifecycle.MomentResumed, Cause: lifecycle.CauseReboot},
		{At: began.Add(time.Hour), Kind: lifecycle.MomentStopped},
	}
	if findings, message := f.slowStop(Warning), timeline.Message(f.Moments, 3); len(findings) > 0 || message != "all containers stopped" {
		t.Errorf("got %v and %q", findings, message)
	}
}

func TestPodsThatWaitForTheClusterShareOnlyTheSameCause(t *testing.T) {
	var node Report
	for _, cause := range []string{"a Job's", "a StatefulSet's", "a Job's"} {
		node.Parts = append(node.Parts, Report{Findings: []Finding{{Reason: apitypes.ReasonWaitingForCluster, Cause: cause}}})
	}
	var text strings.Builder
	if node.write(&text); !strings.Contains(text.String(), "a StatefulSet's") || strings.Count(text.String(), "the same reason") != 1 {
		t.Errorf("got:\n%s", text.String())
	}
}

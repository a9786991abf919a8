package why_test

import (
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podherd/agent"
	"podherd/cmd/podherd/internal/why"
	"podherd/internal/subpath"
)

func TestSubPathThatIsNoKeyShowsUntilARunFindsIt(t *testing.T) {
	h := parse[agent.PodHistory](t, `{lines: {"spec.containers[0].volumeMounts[1].subPath": 12}, pod: {metadata: {name: web, annotations: {podherd/source: "web.yaml:1"}},
  spec: {containers: [{name: app, volumeMounts: [{name: c, mountPath: /c}, {name: c, mountPath: /a, subPath: a.conf}, {name: c, mountPath: /b, subPath: b.conf}]}]},
  status: {conditions: [{type: PodReadyToStartContainers, status: "True"}, {type: Ready, status: "True"}], containerStatuses: [{name: app, ready: true, state: {running: {}}}]}}}`)
	for _, name := range []string{"a.conf", "b.conf"} {
		h.Events = append(h.Events, v1.Event{
			Type: v1.EventTypeWarning, Reason: subpath.EventReason, LastTimestamp: metav1.NewTime(now.Add(-2 * time.Hour)),
			Message: subpath.EventMessage("app", subpath.Check("c", name, name, []string{"a.ini"})),
		})
	}
	want(t, why.Pod(h, nil, now), true, `"a.conf" is no key`, `"b.conf" is no key`, `the volume has "a.ini"`, "web.yaml:12: spec.containers[0].volumeMounts[1].subPath")

	h.Pod.Status.ContainerStatuses[0].LastTerminationState.Terminated = &v1.ContainerStateTerminated{FinishedAt: metav1.NewTime(now.Add(-time.Hour))}
	for _, finding := range why.Pod(h, nil, now).Findings {
		if finding.Reason == subpath.EventReason {
			t.Errorf("after a start that found the keys: %s", finding.Cause)
		}
	}
}

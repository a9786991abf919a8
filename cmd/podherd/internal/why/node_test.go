package why

import (
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podherd/agent"
	"podherd/internal/apitypes"
)

func TestNode(t *testing.T) {
	now := time.Now()
	condition := func(kind v1.NodeConditionType, status v1.ConditionStatus) v1.NodeCondition {
		return v1.NodeCondition{Type: kind, Status: status, Reason: "ContainerdNotReady", Message: "text"}
	}
	podAged := func(name string, age time.Duration, ready v1.ConditionStatus, reason string) *v1.Pod {
		return &v1.Pod{
			ObjectMeta: metav1.ObjectMeta{Name: name, CreationTimestamp: metav1.NewTime(now.Add(-age))},
			Status:     v1.PodStatus{Reason: reason, Conditions: []v1.PodCondition{{Type: v1.PodReady, Status: ready}}},
		}
	}
	report := func(subject, reason string, parts ...Report) Report {
		r := Report{Subject: subject, Parts: parts}
		if reason != "" {
			r.Findings = []Finding{{Severity: Problem, Reason: reason}}
		}
		return r.finish()
	}
	plain := func(age time.Duration, reason string) []Diagnosed {
		return []Diagnosed{{report("pod/web", reason), "default", []*v1.Pod{podAged("web", age, v1.ConditionFalse, "")}}}
	}
	repair := func(age time.Duration) []v1.Event {
		return []v1.Event{{Type: v1.EventTypeWarning, Reason: "Repaired", LastTimestamp: metav1.NewTime(now.Add(-age))}}
	}
	for name, test := range map[string]struct {
		state NodeState
		want  string
	}{
		"conditions that are as they should be": {NodeState{Node: v1.Node{Status: v1.NodeStatus{Conditions: []v1.NodeCondition{
			condition(v1.NodeDiskPressure, v1.ConditionFalse), condition(v1.NodeReady, v1.ConditionTrue),
		}}}}, "well"},
		"causes come before their effects": {NodeState{
			Node: v1.Node{Status: v1.NodeStatus{Conditions: []v1.NodeCondition{
				condition(v1.NodeReady, v1.ConditionFalse), condition(v1.NodeNetworkUnavailable, v1.ConditionTrue), condition(v1.NodePIDPressure, v1.ConditionTrue),
			}}},
			Files:  []agent.ManifestFile{{Path: "a.yaml", State: apitypes.Stale}, {Path: "b.yaml", State: apitypes.Accepted}, {Path: "c.bak", State: apitypes.Ignored}},
			Claims: []apitypes.Claim{{Name: "data", Status: "Lost", Message: "gone"}, {Name: "old", Status: "Released"}},
			Services: []Diagnosed{
				{Report: Service(ServiceState{Service: &v1.Service{ObjectMeta: metav1.ObjectMeta{Name: "front"}, Status: v1.ServiceStatus{Conditions: []metav1.Condition{{Message: "taken"}}}}}, nil, now)},
				{Report: Service(ServiceState{Service: new(v1.Service)}, nil, now)},
			},
			Objects: append([]Diagnosed{{
				report("deployment/half", "", report("pod/b", "Crashed")), "shop", []*v1.Pod{podAged("a", time.Hour, v1.ConditionTrue, "")},
			}}, plain(time.Hour, "Crashed")...),
		}, "PIDPressure, NetworkUnavailable, ContainerdNotReady, a.yaml, persistentvolumeclaim/data, service/front, pod/web, deployment/half in namespace shop"},
		"a drain":                       {NodeState{Node: v1.Node{Spec: v1.NodeSpec{Unschedulable: true}}}, "Drained"},
		"a repair just now":             {NodeState{Events: repair(time.Minute)}, "well, Repaired"},
		"a repair long ago":             {NodeState{Events: repair(time.Hour)}, "well"},
		"a new pod that is starting":    {NodeState{Objects: plain(time.Second, "InitRunning")}, "well"},
		"an old pod that is starting":   {NodeState{Objects: plain(time.Hour, "InitRunning")}, "pod/web"},
		"a new pod that has failed":     {NodeState{Objects: plain(time.Second, "ImagePullFailed")}, "pod/web"},
		"a workload that lacks its pod": {NodeState{Objects: []Diagnosed{{Report: report("deployment/web", "PodsMissing")}}}, "deployment/web"},
		"a workload that was stopped": {NodeState{Objects: []Diagnosed{{
			report("deployment/web", "PodsMissing"), "default", []*v1.Pod{podAged("a", time.Hour, v1.ConditionFalse, "Stopped")},
		}}}, "well"},
	} {
		r := Node(test.state, now)
		var got []string
		if r.Well {
			got = append(got, "well")
		}
		for _, f := range r.Findings {
			got = append(got, f.Reason)
		}
		for _, part := range r.Parts {
			got = append(got, part.Subject)
		}
		if strings.Join(got, ", ") != test.want {
			t.Errorf("%s: got %q, want %q", name, got, test.want)
		}
	}
}

func TestUnwritableStateExplainsAStart(t *testing.T) {
	starting := Report{Findings: []Finding{{Severity: Problem, Reason: "Starting"}}}
	for status, want := range map[v1.ConditionStatus]string{v1.ConditionTrue: "StateUnwritable", v1.ConditionFalse: "Starting"} {
		node := v1.Node{Status: v1.NodeStatus{Conditions: []v1.NodeCondition{{Type: "StateUnwritable", Status: status}}}}
		if got := WithDisk(starting, node, time.Now()).Findings; len(got) != 1 || got[0].Reason != want {
			t.Errorf("with the condition %s: got %+v, want only %s", status, got, want)
		}
	}
}

package apiserver

import (
	"encoding/json"
	"testing"

	"github.com/google/go-cmp/cmp"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"pgregory.net/rapid"
)

func drawPod(t *rapid.T) *v1.Pod {
	word := rapid.SampledFrom([]string{"", "a", "b"})
	some := rapid.SliceOfDistinct(rapid.SampledFrom([]string{"w", "x", "y", "z"}), rapid.ID)
	pod := &v1.Pod{Status: v1.PodStatus{Message: word.Draw(t, "message")}}
	pod.Labels = rapid.MapOf(rapid.SampledFrom([]string{"k", "l"}), word).Draw(t, "labels")
	for _, name := range some.Draw(t, "conditions") {
		pod.Status.Conditions = append(pod.Status.Conditions, v1.PodCondition{Type: v1.PodConditionType(name), Reason: word.Draw(t, "reason")})
	}
	for _, ip := range some.Draw(t, "addresses") {
		pod.Status.PodIPs = append(pod.Status.PodIPs, v1.PodIP{IP: ip})
	}
	for _, name := range some.Draw(t, "containers") {
		pod.Status.ContainerStatuses = append(pod.Status.ContainerStatuses, v1.ContainerStatus{Name: name, ContainerID: word.Draw(t, "id")})
	}
	return pod
}

// applied does what the API server would.
func applied(t rapid.TB, stored, before, after *v1.Pod) string {
	patch, err := Diff(before, after)
	if err != nil {
		t.Fatal(err)
	}
	text, err := strategicpatch.StrategicMergePatch([]byte(asJSON(stored)), patch, stored)
	var result v1.Pod
	if err != nil || json.Unmarshal(text, &result) != nil {
		t.Fatalf("apply %s: %v", patch, err)
	}
	return asJSON(&result)
}

func asJSON(pod *v1.Pod) string {
	text, _ := json.Marshal(pod)
	return string(text)
}

func TestDiffTurnsOnePodIntoTheOther(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		before, after := drawPod(t), drawPod(t)
		if diff := cmp.Diff(asJSON(after), applied(t, before, before, after)); diff != "" {
			t.Fatal(diff)
		}
		if patch, _ := Diff(after, after); string(patch) != "{}" {
			t.Fatalf("the patch for no change is %s", patch)
		}
	})
}

func TestDiffKeepsWhatAnotherWriterDidMeanwhile(t *testing.T) {
	with := func(ready, gate v1.ConditionStatus) *v1.Pod {
		return &v1.Pod{Status: v1.PodStatus{Conditions: []v1.PodCondition{{Type: v1.PodReady, Status: ready}, {Type: "gate", Status: gate}}}}
	}
	if diff := cmp.Diff(asJSON(with("True", "True")), applied(t, with("False", "True"), with("False", "False"), with("True", "False"))); diff != "" {
		t.Fatal(diff)
	}
}

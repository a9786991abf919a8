package cluster

import (
	"testing"

	v1 "k8s.io/api/core/v1"

	"podherd/agent/internal/desired"
)

func TestRestartCountNeverFalls(t *testing.T) {
	after := func(restarts int32) *v1.Pod {
		return &v1.Pod{Status: v1.PodStatus{ContainerStatuses: []v1.ContainerStatus{{Name: "web", RestartCount: restarts}}}}
	}
	for local, want := range map[int32]int32{2: 5, 6: 6} {
		if got := mergeStatus(desired.Observed{Pod: after(local), Origin: desired.Cluster}, after(5)).ContainerStatuses[0].RestartCount; got != want {
			t.Errorf("%d restarts here and 5 at the API server give %d, want %d", local, got, want)
		}
	}
}

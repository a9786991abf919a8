package readiness_test

import (
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podherd/cmd/podherd/internal/readiness"
)

func TestServiceWaitsOnlyForWhatKeepsTrafficOut(t *testing.T) {
	for reason, done := range map[string]bool{"PortAlreadyAllocated": false, "ClusterIPNotAllocated": false, "ClusterIPOutOfRange": true} {
		service := &v1.Service{Status: v1.ServiceStatus{Conditions: []metav1.Condition{{Type: "Served", Status: metav1.ConditionFalse, Reason: reason}}}}
		if got := readiness.Service(service); got.Done != done || got.Failed {
			t.Errorf("%s: got %+v", reason, got)
		}
	}
}

package why

import (
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podherd/agent"
	"podherd/internal/apitypes"
)

func TestAnObjectThatIsNotKnownIsNotThePodsFault(t *testing.T) {
	pod := &v1.Pod{
		ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{apitypes.SourceAnnotation: apitypes.ClusterSource}},
		Spec: v1.PodSpec{Containers: []v1.Container{{
			Name: "web", EnvFrom: []v1.EnvFromSource{{SecretRef: &v1.SecretEnvSource{LocalObjectReference: v1.LocalObjectReference{Name: "db"}}}},
		}}},
	}
	for message, reason := range map[string]string{
		`secret "db" is not known yet: connection refused`: "WaitingForAPIServer",
		`secret "db" not found`:                            "MissingSecret",
	} {
		got := history{PodHistory: agent.PodHistory{Pod: pod}}.notCreated(&pod.Spec.Containers[0], &v1.ContainerStateWaiting{Message: message})
		if got.Reason != reason {
			t.Errorf("%s: got %s, want %s", message, got.Reason, reason)
		}
	}
}

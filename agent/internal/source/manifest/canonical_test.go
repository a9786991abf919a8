package manifest

import (
	"testing"

	v1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"
)

func podWith(t *testing.T, spec string) *v1.Pod {
	t.Helper()
	var pod v1.Pod
	if err := yaml.UnmarshalStrict([]byte(spec), &pod.Spec); err != nil {
		t.Fatal(err)
	}
	return &pod
}

func TestSameSpec(t *testing.T) {
	for _, c := range []struct {
		a, b string
		same bool
	}{
		{"containers: [{resources: {limits: {cpu: 0.5, memory: 1Gi}}}]", "containers: [{resources: {limits: {cpu: 500m, memory: 1024Mi}}}]", true},
		{"containers: [{securityContext: {}}]", "containers: [{}]", true},
		{"volumes: [{name: a}]", "volumes: [{name: a, emptyDir: {}}]", true},
		{"containers: [{image: 'a:1'}]", "containers: [{image: 'a:2'}]", false},
		{"containers: [{args: ['']}]", "containers: [{}]", false},
		{"containers: [{name: a}, {name: b}]", "containers: [{name: b}, {name: a}]", false},
		{"terminationGracePeriodSeconds: 0", "{}", false},
		{"securityContext: {fsGroupChangePolicy: Always}", "{}", false},
		{"securityContext: {runAsUser: 0}", "{}", false},
		{"{securityContext: {runAsNonRoot: true}, containers: [{securityContext: {runAsNonRoot: false}}]}", "{securityContext: {runAsNonRoot: true}, containers: [{}]}", false},
	} {
		a, b := podWith(t, c.a), podWith(t, c.b)
		b.Labels = map[string]string{"only": "here"}
		if got := SameSpec(a, b); got != c.same {
			t.Errorf("SameSpec(%s, %s) = %v", c.a, c.b, got)
		}
	}
}

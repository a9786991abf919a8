package defaults

import (
	"testing"

	"github.com/google/go-cmp/cmp"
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

func TestDefaults(t *testing.T) {
	written := podWith(t, `
hostNetwork: true
terminationGracePeriodSeconds: -5
containers:
- image: nginx
  ports: [{containerPort: 80}]
  livenessProbe: {httpGet: {port: 80}}
  lifecycle: {preStop: {httpGet: {port: 80}}}
  resources: {limits: {cpu: 100100u, memory: 1Gi}, requests: {memory: 1Mi}}
volumes: [{name: a}, {name: b, hostPath: {path: /b}}, {name: c, secret: {}}]
`)
	want := podWith(t, `
hostNetwork: true
terminationGracePeriodSeconds: 1
restartPolicy: Always
dnsPolicy: ClusterFirst
enableServiceLinks: true
schedulerName: default-scheduler
securityContext: {}
containers:
- image: nginx
  imagePullPolicy: Always
  terminationMessagePath: /dev/termination-log
  terminationMessagePolicy: File
  ports: [{containerPort: 80, hostPort: 80, protocol: TCP}]
  livenessProbe: {httpGet: {port: 80, path: /, scheme: HTTP}, timeoutSeconds: 1, periodSeconds: 10, successThreshold: 1, failureThreshold: 3}
  lifecycle: {preStop: {httpGet: {port: 80, path: /, scheme: HTTP}}}
  resources: {limits: {cpu: 101m, memory: 1Gi}, requests: {cpu: 101m, memory: 1Mi}}
volumes: [{name: a, emptyDir: {}}, {name: b, hostPath: {path: /b, type: ""}}, {name: c, secret: {defaultMode: 0644}}]
`)
	want.APIVersion, want.Kind, want.Namespace = "v1", "Pod", "default"
	before := written.DeepCopy()
	if diff := cmp.Diff(want, Pod(written)); diff != "" {
		t.Error(diff)
	}
	if diff := cmp.Diff(before, written); diff != "" {
		t.Errorf("the argument changed: %s", diff)
	}
}

func TestPullPolicy(t *testing.T) {
	for image, want := range map[string]v1.PullPolicy{
		"nginx":                  v1.PullAlways,
		"nginx:latest":           v1.PullAlways,
		"localhost:5000/app":     v1.PullAlways,
		"nginx:latest@sha256:ab": v1.PullAlways,
		"nginx:1":                v1.PullIfNotPresent,
		"nginx@sha256:ab":        v1.PullIfNotPresent,
	} {
		if got := pullPolicy(image); got != want {
			t.Errorf("%s: got %s, want %s", image, got, want)
		}
	}
}

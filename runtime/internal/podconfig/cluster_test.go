package podconfig

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
)

func TestTheAPIServersVariablesIgnoreEnableServiceLinks(t *testing.T) {
	service := func(name, ip string) *v1.Service {
		return parse[*v1.Service](t, fmt.Sprintf("{metadata: {name: %s}, spec: {clusterIP: %q}}", name, ip))
	}
	for _, c := range []struct {
		links     bool
		own, want string
	}{
		{false, "db", "KUBERNETES_SERVICE_HOST=10.96.0.1"},
		{true, "db", "KUBERNETES_SERVICE_HOST=10.96.0.1 DB_SERVICE_HOST=10.96.0.7"},
		{true, "kubernetes", "KUBERNETES_SERVICE_HOST=10.96.0.7"},
	} {
		s := sources(t)
		s.Pod.Spec.EnableServiceLinks = &c.links
		s.APIService = func() *v1.Service { return service("kubernetes", "10.96.0.1") }
		s.Services = func(string) []*v1.Service { return []*v1.Service{service(c.own, "10.96.0.7")} }
		if got := env(t, s, "{}", nil); got != c.want {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}

func TestAnOptionalObjectThatIsNotKnownIsNotMissing(t *testing.T) {
	for kind, source := range map[string]string{"ConfigMap": "configMap", "Secret": "secret"} {
		s := sources(t)
		s.Known = func(asked, _ string) error { return map[string]error{kind: errors.New("no answer")}[asked] }
		_, inVolume := s.Files(parse[*v1.ProjectedVolumeSource](t, "sources: [{"+source+": {name: other, optional: true}}]"))
		_, inEnv := s.Env(parse[*v1.Container](t, "env: [{name: A, valueFrom: {"+source+"KeyRef: {name: other, key: A, optional: true}}}]"), nil)
		if !errors.Is(inVolume, ErrNotKnown) || !errors.Is(inEnv, ErrNotKnown) {
			t.Errorf("%s: got %v and %v", kind, inVolume, inEnv)
		}
	}
}

func TestProjectionsOfACluster(t *testing.T) {
	const token = "serviceAccountToken: {path: token}"
	for _, c := range []struct{ spec, source, want string }{
		{"{containers: [{}]}", token, "644 0"},
		{"{containers: [{}], securityContext: {fsGroup: 5}}", token, "600 0"},
		{"{containers: [{}, {securityContext: {runAsUser: 7}}], securityContext: {runAsUser: 7}}", token, "600 7"},
		{"{containers: [{}], initContainers: [{securityContext: {runAsUser: 8}}], securityContext: {runAsUser: 7}}", token, "644 0"},
		{"{containers: [{securityContext: {runAsUser: 7}}, {}]}", token, "644 0"},
		{"{}", "clusterTrustBundle: {path: ca}", "source clusterTrustBundle"},
		{"{}", "podCertificate: {}", "source podCertificate"},
	} {
		s := Sources{Pod: &v1.Pod{Spec: parse[v1.PodSpec](t, c.spec)}, Token: func(*v1.ServiceAccountTokenProjection) (string, error) { return "t", nil }}
		files, err := s.Files(parse[*v1.ProjectedVolumeSource](t, "sources: [{"+c.source+"}]"))
		if got := fmt.Sprintf("%o %d %v", files["token"].Mode, files["token"].User, err); !strings.Contains(got, c.want) {
			t.Errorf("%s in %s: got %s, want %s", c.source, c.spec, got, c.want)
		}
	}
}

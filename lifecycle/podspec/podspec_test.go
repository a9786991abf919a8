package podspec_test

import (
	"fmt"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/yaml"

	"podherd/lifecycle/podspec"
)

func specOf(t *testing.T, text string) *v1.PodSpec {
	t.Helper()
	var spec v1.PodSpec
	if err := yaml.UnmarshalStrict([]byte("{"+text+"}"), &spec); err != nil {
		t.Fatal(err)
	}
	return &spec
}

func TestContainers(t *testing.T) {
	spec := specOf(t, `containers: [{name: web}, {name: api}],
		initContainers: [{name: setup}, {name: proxy, restartPolicy: Always}, {name: once, restartPolicy: Never}]`)
	want := []struct {
		name, path string
		sidecar    bool
	}{
		{"setup", "spec.initContainers{setup}", false},
		{"proxy", "spec.initContainers{proxy}", true},
		{"once", "spec.initContainers{once}", false},
		{"web", "spec.containers{web}", false},
		{"api", "spec.containers{api}", false},
	}
	all := podspec.Containers(spec)
	if len(all) != len(want) || all[0] != &spec.InitContainers[0] || all[3] != &spec.Containers[0] {
		t.Fatalf("Containers = %v, want %d pointers into the spec", all, len(want))
	}
	for i, w := range want {
		if c := podspec.Container(spec, w.name); c != all[i] {
			t.Errorf("Container(%q) is not entry %d", w.name, i)
		}
		if path, sidecar := podspec.FieldPath(spec, w.name), podspec.IsSidecar(all[i]); path != w.path || sidecar != w.sidecar {
			t.Errorf("%s: path %q and sidecar %v, want %q and %v", w.name, path, sidecar, w.path, w.sidecar)
		}
	}
	if c := podspec.Container(spec, "other"); c != nil {
		t.Errorf("Container(other) = %v, want nil", c)
	}
}

func TestPort(t *testing.T) {
	web := &specOf(t, `containers: [{name: web, ports: [{name: http, containerPort: 80}, {name: dns, containerPort: 53, protocol: UDP}]}]`).Containers[0]
	for port, want := range map[string]string{
		"8080": "8080 <nil>",
		"http": "80 <nil>",
		"dns":  "53 <nil>",
		"grpc": `0 container "web" has no port named "grpc"`,
	} {
		if got := fmt.Sprint(podspec.Port(web, intstr.Parse(port))); got != want {
			t.Errorf("Port(%s) = %s, want %s", port, got, want)
		}
	}
}

func TestExpand(t *testing.T) {
	vars := map[string]string{"A": "1", "REF": "$(A)", "EMPTY": ""}
	for text, want := range map[string]string{
		"":              "",
		"x$(A)y$(A)":    "x1y1",
		"[$(EMPTY)]":    "[]",
		"$(REF)":        "$(A)",
		"$(OTHER) $(A)": "$(OTHER) 1",
		"$$(A)":         "$(A)",
		"$$$(A)":        "$1",
		"kill $$$$":     "kill $$",
		"$A ${A} $":     "$A ${A} $",
		"$(A":           "$(A",
		"$(A $$":        "$(A $",
		"$()":           "$()",
		"$(x$(A))":      "$(x$(A))",
		"$é $(A)":       "$é 1",
	} {
		got := podspec.Expand(text, func(name string) (string, bool) {
			value, known := vars[name]
			return value, known
		})
		if got != want {
			t.Errorf("Expand(%q) = %q, want %q", text, got, want)
		}
	}
}

func TestQOSClass(t *testing.T) {
	const fixed = `resources: {requests: {cpu: 1000m, memory: 1Gi}, limits: {cpu: 1, memory: 1024Mi}}`
	for _, tc := range []struct {
		want v1.PodQOSClass
		spec string
	}{
		{v1.PodQOSBestEffort, `containers: [{}]`},
		{v1.PodQOSBestEffort, `containers: [{resources: {requests: {cpu: 0, ephemeral-storage: 1Gi}}}]`},
		{v1.PodQOSGuaranteed, `containers: [{` + fixed + `}]`},
		{v1.PodQOSGuaranteed, `resources: {}, containers: [{` + fixed + `}]`},
		{v1.PodQOSGuaranteed, fixed + `, containers: [{}]`},
		{v1.PodQOSBurstable, `initContainers: [{}], containers: [{` + fixed + `}]`},
		{v1.PodQOSBurstable, `containers: [{resources: {requests: {cpu: 1}, limits: {cpu: 1}}}]`},
		{v1.PodQOSBurstable, `containers: [{resources: {requests: {cpu: 1, memory: 1Gi}, limits: {cpu: 2, memory: 1Gi}}}]`},
		{v1.PodQOSBurstable, `resources: {requests: {cpu: 1}}, containers: [{` + fixed + `}]`},
	} {
		if got := podspec.QOSClass(specOf(t, tc.spec)); got != tc.want {
			t.Errorf("QOSClass(%s) = %s, want %s", tc.spec, got, tc.want)
		}
	}
}

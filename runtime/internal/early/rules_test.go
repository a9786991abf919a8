package early

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"
	v1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"
)

func TestCandidates(t *testing.T) {
	const (
		plain   = `spec: {initContainers: [{name: a}, {name: b}], containers: [{name: c}]}`
		limits  = `resources: {limits: {memory: 64Mi}}`
		readsIP = `spec: {containers: [{name: a, env: [{name: IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}]}]}`
	)
	second := func(fields string) string {
		return `spec: {containers: [{name: a}, {name: b, ` + fields + `}, {name: c}], volumes: [{name: image, image: {}}]}`
	}
	for _, c := range []struct{ pod, after, want string }{
		{plain, "", "a b c"},
		{plain, "a", "b c"},
		{plain, "c", ""},
		{plain, "an ephemeral container", ""},
		{plain + `, status: {containerStatuses: [{name: c, state: {waiting: {}}}]}`, "a", "b c"},
		{plain + `, status: {containerStatuses: [{name: c, state: {running: {}}}]}`, "a", "b"},
		{plain + `, status: {initContainerStatuses: [{name: b, state: {waiting: {}}, lastState: {terminated: {}}}]}`, "a", ""},
		{`spec: {containers: [{name: a}], hostPID: true}`, "", ""},
		{`spec: {containers: [{name: a}], shareProcessNamespace: true}`, "", ""},
		{`spec: {containers: [{name: a}], runtimeClassName: kata}`, "", ""},
		{second(`securityContext: {privileged: true}`), "b", ""},
		{second(`securityContext: {capabilities: {add: [cap_sys_admin]}}`), "", ""},
		{second(`securityContext: {capabilities: {add: [NET_ADMIN]}}`), "", "a b c"},
		{second(`volumeMounts: [{name: v}]`), "", "a b c"},
		{second(`volumeMounts: [{name: v, subPath: x}]`), "", "a"},
		{second(`volumeMounts: [{name: v, subPathExpr: x}]`), "", "a"},
		{second(`volumeMounts: [{name: v, subPath: x}]`), "b", "c"},
		{second(`volumeMounts: [{name: v, recursiveReadOnly: IfPossible}]`), "", "a"},
		{second(`volumeMounts: [{name: image}]`), "", "a"},
		{second(`volumeDevices: [{name: v}]`), "", "a"},
		{second(`env: [{name: X, valueFrom: {fileKeyRef: {}}}]`), "", "a"},
		{second(`resources: {limits: {cpu: 100m, memory: 16Mi}}`), "", "a b c"},
		{second(`resources: {limits: {cpu: 99m}}`), "", "a"},
		{second(`resources: {limits: {memory: 15Mi}}`), "", "a"},
		{`spec: {containers: [{name: a}], resources: {limits: {cpu: 10m}}}`, "", ""},
		{`spec: {containers: [{name: a}], volumes: [{hostPath: {path: /srv/a}}, {hostPath: {path: /srv/b}}]}`, "", "a"},
		{`spec: {containers: [{name: a}], volumes: [{hostPath: {path: /srv/a}}, {hostPath: {path: /srv/}}]}`, "", ""},
		{readsIP, "", ""},
		{readsIP + `, status: {podIP: 10.0.0.2}`, "", "a"},
		// An init container may use all that the pod has, and an app only its own part.
		{`spec: {initContainers: [{name: a, ` + limits + `}], containers: [{name: b, ` + limits + `}]}`, "", "a"},
		{`spec: {initContainers: [{name: a, ` + limits + `}], containers: [{name: b, ` + limits + `}, {name: c, ` + limits + `}]}`, "", "a b c"},
		{`spec: {` + limits + `, containers: [{name: a}, {name: b}]}`, "", "a"},
	} {
		var pod v1.Pod
		if err := yaml.UnmarshalStrict([]byte("{"+c.pod+"}"), &pod); err != nil {
			t.Fatal(err)
		}
		var got []string
		for _, container := range Candidates(&pod, c.after) {
			got = append(got, container.Name)
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("%s\nafter %q: %v, want %q", c.pod, c.after, got, c.want)
		}
	}
}

func TestAnyNested(t *testing.T) {
	for places, want := range map[string]bool{"/data /database /etc/hosts": false, "/data /data": false, "/data/a /data": true, "/ /a": true} {
		if got := AnyNested(strings.Fields(places)); got != want {
			t.Errorf("%s: %v, want %v", places, got, want)
		}
	}
}

func TestPathsRead(t *testing.T) {
	for program, want := range map[string]string{
		"sh":        "/tools/sh /app/sh /app/bin/sh",
		"./run":     "/app/./run",
		"/opt/tool": "/opt/tool",
	} {
		got := PathsRead(&specs.Process{Cwd: "/app", Args: []string{program}, Env: []string{"PATH=/unused", "PATH=/tools::bin"}})
		if strings.Join(got, " ") != "/app /etc/passwd /etc/group "+want {
			t.Errorf("%s: %v, want %s", program, got, want)
		}
	}
}

func TestMountSources(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "data")
	sources := func(path string) ([]Source, error) {
		return MountSources([]specs.Mount{{Type: "proc", Source: "proc"}, {Type: "bind", Source: path}})
	}
	change := func(err error) []Source {
		t.Helper()
		found, failed := sources(dir)
		if err != nil || failed != nil || len(found) != 1 {
			t.Fatal(found, err, failed)
		}
		return found
	}
	before := change(os.Mkdir(dir, 0o700))
	if !slices.Equal(before, change(os.WriteFile(dir+"/file", nil, 0o600))) {
		t.Error("a file in a folder made it another")
	}
	if err := os.Rename(dir, dir+".old"); err != nil {
		t.Fatal(err)
	} else if _, err := sources(dir); err == nil {
		t.Error("a missing folder is a source")
	}
	if slices.Equal(before, change(os.Mkdir(dir, 0o700))) {
		t.Error("a new folder passes for the old one")
	}
	if _, err := sources("/"); err == nil {
		t.Error("a folder with mounts inside is a source")
	}
}

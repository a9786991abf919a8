package podconfig

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	v1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"podherd/internal/projection"
)

func parse[T any](t *testing.T, text string) (value T) {
	t.Helper()
	if err := yaml.UnmarshalStrict([]byte(text), &value); err != nil {
		t.Fatalf("%.200s: %v", text, err)
	}
	return value
}

func sources(t *testing.T) Sources {
	configMaps := map[string]*v1.ConfigMap{
		"shop/config": {Data: map[string]string{"A": "1", "B": "$(A)"}, BinaryData: map[string][]byte{"BIN": []byte("b")}},
		"shop/big":    {Data: map[string]string{"BIG": strings.Repeat("x", 100<<10)}},
	}
	secrets := map[string]*v1.Secret{
		"shop/secret": {Data: map[string][]byte{"A": []byte("s")}},
		"shop/binary": {Data: map[string][]byte{"KEY": []byte("hidden\x00")}},
	}
	return Sources{
		Pod: parse[*v1.Pod](t, `
metadata: {name: web, namespace: shop, uid: u1, labels: {tier: front, app: web}, annotations: {example.com/note: "a \"b\"\nc"}}
spec:
  nodeName: pi
  containers:
  - {name: app, resources: {requests: {cpu: 250m, memory: 32Mi}, limits: {cpu: 1500m, memory: 64Mi}}}
  - {name: bare}
status: {podIP: 10.0.0.2, hostIP: 192.0.2.1}`),
		ConfigMap:   func(namespace, name string) *v1.ConfigMap { return configMaps[namespace+"/"+name] },
		Secret:      func(namespace, name string) *v1.Secret { return secrets[namespace+"/"+name] },
		Allocatable: parse[v1.ResourceList](t, "{cpu: 4, memory: 1Gi, hugepages-2Mi: 8Mi}"),
	}
}

// env returns a container's variables, or the error, as text.
func env(t *testing.T, s Sources, container string, open Opener) string {
	t.Helper()
	got, err := s.Env(parse[*v1.Container](t, container), open)
	if err != nil {
		return err.Error()
	}
	return strings.Join(got.List(), " ")
}

func want(t *testing.T, name, got, want string) {
	t.Helper()
	if got != want {
		t.Errorf("%.200s:\n got %.500s\nwant %s", name, got, want)
	}
}

func TestEnv(t *testing.T) {
	from := func(source string) string { return "env: [{name: X, valueFrom: {" + source + "}}]" }
	for container, expected := range map[string]string{
		"env: [{name: A, value: a}, {name: B, value: $(A)-$(C)-$$(A)}, {name: C, value: c}]": "A=a B=a-$(C)-$(A) C=c",
		"env: [{name: A, value: a}, {name: A, value: $(A)b}]":                                "A=ab",
		"env: [{name: A, value: $(B)}, {name: B, value: b}, {name: C, value: $(A)}]":         "A=$(B) B=b C=$(B)",

		"envFrom: [{configMapRef: {name: config}}]":                                   "A=1 B=$(A)",
		"envFrom: [{configMapRef: {name: config}}, {secretRef: {name: secret}}]":      "A=s B=$(A)",
		"envFrom: [{prefix: P_, secretRef: {name: secret}}]":                          "P_A=s",
		"{envFrom: [{secretRef: {name: secret}}], env: [{name: A, value: $(A)-own}]}": "A=s-own",
		"envFrom: [{configMapRef: {name: none}}]":                                     `configmap "none" not found`,
		"envFrom: [{secretRef: {name: none}}]":                                        `secret "none" not found`,
		"envFrom: [{secretRef: {name: none, optional: true}}]":                        "",
		"envFrom: [{secretRef: {name: binary}}]":                                      "variable KEY has a NUL byte or is not UTF-8; mount the value as a file",

		from("configMapKeyRef: {name: config, key: B}"):                 "X=$(A)",
		from("configMapKeyRef: {name: config, key: BIN}"):               "couldn't find key BIN in ConfigMap shop/config",
		from("configMapKeyRef: {name: config, key: Z, optional: true}"): "",
		from("configMapKeyRef: {name: none, key: A}"):                   `configmap "none" not found`,
		from("secretKeyRef: {name: secret, key: A}"):                    "X=s",
		from("secretKeyRef: {name: secret, key: Z}"):                    "couldn't find key Z in Secret shop/secret",
		from("secretKeyRef: {name: none, key: A, optional: true}"):      "",
	} {
		want(t, container, env(t, sources(t), container, nil), expected)
	}
}

func TestAnEnvThatNoProgramCouldBeGivenIsRefusedEarly(t *testing.T) {
	const big, tooLarge = "{configMapRef: {name: big}}", "the container's variables and arguments are larger than 6 MiB; mount large values as files"
	var copies, prefixes string
	for i := range 100 {
		copies += fmt.Sprintf("{name: V%d, value: $(BIG)},", i)
		prefixes += fmt.Sprintf("{prefix: P%d, configMapRef: {name: big}},", i)
	}
	for container, expected := range map[string]string{
		"{envFrom: [" + big + "], env: [{name: X, value: $(BIG)$(BIG)}]}":                           "variable X is larger than 128 KiB; mount the value as a file",
		"{envFrom: [" + big + "], env: [{name: X, value: " + strings.Repeat("$(BIG)", 1000) + "}]}": tooLarge,
		"{envFrom: [" + big + "], env: [" + copies + "]}":                                           tooLarge,
		"envFrom: [" + prefixes + "]":                                                               tooLarge,
	} {
		want(t, container, env(t, sources(t), container, nil), expected)
	}
}

func TestFieldRef(t *testing.T) {
	for path, expected := range map[string]string{
		"metadata.name": "X=web", "metadata.namespace": "X=shop", "metadata.uid": "X=u1",
		"metadata.labels['app']": "X=web", "metadata.labels['none']": "X=",
		"metadata.annotations['example.com/note']": "X=a \"b\"\nc",
		"spec.nodeName": "X=pi", "spec.serviceAccountName": "X=default",
		"status.podIP": "X=10.0.0.2", "status.podIPs": "X=10.0.0.2", "status.hostIP": "X=192.0.2.1", "status.hostIPs": "X=192.0.2.1",
		"status.phase": "unsupported fieldPath: status.phase",
	} {
		want(t, path, env(t, sources(t), fmt.Sprintf("env: [{name: X, valueFrom: {fieldRef: {fieldPath: %q}}}]", path), nil), expected)
	}
}

func TestResourceFieldRef(t *testing.T) {
	for _, c := range []struct{ podLevel, ref, want string }{
		{"null", "resource: requests.cpu", "X=1"},
		{"null", "resource: limits.cpu", "X=2"},
		{"null", "resource: limits.cpu, divisor: 1m", "X=1500"},
		{"null", "resource: requests.memory", "X=33554432"},
		{"null", "resource: limits.memory, divisor: 1Mi", "X=64"},
		{"null", "resource: limits.memory, divisor: 1M", "X=68"},
		{"null", "containerName: bare, resource: requests.memory", "X=0"},
		{"null", "containerName: bare, resource: limits.cpu", "X=4"},
		{"null", "containerName: bare, resource: limits.memory", "X=1073741824"},
		{"null", "containerName: bare, resource: limits.hugepages-2Mi", "X=0"},
		{"null", "containerName: none, resource: limits.cpu", "container none not found"},
		{"limits: {cpu: 3}", "containerName: bare, resource: limits.cpu", "X=3"},
		{"limits: {cpu: 3}", "resource: limits.cpu", "X=2"},
	} {
		s := sources(t)
		s.Pod.Spec.Resources = parse[*v1.ResourceRequirements](t, c.podLevel)
		want(t, c.ref, env(t, s, "{name: app, env: [{name: X, valueFrom: {resourceFieldRef: {"+c.ref+"}}}]}", nil), c.want)
	}
}

func TestServiceLinks(t *testing.T) {
	s := sources(t)
	s.Services = func(string) []*v1.Service {
		return parse[[]*v1.Service](t, `
- {metadata: {name: headless}, spec: {clusterIP: None, ports: [{port: 1, protocol: TCP}]}}
- {metadata: {name: my-db}, spec: {clusterIP: 10.1.0.9, ports: [{port: 80, protocol: TCP}, {name: dns-udp, port: 53, protocol: UDP}]}}`)
	}
	const container = "env: [{name: MY_DB_PORT, value: own}, {name: URL, value: $(MY_DB_SERVICE_HOST)}]"
	got := strings.Fields(env(t, s, container, nil))
	slices.Sort(got)
	want(t, "enabled", strings.Join(got, " "), "MY_DB_PORT=own "+
		"MY_DB_PORT_53_UDP=udp://10.1.0.9:53 MY_DB_PORT_53_UDP_ADDR=10.1.0.9 MY_DB_PORT_53_UDP_PORT=53 MY_DB_PORT_53_UDP_PROTO=udp "+
		"MY_DB_PORT_80_TCP=tcp://10.1.0.9:80 MY_DB_PORT_80_TCP_ADDR=10.1.0.9 MY_DB_PORT_80_TCP_PORT=80 MY_DB_PORT_80_TCP_PROTO=tcp "+
		"MY_DB_SERVICE_HOST=10.1.0.9 MY_DB_SERVICE_PORT=80 MY_DB_SERVICE_PORT_DNS_UDP=53 URL=10.1.0.9")
	s.Pod.Spec.EnableServiceLinks = new(false)
	want(t, "disabled", env(t, s, container, nil), "MY_DB_PORT=own URL=$(MY_DB_SERVICE_HOST)")
}

func TestFileKeyRef(t *testing.T) {
	const failed = `file "f" in volume "v": `
	for _, c := range []struct {
		text     string
		err      error
		optional bool
		want     string
	}{
		{text: "# note\n\nJ='j'\n  K='$(J) # x' # note\n", want: "X=$(J) # x"},
		{text: "K='one\ntwo'", want: "X=one\ntwo"},
		{text: "J='j'\nK=bare", optional: true, want: failed + "line 2 is not of the form KEY='value'"},
		{text: "K='open", want: failed + "line 1 is not of the form KEY='value'"},
		{text: "J='j'", want: failed + "couldn't find key K"},
		{text: "J='j'", optional: true},
		{text: strings.Repeat("\n", 1<<20+1), want: failed + "it is larger than 1 MiB"},
		{err: fs.ErrNotExist, want: failed + "file does not exist"},
		{err: fs.ErrNotExist, optional: true},
		{err: syscall.EIO, optional: true, want: failed + "input/output error"},
	} {
		container := fmt.Sprintf("env: [{name: X, valueFrom: {fileKeyRef: {volumeName: v, path: f, key: K, optional: %v}}}]", c.optional)
		open := func(string, string) (io.ReadCloser, error) { return io.NopCloser(strings.NewReader(c.text)), c.err }
		want(t, c.text, env(t, sources(t), container, open), c.want)
	}
}

func TestFiles(t *testing.T) {
	for volume, expected := range map[string]string{
		"configMap: {name: config}": "A:644:0=1 B:644:0=$(A) BIN:644:0=b",
		"configMap: {name: none}":   `configmap "none" not found`,
		"configMap: {name: none, optional: true, items: [{key: A, path: a}]}":                                            "",
		"configMap: {name: config, defaultMode: 0400, items: [{key: A, path: d/./a}, {key: B, path: b, mode: 0755}]}":    "b:755:0=$(A) d/a:400:0=1",
		"configMap: {name: config, items: [{key: Z, path: z}]}":                                                          "couldn't find key Z in ConfigMap shop/config",
		"configMap: {name: config, optional: true, items: [{key: Z, path: z}, {key: A, path: a}]}":                       "a:644:0=1",
		"secret: {secretName: secret, defaultUser: 7, items: [{key: A, path: a}, {key: A, path: b, user: 8}]}":           "a:644:7=s b:644:8=s",
		"downwardAPI: {items: [{path: l, fieldRef: {fieldPath: metadata.labels}}]}":                                      "l:644:0=app=\"web\"\ntier=\"front\"",
		"downwardAPI: {items: [{path: a, fieldRef: {fieldPath: metadata.annotations}}]}":                                 `a:644:0=example.com/note="a \"b\"\nc"`,
		"downwardAPI: {items: [{path: c, resourceFieldRef: {containerName: app, resource: requests.cpu, divisor: 1m}}]}": "c:644:0=250",
		"downwardAPI: {items: [{path: empty}]}":                                                                          "empty:644:0=",
		"projected: {defaultMode: 0440, sources: [{configMap: {name: config}}, {secret: {name: secret}}]}":               "A:440:0=s B:440:0=$(A) BIN:440:0=b",
		"projected: {sources: [{configMap: {name: config}}, {secret: {name: none}}]}":                                    `secret "none" not found`,
	} {
		files, err := sources(t).Files(projection.Of(parse[v1.Volume](t, volume)))
		var got []string
		for _, name := range slices.Sorted(maps.Keys(files)) {
			got = append(got, fmt.Sprintf("%s:%o:%d=%s", name, files[name].Mode, files[name].User, files[name].Data))
		}
		if err != nil {
			got = append(got, err.Error())
		}
		want(t, volume, strings.Join(got, " "), expected)
	}
	if got := projection.Of(parse[v1.Volume](t, "emptyDir: {}")); got != nil {
		t.Errorf("an emptyDir is projected as %v", got)
	}
}

func TestOneValueNamedManyTimesIsBounded(t *testing.T) {
	large := &v1.ConfigMap{Data: map[string]string{"a": strings.Repeat("x", 1<<20)}}
	many := &v1.ConfigMap{Data: map[string]string{}}
	var volume v1.ProjectedVolumeSource
	for i := range 100 {
		many.Data[strconv.Itoa(i)] = ""
		volume.Sources = append(volume.Sources, v1.VolumeProjection{ConfigMap: &v1.ConfigMapProjection{Items: []v1.KeyToPath{{Key: "a", Path: strconv.Itoa(i)}}}})
	}
	s := Sources{Pod: &v1.Pod{}, ConfigMap: func(_, _ string) *v1.ConfigMap { return large }, Services: func(string) []*v1.Service { return nil }}
	if _, err := s.Files(&volume); err == nil || !strings.Contains(err.Error(), "32 MiB") {
		t.Errorf("a volume of 100 MiB: %v", err)
	}
	s.ConfigMap = func(_, _ string) *v1.ConfigMap { return many }
	prefixed := v1.Container{EnvFrom: []v1.EnvFromSource{{Prefix: strings.Repeat("x", 100_000), ConfigMapRef: &v1.ConfigMapEnvSource{}}}}
	if _, err := s.Env(&prefixed, nil); !errors.Is(err, errTooLarge) {
		t.Errorf("names of 10 MB: %v", err)
	}
}

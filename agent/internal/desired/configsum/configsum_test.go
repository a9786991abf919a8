package configsum

import (
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"podherd/agent/internal/desired/catalog"
)

func parse[T any](t *testing.T, text string) *T {
	t.Helper()
	object := new(T)
	if err := yaml.UnmarshalStrict([]byte(text), object); err != nil {
		t.Fatal(err)
	}
	return object
}

// podWith returns a pod in the namespace "shop" that asks to be replaced.
func podWith(t *testing.T, spec string) *v1.Pod {
	t.Helper()
	return parse[v1.Pod](t, `{metadata: {namespace: shop, name: web, annotations: {podherd/restart-on-config-change: "true"}}, spec: {`+spec+`}}`)
}

// config is the ConfigMap "c" and the Secret "s". Each has the keys a and b.
type config struct {
	configMap *v1.ConfigMap
	secret    *v1.Secret
}

func newConfig(t *testing.T) config {
	t.Helper()
	return config{
		parse[v1.ConfigMap](t, `{metadata: {namespace: shop, name: c}, data: {a: one, b: two}, binaryData: {bin: AAEC}}`),
		parse[v1.Secret](t, `{metadata: {namespace: shop, name: s}, data: {a: dGhyZWU=, b: Zm91cg==}}`),
	}
}

func (c config) sum(pod *v1.Pod) Sum {
	return Of(pod, catalog.New([]catalog.Entry[catalog.Object]{{Object: c.configMap}, {Object: c.secret}}))
}

func env(source string) string {
	return "containers: [{env: [{name: X, valueFrom: {" + source + "}}]}]"
}

func envFrom(source string) string { return "containers: [{envFrom: [{" + source + "}]}]" }

func mounted(source string) string {
	return "containers: [{volumeMounts: [{name: v}]}], volumes: [{name: v, " + source + "}]"
}

func TestOnlyDataThatThePodUsesChangesTheSum(t *testing.T) {
	edits := []struct {
		name  string
		apply func(config)
	}{
		{"c.a", func(c config) { c.configMap.Data["a"] = "edited" }},
		{"c.b", func(c config) { c.configMap.Data["b"] = "edited" }},
		{"c.bin", func(c config) { c.configMap.BinaryData["bin"] = []byte("edited") }},
		{"c.new", func(c config) { c.configMap.Data["new"] = "" }},
		{"c.labels", func(c config) { c.configMap.Labels = map[string]string{"edited": "yes"} }},
		{"s.a", func(c config) { c.secret.Data["a"] = []byte("edited") }},
		{"s.b", func(c config) { c.secret.Data["b"] = []byte("edited") }},
	}
	for _, test := range []struct{ spec, want string }{
		{env("configMapKeyRef: {name: c, key: a}"), "c.a"},
		{env("configMapKeyRef: {name: c, key: new, optional: true}"), "c.new"},
		{env("secretKeyRef: {name: s, key: b}"), "s.b"},
		{env("fieldRef: {fieldPath: metadata.name}"), ""},
		{envFrom("configMapRef: {name: c}"), "c.a c.b c.new"}, // binaryData never becomes a variable
		{envFrom("secretRef: {name: s}"), "s.a s.b"},
		{mounted("configMap: {name: c}"), "c.a c.b c.bin c.new"},
		{mounted("configMap: {name: c, items: [{key: bin, path: p}]}"), "c.bin"},
		{mounted("secret: {secretName: s, items: [{key: a, path: p}]}"), "s.a"},
		{mounted("projected: {sources: [{configMap: {name: c, items: [{key: b, path: p}]}}, {secret: {name: s}}]}"), "c.b s.a s.b"},
		{"initContainers: [{envFrom: [{secretRef: {name: s}}]}]", "s.a s.b"},
		{"containers: [{}], volumes: [{name: unmounted, configMap: {name: c}}]", ""},
	} {
		pod := podWith(t, test.spec)
		before := newConfig(t).sum(pod).Salted("uid")
		var changedBy []string
		for _, edit := range edits {
			edited := newConfig(t)
			edit.apply(edited)
			if edited.sum(pod).Salted("uid") != before {
				changedBy = append(changedBy, edit.name)
			}
		}
		if got := strings.Join(changedBy, " "); got != test.want || before == "" {
			t.Errorf("%s: the sum %q changes with %q, want %q", test.spec, before, got, test.want)
		}
	}
}

func TestMovingTextBetweenKeysChangesTheSum(t *testing.T) {
	pod, moved := podWith(t, envFrom("configMapRef: {name: c}")), newConfig(t)
	moved.configMap.Data = map[string]string{"a": "onet", "b": "wo"}
	if moved.sum(pod).Salted("uid") == newConfig(t).sum(pod).Salted("uid") {
		t.Error("the sum is the same")
	}
}

func TestSumIsIncompleteWhileSomethingRequiredIsMissing(t *testing.T) {
	for spec, want := range map[string]bool{
		envFrom("configMapRef: {name: missing}"):                                        true,
		envFrom("configMapRef: {name: missing, optional: true}"):                        false,
		envFrom("secretRef: {name: c, optional: false}"):                                true,
		env("secretKeyRef: {name: s, key: missing}"):                                    true,
		env("secretKeyRef: {name: s, key: missing, optional: true}"):                    false,
		env("configMapKeyRef: {name: c, key: bin}"):                                     true,
		mounted("configMap: {name: c, items: [{key: missing}, {key: a}]}"):              true,
		mounted("secret: {secretName: missing, optional: true}"):                        false,
		mounted("projected: {sources: [{secret: {name: s}}, {secret: {name: other}}]}"): true,
	} {
		// An incomplete sum must have nothing to compare, or it would replace a healthy pod.
		if sum := newConfig(t).sum(podWith(t, spec)); sum.Incomplete != want || (sum.Salted("uid") == "") != want {
			t.Errorf("%s: incomplete is %t, want %t; salted: %q", spec, sum.Incomplete, want, sum.Salted("uid"))
		}
	}
	elsewhere := podWith(t, envFrom("configMapRef: {name: c}"))
	if elsewhere.Namespace = "other"; !newConfig(t).sum(elsewhere).Incomplete {
		t.Error("a ConfigMap of another namespace counts")
	}
}

func TestPodThatHasNotAskedHasNoSum(t *testing.T) {
	pod := podWith(t, envFrom("configMapRef: {name: missing}"))
	for _, annotations := range []map[string]string{nil, {"podherd/restart-on-config-change": "false"}} {
		pod.Annotations = annotations
		if sum := newConfig(t).sum(pod); sum.Incomplete || sum.Salted("uid") != "" {
			t.Errorf("%v: got %+v", annotations, sum)
		}
	}
}

// The first release computed this digest. If it changes, an upgrade replaces pods.
func TestSaltedSumIsThatOfTheFirstRelease(t *testing.T) {
	const want = "efc68a3608a8134ae60a746f46dbb390e3fc6730cf8e562314fc046abaa24a4c"
	sum := newConfig(t).sum(podWith(t, `
containers: [{
  env: [{name: A, value: a}, {name: B, valueFrom: {configMapKeyRef: {name: c, key: b}}}, {name: C, valueFrom: {secretKeyRef: {name: s, key: a}}}],
  envFrom: [{secretRef: {name: missing, optional: true}}, {configMapRef: {name: c}}],
  volumeMounts: [{name: projected}, {name: config}]}],
initContainers: [{envFrom: [{secretRef: {name: s}}], volumeMounts: [{name: secret}]}],
volumes: [
  {name: unmounted, secret: {secretName: s}},
  {name: config, configMap: {name: c}},
  {name: secret, secret: {secretName: s, items: [{key: b}, {key: a}]}},
  {name: projected, projected: {sources: [{secret: {name: s}}, {configMap: {name: c, items: [{key: bin}]}}]}}]`))
	if got := sum.Salted("11111111-1111-4111-8111-111111111111"); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	if sum.Salted("another") == want {
		t.Error("the UID does not salt the sum")
	}
}

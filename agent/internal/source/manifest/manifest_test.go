package manifest

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"
	v1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"
)

// web has eight lines, and ends inside its container.
const web = `apiVersion: v1
kind: Pod
metadata:
  name: web
spec:
  containers:
  - name: web
    image: nginx:1.27
`

func sample(t testing.TB, name string) string {
	t.Helper()
	data, err := os.ReadFile("testdata/" + name)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func onePod(t *testing.T, text string) *v1.Pod {
	t.Helper()
	result := Parse("web.yaml", []byte(text))
	if len(result.Objects) != 1 {
		t.Fatalf("got %d objects and errors:\n%s", len(result.Objects), joined(result.Errors))
	}
	return result.Objects[0].Value.(*v1.Pod)
}

func joined(problems []Problem) string {
	var lines []string
	for _, p := range problems {
		lines = append(lines, p.String())
	}
	return strings.Join(lines, "\n")
}

func edit(old, replacement string) string { return strings.Replace(web, old, replacement, 1) }

var mistakes = []struct{ name, text, want string }{
	{"misspelt field", web + "    livenesProbe: {}\n", `web.yaml:9: spec.containers[0].livenesProbe: unknown field; did you mean "livenessProbe"?`},
	{"snake case", web + "    image_pull_policy: Never\n", `did you mean "imagePullPolicy"?`},
	{"field too far out", web + "  env: []\n", ":9: spec.env: unknown field here; it belongs in spec.containers[]"},
	{"field too far in", web + "    volumes: []\n", ":9: spec.containers[0].volumes: unknown field here; it belongs in spec"},
	{"field of the top level", edit("spec:", "  spec:"), "it belongs at the top level"},
	{"number for a string", web + "    env:\n    - name: PORT\n      value: 8080\n", `:11: spec.containers[0].env[0].value: must be a string, not the number 8080; put it in quotes: "8080"`},
	{"no for a string", web + "    env: [{name: A, value: no}]\n", `not the boolean no; put it in quotes: "no"`},
	{"version for a label", edit("spec:", "  labels: {v: 1.10}\nspec:"), `:5: metadata.labels[v]: must be a string, not the number 1.10`},
	{"string for a number", web + "    ports: [{containerPort: \"80\"}]\n", "remove the quotes"},
	{"number too large", web + "    ports: [{containerPort: 4294967376}]\n", "at most 32 bits"},
	{"string for a list", web + "    command: sleep 5\n", `must be a list, not the string "sleep 5"`},
	{"list for a map", web + "    livenessProbe:\n    - exec: {}\n", `must be a map, not a list; remove the "- "`},
	{"colon in an argument", web + "    args:\n    - echo a: b\n", ":10: spec.containers[0].args[0]: must be a string, not a map; quote text"},
	{"bad quantity", web + "    resources: {limits: {memory: 1GB}}\n", "limits[memory]: must be a quantity"},
	{"huge quantity", web + "    resources: {limits: {memory: 1e999999999}}\n", "must be a quantity"},
	{"duplicate key", web + "    image: other\n", ":9: spec.containers[0].image: duplicate key, first on line 8"},
	{"missing separator", web + web, `:9: apiVersion: duplicate key, first on line 1; put a line "---"`},
	{"tab", web + "\targs: []\n", ":9: invalid YAML: a tab is used"},
	{"tab after spaces", edit("    image", "  \timage"), ":8: invalid YAML: a tab is used"},
	{"indented too little", web + "    args: [a]\n    tty: false\n   stdin: false\n\n# end\n", ":11: invalid YAML"},
	{"indented too far", web + "      args: [a]\n    tty: false\n", ":9: invalid YAML: mapping values are not allowed"},
	{"missing colon", web + "    args\n    tty: false\n", ":9: invalid YAML: could not find expected ':'"},
	{"open quote", web + "    workingDir: \"/srv\n    tty: false\n    stdin: false\n", ":9: invalid YAML"},
	{"open bracket", web + "    args: [a, b\n    tty: false\n", ":9: invalid YAML"},
	{"mistake in a later document", web + "---\n" + web + "\targs: []\n", ":18: invalid YAML: a tab"},
	{"unknown alias", web + "    args: *common\n    tty: false\n", ":9: invalid YAML: an alias names no earlier anchor"},
	{"merge conflict", web + "<<<<<<< HEAD\n    tty: true\n=======\n", ":9: invalid YAML: a merge conflict marker"},
	{"template", edit("nginx:1.27", "{{ .Values.image }}"), ":8: spec.containers[0].image: must be a string, not a map; this looks like a template"},
	{"foreign tag", edit("nginx:1.27", "!Ref image"), "not the tagged value"},
	{"Latin-1", web + "# caf\xe9\n", ":9: byte 0xE9 is not UTF-8"},
	{"zeros after a power cut", web + "\x00\x00", ":9: found a NUL byte"},
	{"JSON comma", "{\n\"kind\": \"Pod\"\n\"a\": 1}", ":3: invalid JSON"},
	{"JSON cut short", "{\n\"kind\": \"Pod\",\n", ":2: the JSON ends"},
	{"JSON duplicate", "{\"kind\": \"Pod\", \"metadata\": {\"name\": \"a\",\n\"name\": \"b\"}}", ":2: metadata.name: duplicate key"},
	{"blank", " \n\n", "web.yaml: the file is empty"},
	{"only a separator", "---\n", "the file is empty"},
	{"not an object", "services:\n  web: {}\n", "this is not a Kubernetes object"},
	{"misspelt kind", edit("Pod", "pod"), `:2: kind: unknown kind "pod"; did you mean "Pod"?`},
	{"no apiVersion", edit("apiVersion", "apiversion"), `write "apiVersion: v1"`},
	{"wrong apiVersion", edit("v1", "apps/v1"), ":1: apiVersion: must be v1 for a Pod"},
	{"retired apiVersion", "apiVersion: extensions/v1beta1\nkind: Deployment\n", "extensions/v1beta1 is retired; its replacement for Deployment is apps/v1"},
	{"older kind", "apiVersion: apps/v1\nkind: ReplicaSet\n", ":2: kind: ReplicaSet is not supported: write it as a Deployment"},
	{"same pod twice", web + "---\n" + web, ":13: metadata.name: pod/default/web is already defined on line 1"},
	{"list in a list", "kind: List\nitems: [{kind: List}]\n", "a list cannot hold a list"},
	{"misspelt items", "kind: List\nitem: []\n", `did you mean "items"?`},
	{"refused field", web + "    securityContext: {seLinuxOptions: {level: s0}}\n", ":9: spec.containers[0].securityContext.seLinuxOptions: not supported"},
	{"a confining type", web + "  securityContext: {seLinuxOptions: {type: container_t}}\n", "spec.securityContext.seLinuxOptions: not supported"},
	{"huge pages with no limit", web + "    resources: {requests: {hugepages-2Mi: 2Mi}}\n", "requests[hugepages-2Mi]: needs a limit of the same amount"},
	{"no page size", web + "    resources: {limits: {hugepages-big: 2Mi}}\n", "must name a page size"},
	{"half a page", web + "    resources: {limits: {hugepages-2Mi: 3Mi}}\n", "3Mi is not a whole number of pages"},
	{"a container's limit past the pod's", web + "    resources: {requests: {cpu: 1}, limits: {cpu: 3}}\n  resources: {limits: {cpu: 2}}\n", "spec.resources.limits[cpu]: 2 is less than the limit of 3"},
	{"requests past the pod's", web + "    resources: {requests: {cpu: 2}}\n  resources: {requests: {cpu: 1}}\n", "spec.resources.requests[cpu]: 1 is less than the 2 that its containers request"},
	{"a device that is no claim", web + "    volumeDevices: [{name: a, devicePath: /dev/a}]\n  volumes: [{name: a}]\n", `volumeDevices[0].name: "a" is not a persistentVolumeClaim volume`},
	{"a handler is no path", "{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: a}, handler: ../runc}", `handler: "../runc"`},
	{"false is a request", web + "  hostUsers: false\n", "hostUsers: not supported"},
	{"misspelt capability", web + "    securityContext: {capabilities: {drop: [NET_RAV]}}\n", `drop[0]: unknown capability "NET_RAV"; did you mean "NET_RAW"?`},
	{"the node's sysctl", web + "  securityContext: {sysctls: [{name: vm.swappiness, value: '1'}]}\n", "would change the node itself"},
	{"half a device", web + "    resources: {limits: {example.com/gpu: 500m}}\n", "limits[example.com/gpu]: 500m is not a whole number of devices"},
	{"device without a limit", web + "    resources: {requests: {example.com/gpu: 1}}\n", "requests[example.com/gpu]: needs a limit of the same amount"},
	{"device of Kubernetes", web + "    resources: {limits: {kubernetes.io/gpu: 1}}\n", "limits[kubernetes.io/gpu]: is no name for a device's resource"},
	{"device of a whole pod", web + "  resources: {limits: {example.com/gpu: 1}}\n", "limits[example.com/gpu]: only a container can ask for a device"},
	{"IPv6 host port", web + "    ports: [{containerPort: 80, hostPort: 80, hostIP: '::1'}]\n", "pods have only IPv4"},
	{"false can be a request", web + "  hostUsers: false\n", "spec.hostUsers: not supported: user namespaces"},
	{"control characters stay text", web + "    \"\\e[2J\": 1\n", `\x1b[2J: unknown field`},
	{"merge of itself", edit("metadata:\n", "metadata: &m\n  <<: *m\n"), "merges itself"},
	{"deep YAML", "a: " + strings.Repeat("[", 200) + strings.Repeat("]", 200), "nested more than 100 levels"},
	{"deep JSON", `{"a": ` + strings.Repeat("[", 20000), "nested more than 100 levels"},
}

func TestMistakesAreExplained(t *testing.T) {
	for _, c := range mistakes {
		t.Run(c.name, func(t *testing.T) {
			result := Parse("web.yaml", []byte(c.text))
			if got := joined(result.Errors); !strings.Contains(got, c.want) || len(result.Objects) > 0 {
				t.Errorf("got %d objects and\n%s\nwant none and %s", len(result.Objects), got, c.want)
			}
		})
	}
}

func TestLimits(t *testing.T) {
	merges := "status:\n  a0: &a0 {x: z}\n"
	for i := 1; i < 40; i++ {
		merges += fmt.Sprintf("  a%d: &a%d {<<: [*a%d, *a%d]}\n", i, i, i-1, i-1)
	}
	for name, c := range map[string]struct{ text, want string }{
		"size":       {web + strings.Repeat("#", MaxBytes), "larger than 8 MiB"},
		"values":     {web + "    args: [" + strings.Repeat("a,", 400_000) + "]", "more than 300000 keys"},
		"merge bomb": {merges + edit("  name: web", "  name: web\n  labels: *a39"), "aliases expanded"},
		"text bomb":  {web + "    args: [&a " + strings.Repeat("x", 1<<20) + strings.Repeat(", *a", 100) + "]", "aliases expanded"},
		"errors":     {web + "    args: [" + strings.Repeat("1,\n     ", 500) + "]\n---\n" + web + "    tty: 1\n", "more from here on are not shown"},
	} {
		result := Parse("web.yaml", []byte(c.text))
		if got := joined(result.Errors); !strings.Contains(got, c.want) || len(result.Errors) > maxProblems+1 {
			t.Errorf("%s: got %.300s, want %s", name, got, c.want)
		}
	}
}

func TestEverySpellingGivesTheSamePod(t *testing.T) {
	text := strings.Replace(sample(t, "honoured.yaml"), "Zoë", "Zoë 🐑", 1)
	var want v1.Pod
	if err := yaml.UnmarshalStrict([]byte(text), &want); err != nil {
		t.Fatal(err)
	}
	asJSON, _ := json.MarshalIndent(want, "", "\t")
	little, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
	big, _ := unicode.UTF16(unicode.BigEndian, unicode.UseBOM).NewEncoder().String(string(asJSON))
	for name, text := range map[string]string{
		"plain":           text,
		"BOM and CRLF":    "\uFEFF" + strings.ReplaceAll(text, "\n", "\r\n"),
		"UTF-16":          little,
		"UTF-16 JSON":     big,
		"empty documents": "---\n# nothing\n---\n" + text + "---\n...\n",
		"joined by cat":   "# first\n---\n\uFEFF" + text,
		"JSON escapes":    strings.NewReplacer("🐑", `\ud83d\udc11`, "/", `\/`).Replace(string(asJSON)),
		"JSON documents":  string(asJSON) + "\n---\n",
		"List":            `{"apiVersion": "v1", "kind": "List", "metadata": {}, "items": [` + string(asJSON) + `]}`,
		"PodList":         "apiVersion: v1\nkind: PodList\nitems:\n- " + strings.ReplaceAll(text[strings.Index(text, "metadata:"):], "\n", "\n  "),
	} {
		t.Run(name, func(t *testing.T) {
			if diff := cmp.Diff(&want, onePod(t, text)); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestScalarsMeanWhatTheyMeanToKubectl(t *testing.T) {
	text := `apiVersion: v1
kind: Pod
metadata: {name: web, namespace: default, labels: {day: 2025-01-31, empty: }, creationTimestamp: null}
spec:
  priority: 0644
  activeDeadlineSeconds: 1_000
  terminationGracePeriodSeconds: 6e1
  hostNetwork: off
  volumes: [{name: a, emptyDir: }]
  containers:
  - &first
    name: a
    image: nginx
    args: [12:30, "yes", !!str 5, 1.2.3]
    livenessProbe: ~
    volumeMounts: [{name: a, mountPath: /a, readOnly: yes}]
  - <<: [*first]
    name: b
`
	var want v1.Pod
	if err := yaml.Unmarshal([]byte(text), &want); err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(&want, onePod(t, text)); diff != "" {
		t.Error(diff)
	}
}

func TestNotes(t *testing.T) {
	for text, want := range map[string]string{
		"# " + strings.ReplaceAll(web, "\n", "\n# "):                        "only comments",
		"apiVersion: v1\nkind: Node\nmetadata: {name: shop}\n":              `Node "shop" is skipped`,
		"apiVersion: extensions/v1beta1\nkind: NetworkPolicy\n":             "its replacement for NetworkPolicy is networking.k8s.io/v1",
		web + "    lifecycle: {preStop: {tcpSocket: {port: 80}}}\n":         "always fails",
		web + "    livenessProbe:\n      httpGet:\n        port: missing\n": `:11: spec.containers[0].livenessProbe.httpGet.port: container "web" has no port named "missing"`,
	} {
		result := Parse("web.yaml", []byte(text))
		if got := joined(result.Notes); !strings.Contains(got, want) || len(result.Errors) > 0 {
			t.Errorf("got notes %q and errors %q, want the note %q", got, joined(result.Errors), want)
		}
	}
}

func TestWarnings(t *testing.T) {
	for text, want := range map[string]string{
		"apiVersion: networking.k8s.io/v1\nkind: NetworkPolicy\n":                    "will not be restricted",
		"apiVersion: extensions/v1beta1\nkind: Ingress\n":                            "its replacement for Ingress is networking.k8s.io/v1",
		"apiVersion: serving.knative.dev/v1\nkind: Service\n":                        "nothing on this node acts on objects of serving.knative.dev",
		web + "  serviceAccountName: robot\n":                                        "",
		web + "  serviceAccount: robot\n":                                            "",
		web + "  automountServiceAccountToken: true\n":                               "",
		web + "  readinessGates: [{conditionType: example.com/ready}]\n":             "will not become Ready",
		web + "  serviceAccountName: default\n":                                      "",
		web + "  serviceAccountName: robot\n  automountServiceAccountToken: false\n": "",
		"apiVersion: v1\nkind: ServiceAccount\nmetadata: {name: a}\n":                "",
		"apiVersion: autoscaling/v2\nkind: HorizontalPodAutoscaler\n":                "",
	} {
		result := Parse("web.yaml", []byte(text))
		if got := joined(result.Warnings); !strings.Contains(got, want) || want == "" && got != "" || len(result.Errors) > 0 {
			t.Errorf("got warnings %q and errors %q, want the warning %q", got, joined(result.Errors), want)
		}
	}
}

func TestAMisspeltKindIsNoCustomResource(t *testing.T) {
	result := Parse("web.yaml", []byte("apiVersion: scheduling.k8s.io/v1\nkind: PriorityClas\n"))
	if got := joined(result.Errors); !strings.Contains(got, `did you mean "PriorityClass"?`) {
		t.Errorf("got %q", got)
	}
}

func TestCopyAndPasteMistakes(t *testing.T) {
	for text, want := range map[string]string{
		"```yaml\n" + web + "```\n":               ":1: invalid YAML: a Markdown code fence",
		edit("apiVersion: ", "apiVersion:\u00A0"): ":1: invalid YAML: a no-break space follows the colon",
		"// web\n{\n  \"kind\": \"Pod\"\n}\n":     `:1: invalid YAML: "//" does not begin a comment`,
	} {
		if got := joined(Parse("web.yaml", []byte(text)).Errors); !strings.Contains(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestOneBadDocumentRefusesItsFile(t *testing.T) {
	result := Parse("web.yaml", []byte(web+"---\n"+edit("web", "db")+"    tty: 3\n    stdn: true\n"))
	if len(result.Objects) != 0 || len(result.Errors) != 2 || !slices.Equal(result.Keys, []string{"pod/default/web", "pod/default/db"}) {
		t.Errorf("got %+v", result)
	}
}

func FuzzParse(f *testing.F) {
	f.Add([]byte(sample(f, "honoured.yaml")))
	f.Add([]byte(sample(f, "exported.yaml")))
	f.Add([]byte("{apiVersion: v1, kind: Secret, metadata: {name: a}, data: {a: YQ==}, stringData: {b: c}}"))
	f.Add([]byte("{apiVersion: v1, kind: ServiceAccount, imagePullSecrets: [{name: a}]}"))
	for _, c := range mistakes {
		if len(c.text) < 1000 {
			f.Add([]byte(c.text))
		}
	}
	for _, c := range rules {
		f.Add([]byte(web + c.text + "\n"))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		result := Parse("f.yaml", data)
		if len(result.Objects)+len(result.Errors)+len(result.Warnings)+len(result.Notes) == 0 && !strings.Contains(string(data), "List") && !strings.ContainsAny(string(data), "\x00\\") {
			t.Error("the file was dropped without a word")
		}
		for _, p := range slices.Concat(result.Errors, result.Warnings, result.Notes) {
			if p.Message == "" || strings.ContainsAny(p.String(), "\n\x1b") {
				t.Errorf("unprintable problem %q", p)
			}
		}
		for _, o := range result.Objects {
			saved, err := json.Marshal(o.Value)
			if err != nil {
				t.Fatal(err)
			}
			back, err := Restore(saved)
			if pod, isPod := o.Value.(*v1.Pod); err != nil || isPod && !SameSpec(pod, back.(*v1.Pod)) {
				t.Errorf("a restart would lose or replace %s: %v", saved, err)
			}
		}
	})
}

package manifest

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"

	"podherd/agent/internal/desired/defaults"
	"podherd/agent/internal/source/manifest/schema"
)

var checkedSpecs = []reflect.Type{
	reflect.TypeFor[v1.PodSpec](), reflect.TypeFor[v1.ServiceSpec](),
	reflect.TypeFor[appsv1.DeploymentSpec](),
	reflect.TypeFor[appsv1.StatefulSetSpec](),
	reflect.TypeFor[appsv1.DaemonSetSpec](),
	reflect.TypeFor[batchv1.JobSpec](),
	reflect.TypeFor[batchv1.CronJobSpec](),
}

func TestEveryFieldIsListed(t *testing.T) {
	reached, exists := map[string]bool{}, map[string]reflect.Type{}
	var walk func(of reflect.Type, covered bool)
	walk = func(of reflect.Type, covered bool) {
		for _, f := range schema.Fields(schema.Element(of)) {
			exists[f.ID] = schema.Element(f.Type)
			entry, listed := fieldSupport[f.ID]
			if !covered {
				reached[f.ID] = true
				if !listed {
					t.Errorf("%s is not in fieldSupport", f.ID)
				}
			}
			walk(f.Type, covered || entry != honoured)
		}
	}
	for _, spec := range checkedSpecs {
		walk(spec, false)
	}
	for id := range fieldSupport {
		if !reached[id] {
			t.Errorf("the entry for %s is never used", id)
		}
	}
	for id, value := range sameAsUnset {
		if exists[id] != value.Type() {
			t.Errorf("the sameAsUnset value of %s is a %v, but the field is a %v", id, value.Type(), exists[id])
		}
	}
}

// Each such field is set in a manifest of its own, at every place where it can occur.
func TestEveryFieldThatIsNotHonouredIsReported(t *testing.T) {
	tried := map[string]bool{}
	var walk func(of reflect.Type, path, manifest string)
	walk = func(of reflect.Type, path, manifest string) {
		for of.Kind() == reflect.Pointer || of.Kind() == reflect.Slice {
			if of.Kind() == reflect.Slice {
				path, manifest = path+"[0]", fmt.Sprintf(manifest, "[%s]")
			}
			of = of.Elem()
		}
		for _, f := range schema.Fields(of) {
			path, manifest, entry := path+"."+f.Name, fmt.Sprintf(manifest, "{"+f.Name+": %s}"), fieldSupport[f.ID]
			if entry == honoured {
				walk(f.Type, path, manifest)
			} else if entry != checkedSeparately {
				tried[f.ID] = true
				wantReported(t, fmt.Sprintf(manifest, someValue(f.ID, f.Type)), path, entry)
			}
		}
	}
	for _, spec := range checkedSpecs {
		kind := strings.TrimSuffix(spec.Name(), "Spec")
		walk(spec, "spec", "{apiVersion: "+kinds[kind].apiVersion+", kind: "+kind+", metadata: {name: a}, spec: %s}")
	}
	for id, entry := range fieldSupport {
		if entry != honoured && entry != checkedSeparately && !tried[id] {
			t.Errorf("%s was not tried", id)
		}
	}
}

func wantReported(t *testing.T, manifest, path string, entry support) {
	t.Helper()
	result := Parse("a.yaml", []byte(manifest))
	problems, want := result.Notes, entry.reason
	switch {
	case entry.refuse:
		problems = result.Errors
	case entry.warn:
		problems = result.Warnings
	case entry.ownCheck: // it chooses its own words, and between a note and a warning
		problems, want = slices.Concat(result.Notes, result.Warnings), ""
	}
	if !slices.ContainsFunc(problems, func(p Problem) bool { return p.Field == path && strings.Contains(p.Message, want) }) {
		t.Errorf("%s\nwant %q at %s, got %+v", manifest, want, path, result)
	}
}

// someValue returns YAML for a value that is not a field's default.
func someValue(id string, of reflect.Type) string {
	switch fields := schema.Fields(of); {
	case id == "PodSpec.hostUsers":
		return "false"
	case id == "StatefulSetSpec.persistentVolumeClaimRetentionPolicy":
		return "{whenScaled: Delete}"
	case of.Kind() == reflect.Pointer:
		return someValue(id, of.Elem())
	case of.Kind() == reflect.Slice:
		return "[" + someValue(id, of.Elem()) + "]"
	case len(fields) > 0:
		return "{" + fields[0].Name + ": " + someValue(fields[0].ID, fields[0].Type) + "}"
	case of.Kind() == reflect.Struct && !schema.SelfDecoding(of):
		return "{}"
	case of.Kind() == reflect.Bool:
		return "true"
	case of.Kind() == reflect.String:
		return "x"
	}
	return "1"
}

func TestSpelledOutDefaultsAreNoRequestAndNoEdit(t *testing.T) {
	text := web + `    imagePullPolicy: IfNotPresent
    args: []
    resources: {limits: {}}
    lifecycle: {}
    stdin: false
    securityContext: {privileged: false, runAsNonRoot: false, capabilities: {add: []}}
  hostNetwork: false
  hostUsers: true
  shareProcessNamespace: false
  automountServiceAccountToken: false
  nodeSelector: {}
  affinity: {nodeAffinity: {}}
  dnsConfig: {}
  dnsPolicy: ClusterFirst
  imagePullSecrets: []
  terminationGracePeriodSeconds: 30
`
	if !SameSpec(onePod(t, web), onePod(t, text)) {
		t.Error("the pod would be replaced")
	}
	if notes := Parse("web.yaml", []byte(text)).Notes; len(notes) > 0 {
		t.Error(joined(notes))
	}
}

func TestExportedPod(t *testing.T) {
	text := sample(t, "exported.yaml")
	pod := defaults.Pod(onePod(t, text))
	if pod.UID != "" || pod.ResourceVersion != "" || pod.DeletionTimestamp != nil || !pod.CreationTimestamp.IsZero() || pod.Status.Phase != "" {
		t.Errorf("the server's fields remain: %+v", pod.ObjectMeta)
	}
	if pod.Spec.NodeName != "" || len(pod.Spec.Volumes)+len(pod.Spec.Containers[0].VolumeMounts) > 0 {
		t.Errorf("the cluster's additions remain: %+v", pod.Spec)
	}
	notes := joined(Parse("web.yaml", []byte(text)).Notes)
	for _, want := range []string{"spec.nodeName: has no effect", "spec.tolerations[0].tolerationSeconds: has no effect", "spec.volumes[0]: gives way to this node's own"} {
		if !strings.Contains(notes, want) {
			t.Errorf("no note %q in\n%s", want, notes)
		}
	}
}

func TestAPodDoesNotWaitForAClustersCertificate(t *testing.T) {
	const ca = "{configMap: {name: kube-root-ca.crt}}"
	volumes := defaults.Pod(onePod(t, web+"  volumes:\n"+
		"  - {name: token, projected: {sources: [{serviceAccountToken: {path: token}}, "+ca+", {configMap: {name: own}}]}}\n"+
		"  - {name: plain, projected: {sources: ["+ca+"]}}\n")).Spec.Volumes
	beside, own, alone := volumes[0].Projected.Sources[1], volumes[0].Projected.Sources[2], volumes[1].Projected.Sources[0]
	if !isTrue(beside.ConfigMap.Optional) || isTrue(own.ConfigMap.Optional) || isTrue(alone.ConfigMap.Optional) {
		t.Errorf("only the certificate beside a token is optional: %v", volumes)
	}
}

func TestFieldsThatAreAcceptedWithANoteOrWarning(t *testing.T) {
	const term = "{topologyKey: a, labelSelector: {}, namespaceSelector: {matchLabels: {team: x}}}"
	for field, want := range map[string]string{
		"securityContext: {seLinuxOptions: {type: spc_t, level: s0}}":                                   "seLinuxOptions: has no effect",
		"ephemeralContainers: [{name: debugger, image: busybox}]":                                       "ephemeralContainers: has no effect",
		"schedulingGates: [{name: quota}]":                                                              "stays Pending until this gate",
		"affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [" + term + "]}}": "no namespace has the label team",
	} {
		result := Parse("web.yaml", []byte(web+"  "+field+"\n"))
		if got := joined(result.Notes) + joined(result.Warnings); len(result.Objects) != 1 || !strings.Contains(got, want) {
			t.Errorf("%s: got %s%s, want a note or warning with %q", field, joined(result.Errors), got, want)
		}
	}
}

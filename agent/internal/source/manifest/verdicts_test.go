package manifest

import (
	"reflect"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"

	"podherd/agent/internal/desired/defaults"
	"podherd/agent/internal/source/manifest/schema"
)

var judgedSpecs = []reflect.Type{
	reflect.TypeFor[v1.PodSpec](), reflect.TypeFor[v1.ServiceSpec](),
	reflect.TypeFor[appsv1.DeploymentSpec](),
	reflect.TypeFor[appsv1.StatefulSetSpec](),
	reflect.TypeFor[appsv1.DaemonSetSpec](),
	reflect.TypeFor[batchv1.JobSpec](),
	reflect.TypeFor[batchv1.CronJobSpec](),
}

func TestEveryFieldHasAVerdict(t *testing.T) {
	reached, exists := map[string]bool{}, map[string]reflect.Type{}
	var walk func(of reflect.Type, covered bool)
	walk = func(of reflect.Type, covered bool) {
		for _, f := range schema.Fields(schema.Element(of)) {
			exists[f.ID] = schema.Element(f.Type)
			verdict, listed := verdicts[f.ID]
			if !covered {
				reached[f.ID] = true
				if !listed {
					t.Errorf("%s has no verdict", f.ID)
				}
			}
			walk(f.Type, covered || verdict != honoured)
		}
	}
	for _, spec := range judgedSpecs {
		walk(spec, false)
	}
	for id := range verdicts {
		if !reached[id] {
			t.Errorf("the verdict on %s is never used", id)
		}
	}
	for id, value := range implied {
		if exists[id] != value.Type() {
			t.Errorf("the implied value of %s is a %v, but the field is a %v", id, value.Type(), exists[id])
		}
	}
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
	for _, want := range []string{"spec.nodeName: has no effect", "spec.tolerations[0].tolerationSeconds: has no effect", "spec.volumes[0]: is not mounted"} {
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

func TestFieldsThatAreAcceptedWithARemark(t *testing.T) {
	const term = "{topologyKey: a, labelSelector: {}, namespaceSelector: {matchLabels: {team: x}}}"
	for field, want := range map[string]string{
		"securityContext: {seLinuxOptions: {type: spc_t, level: s0}}":                                   "seLinuxOptions: has no effect",
		"ephemeralContainers: [{name: debugger, image: busybox}]":                                       "ephemeralContainers: has no effect",
		"schedulingGates: [{name: quota}]":                                                              "stays Pending until this gate",
		"affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [" + term + "]}}": "no namespace has the label team",
	} {
		result := Parse("web.yaml", []byte(web+"  "+field+"\n"))
		if got := joined(result.Notes) + joined(result.Warnings); len(result.Objects) != 1 || !strings.Contains(got, want) {
			t.Errorf("%s: got %s%s, want a remark with %q", field, joined(result.Errors), got, want)
		}
	}
}

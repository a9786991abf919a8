package controller

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podherd/agent/internal/desired"
	"podherd/agent/internal/desired/catalog"
	"podherd/internal/apitypes"
)

// generated is a workload "x" whose objects have the version in their names, as kustomize writes them.
func generated(kind, version string) string {
	const pod = `{metadata: {labels: {a: b}}, spec: {restartPolicy: %s, imagePullSecrets: [{name: pull-V}], volumes: [{name: v, secret: {secretName: key-V}}],
  containers: [{name: app, image: a, envFrom: [{configMapRef: {name: map-V}}], volumeMounts: [{name: v, mountPath: /v}]}]}}`
	group, spec := "apps", "selector: {matchLabels: {a: b}}, template: "+fmt.Sprintf(pod, "Always")
	switch kind {
	case "Job":
		group, spec = "batch", "template: "+fmt.Sprintf(pod, "Never")
	case "CronJob":
		group, spec = "batch", "schedule: '@yearly', jobTemplate: {spec: {template: "+fmt.Sprintf(pod, "Never")+"}}"
	}
	return strings.ReplaceAll(`{apiVersion: v1, kind: ConfigMap, metadata: {name: map-V}}
---
{apiVersion: v1, kind: Secret, metadata: {name: key-V}}
---
{apiVersion: v1, kind: Secret, metadata: {name: pull-V}}
---
{apiVersion: `+group+`/v1, kind: `+kind+`, metadata: {name: x}, spec: {`+spec+`}}`, "V}", version+"}")
}

func (n *node) wantRetained(pod *v1.Pod, want int) {
	n.t.Helper()
	if got := n.RetainedFor(pod).All(); len(got) != want {
		n.t.Fatalf("pod %s has %d retained objects, want %d", pod.Name, len(got), want)
	}
}

func TestObjectsLastAsLongAsTheirRevision(t *testing.T) {
	for _, kind := range kinds {
		t.Run(kind, func(t *testing.T) {
			dir := t.TempDir()
			n := open(t, dir, time.Now())
			n.apply(generated(kind, "1"))
			if kind == "CronJob" {
				n.serve(func() { _, _ = n.RunNow(apitypes.Target{Namespace: "default", Name: "x"}) })
			}
			old := n.pods[0].Written.DeepCopy()
			old.Status = v1.PodStatus{
				Phase: v1.PodRunning, Conditions: []v1.PodCondition{{Type: v1.PodReady, Status: v1.ConditionTrue}},
				ContainerStatuses: []v1.ContainerStatus{{State: v1.ContainerState{Running: &v1.ContainerStateRunning{}}}},
			}
			n.Observe(desired.Observed{Origin: desired.Files, Pod: old})
			n.apply(generated(kind, "2"))
			n.wantRetained(old, 3)
			n.wantRetained(&v1.Pod{}, 0)

			n.cfg.Store.Close()
			n = open(t, dir, time.Now())
			n.Observe(desired.Observed{Origin: desired.Files, Pod: old})
			n.apply(generated(kind, "2"))
			if n.wantRetained(old, 3); catalog.Get[*v1.Secret](n.RetainedFor(old), "default", "pull-1").Object == nil {
				t.Error("the pull secret has gone")
			}

			ended := *old
			ended.Status, ended.DeletionTimestamp = v1.PodStatus{Phase: v1.PodSucceeded}, &metav1.Time{}
			if kind == "CronJob" { // its Job goes on to the end
				ended.DeletionTimestamp = nil
			}
			n.Observe(desired.Observed{Origin: desired.Files, Pod: &ended, Gone: true})
			for range 3 { // a Deployment first replaces the old pod
				n.turn()
				for _, w := range n.pods {
					if w.Written.Spec.Volumes[0].Secret.SecretName == "key-2" {
						ready := v1.PodCondition{Type: v1.PodReady, Status: v1.ConditionTrue, LastTransitionTime: metav1.NewTime(n.now.Wall)}
						n.observe(w.Written.Name, v1.PodStatus{Phase: v1.PodRunning, Conditions: []v1.PodCondition{ready}})
					}
				}
			}
			n.wantRetained(old, 0)
			if left, _ := filepath.Glob(dir + "/retained/*"); len(left) > 0 {
				t.Errorf("still on disk: %v", left)
			}
		})
	}
}

func TestOptionalObjectThatIsStillNamedIsNotRetained(t *testing.T) {
	n := open(t, t.TempDir(), time.Now())
	text := strings.Replace(generated("Deployment", "1"), "configMapRef: {", "configMapRef: {optional: true, ", 1)
	n.apply(text)
	n.apply(text[strings.LastIndex(text, "---"):])
	n.wantRetained(n.pods[0].Written, 2)
	n.apply(text)
	n.wantRetained(n.pods[0].Written, 0)
}

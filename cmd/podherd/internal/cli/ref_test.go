package cli_test

import (
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podherd/cmd/podherd/internal/cli"
	"podherd/cmd/podherd/internal/kind"
)

func TestObjectsAreNamedAsInKubectl(t *testing.T) {
	for args, want := range map[string]string{
		"web":             "pod/shop/web",
		"deploy":          "pod/shop/deploy",
		"deploy/web":      "deployment/shop/web",
		"Deployments web": "deployment/shop/web",
		"job/":            "give either TYPE NAME... or TYPE/NAME..., all of one type",
		"pod/a job/b":     "give either TYPE NAME... or TYPE/NAME..., all of one type",
		"pod/a po/b":      "name exactly one object",
		"/web":            `unknown type ""; choose from: pods, deployments, jobs`,
		"svc/web":         `unknown type "svc"; choose from: pods, deployments, jobs`,
		"":                "say which type you mean: pods, deployments, jobs",
	} {
		ref, err := cli.ParseRef("shop", strings.Fields(args), kind.Pod, kind.Set{kind.Pod, kind.Deployment, kind.Job})
		got := ref.Key()
		if err != nil {
			got = err.Error()
		}
		if got != want {
			t.Errorf("%q: got %s, want %s", args, got, want)
		}
	}
}

func TestOwns(t *testing.T) {
	pod := &metav1.ObjectMeta{
		Namespace: "shop", Annotations: map[string]string{"podherd/workload": "deployment/web"},
		OwnerReferences: []metav1.OwnerReference{{Kind: "ReplicaSet", Name: "web-1"}},
	}
	for key, want := range map[string]bool{
		"deployment/shop/web": true, "replicaset/shop/web-1": true,
		"deployment/other/web": false, "statefulset/shop/web": false, "deployment/shop/web-1": false,
	} {
		if ref, ok := cli.ParseKey(key, kind.PodOwners); !ok || ref.Owns(pod) != want {
			t.Errorf("%s: parsed %v, owns %v", key, ok, ref.Owns(pod))
		}
	}
	pod.OwnerReferences = nil
	if ref, _ := cli.ParseKey("deployment/shop/web", kind.PodOwners); ref.Owns(pod) {
		t.Error("a pod in a file of its own joined a workload by copying its annotation")
	}
}

package agent

import (
	"bytes"
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"podherd/agent/internal/desired"
	"podherd/agent/internal/desired/catalog"
	"podherd/agent/internal/serve/api"
	"podherd/agent/internal/source/workloads/rules"
	"podherd/lifecycle/podspec"
	"podherd/runtime"
)

// Image describes an image on the node: its Name, Digest and Size, whether it
// was Imported, when it was Updated, and what it is UsedBy.
type Image = runtime.Image

// PullReport is one line of the answer to a pull: the bytes Done of the Total
// and, in the last, the Image or the Error.
type PullReport = api.PullReport

// wantedImages lists the images that must stay on the node. Each kind that
// holds a pod's spec belongs here.
func (a *agent) wantedImages() (uses []runtime.ImageUse, known bool) {
	snapshot := a.snapshot.Load()
	if snapshot == nil {
		return nil, false
	}
	add := func(by string, spec *v1.PodSpec) {
		for _, c := range podspec.Containers(spec) {
			uses = append(uses, runtime.ImageUse{Image: c.Image, By: by})
		}
		for _, volume := range spec.Volumes {
			if volume.Image != nil {
				uses = append(uses, runtime.ImageUse{Image: volume.Image.Reference, By: by})
			}
		}
	}
	pods, _ := a.pods.List() // some are still stopping, with their manifest gone
	for _, entry := range catalog.List[*v1.Pod](snapshot.Objects) {
		pods = append(pods, entry.Object)
	}
	for _, pod := range pods {
		add("pod/"+pod.Namespace+"/"+pod.Name, &pod.Spec)
	}
	for _, entry := range desired.Workloads(snapshot.Objects) {
		key := rules.KeyOf(entry.Object)
		add(strings.ToLower(key.Kind)+"/"+key.Namespace+"/"+key.Name, &desired.Template(entry.Object).Spec)
	}
	return uses, true
}

// hasNewLogins reports whether an image pull secret was added or changed, so that a failed pull may now succeed.
func hasNewLogins(before, now catalog.Catalog) bool {
	return slices.ContainsFunc(catalog.Objects[*v1.Secret](now), func(secret *v1.Secret) bool {
		if secret.Type != v1.SecretTypeDockerConfigJson && secret.Type != v1.SecretTypeDockercfg {
			return false
		}
		old := catalog.Get[*v1.Secret](before, secret.Namespace, secret.Name).Object
		return old == nil || old.Type != secret.Type || !maps.EqualFunc(old.Data, secret.Data, bytes.Equal)
	})
}

// Package images says which images the desired pods need, and when a failed
// pull is worth another try. It only computes.
package images

import (
	"bytes"
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podherd/agent/internal/desired"
	"podherd/agent/internal/desired/catalog"
	"podherd/lifecycle/podspec"
	"podherd/runtime"
)

// InUse lists the images that must stay on the node: those of the objects, and
// those of the pods that are there, which may still be stopping with their manifest gone.
func InUse(objects catalog.Catalog, pods []*v1.Pod) (uses []runtime.ImageUse) {
	add := func(kind string, owner metav1.Object, spec *v1.PodSpec) {
		by := strings.ToLower(kind) + "/" + desired.NameOf(owner).String()
		for _, c := range append(podspec.Containers(spec), podspec.Ephemerals(spec)...) {
			uses = append(uses, runtime.ImageUse{Image: c.Image, By: by})
		}
		for _, volume := range spec.Volumes {
			if volume.Image != nil {
				uses = append(uses, runtime.ImageUse{Image: volume.Image.Reference, By: by})
			}
		}
	}
	for _, pod := range slices.Concat(pods, catalog.Objects[*v1.Pod](objects)) {
		add("Pod", pod, &pod.Spec)
	}
	for _, entry := range desired.Workloads(objects) {
		add(entry.Object.GetObjectKind().GroupVersionKind().Kind, entry.Object, &desired.Template(entry.Object).Spec)
	}
	return uses
}

// HasNewCredentials reports whether an image pull secret, or an account's list of them, was added or changed, so that a failed pull may now succeed.
func HasNewCredentials(before, now catalog.Catalog) bool {
	return slices.ContainsFunc(catalog.Objects[*v1.ServiceAccount](now), func(account *v1.ServiceAccount) bool {
		old := catalog.Get[*v1.ServiceAccount](before, account.Namespace, account.Name).Object
		return len(account.ImagePullSecrets) > 0 && (old == nil || !slices.Equal(old.ImagePullSecrets, account.ImagePullSecrets))
	}) || slices.ContainsFunc(catalog.Objects[*v1.Secret](now), func(secret *v1.Secret) bool {
		if secret.Type != v1.SecretTypeDockerConfigJson && secret.Type != v1.SecretTypeDockercfg {
			return false
		}
		old := catalog.Get[*v1.Secret](before, secret.Namespace, secret.Name).Object
		return old == nil || old.Type != secret.Type || !maps.EqualFunc(old.Data, secret.Data, bytes.Equal)
	})
}

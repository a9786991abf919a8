package cluster

import (
	"context"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"podherd/internal/apiserver"
	"podherd/lifecycle/podspec"
)

const (
	kindConfigMap    = "ConfigMap"
	kindSecret       = "Secret"
	kindClaim        = "PersistentVolumeClaim"
	kindRuntimeClass = "RuntimeClass"
	kindService      = "Service"
	kindToken        = "token"
)

// reference names something that pods need. Pods with equal references share one watch.
type reference struct {
	kind, namespace, name string // a token's name is its audience
	// pod is set for tokens and claims, which each pod gets for itself.
	pod     types.UID
	seconds int64 // a token's life
}

func referenceTo(pod *v1.Pod, kind, name string) reference {
	switch kind {
	case kindRuntimeClass:
		return reference{kind: kind, name: name}
	case kindClaim:
		return reference{kind: kind, namespace: pod.Namespace, name: name, pod: pod.UID}
	}
	return reference{kind: kind, namespace: pod.Namespace, name: name}
}

func tokenReference(pod *v1.Pod, wanted *v1.ServiceAccountTokenProjection) reference {
	return reference{kind: kindToken, name: wanted.Audience, pod: pod.UID, seconds: *wanted.ExpirationSeconds}
}

func referencesOf(pod *v1.Pod) (refs []reference) {
	for _, use := range podspec.AllUses(&pod.Spec) {
		refs = append(refs, referenceTo(pod, use.Kind, use.Name))
	}
	for _, secret := range pod.Spec.ImagePullSecrets {
		if secret.Name != "" {
			refs = append(refs, referenceTo(pod, kindSecret, secret.Name))
		}
	}
	if class := pod.Spec.RuntimeClassName; class != nil {
		refs = append(refs, referenceTo(pod, kindRuntimeClass, *class))
	}
	for _, volume := range pod.Spec.Volumes {
		if volume.Ephemeral != nil {
			refs = append(refs, referenceTo(pod, kindClaim, podspec.EphemeralClaim(pod, volume)))
		} else if volume.Projected != nil {
			for _, source := range volume.Projected.Sources {
				if source.ServiceAccountToken != nil {
					refs = append(refs, tokenReference(pod, source.ServiceAccountToken))
				}
			}
		}
	}
	return refs
}

// follow keeps an entry up to date until ctx ends. pod is its first user.
func (o *Objects) follow(ctx context.Context, pod *v1.Pod, ref reference, e *entry) {
	client := o.cfg.Client
	set, fail := func(object apiserver.Object) { o.set(ref, e, object) }, func(err error) { o.fail(ref, e, err) }
	wait := func() bool { return o.awaitContact(ctx, e) }
	wait()
	switch ref.kind {
	case kindConfigMap:
		followOne(ctx, client.ConfigMaps(ref.namespace), ref.name, wait, set, fail)
	case kindSecret:
		followOne(ctx, client.Secrets(ref.namespace), ref.name, wait, set, fail)
	case kindRuntimeClass:
		followOne(ctx, client.RuntimeClasses(), ref.name, wait, set, fail)
	case kindClaim:
		o.awaitClaim(ctx, pod, ref.name, set, fail)
	case kindToken:
		o.renewToken(ctx, pod, ref, wait, set, fail)
	}
}

func followOne[T apiserver.Object](ctx context.Context, resource apiserver.Resource[T], name string, wait func() bool, set func(apiserver.Object), fail func(error)) {
	resource.Follow(ctx, apiserver.Named(name), apiserver.Follower[T]{
		Before: wait,
		Failed: fail,
		Listed: func(objects []T) {
			if len(objects) == 0 {
				set(nil)
			} else {
				set(objects[0])
			}
		},
		Changed: func(object T, deleted bool) {
			if deleted {
				set(nil)
			} else {
				set(object)
			}
		},
	})
}

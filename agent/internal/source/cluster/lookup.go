package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	v1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"

	"podherd/internal/apiserver"
	"podherd/runtime"
)

var errNoAnswer = errors.New("the API server has not answered")

// Of returns a pod's objects, among which is none that it does not refer to.
func (o *Objects) Of(pod *v1.Pod) runtime.Objects {
	return runtime.Objects{
		Services: o.servicesIn, APIService: o.APIService, EphemeralClaims: true, KubeletPaths: true,
		Known: func(kind, name string) error { return o.known(pod, kind, name) },
		ConfigMap: func(_, name string) *v1.ConfigMap {
			found, _ := lookUp[*v1.ConfigMap](o, pod, referenceTo(pod, kindConfigMap, name))
			return found
		},
		Secret: func(_, name string) *v1.Secret {
			found, _ := o.Secret(pod, name)
			return found
		},
		RuntimeHandler: func(class string) string {
			found, _ := lookUp[*nodev1.RuntimeClass](o, pod, referenceTo(pod, kindRuntimeClass, class))
			return cmp.Or(found, &nodev1.RuntimeClass{}).Handler
		},
		Token: func(wanted *v1.ServiceAccountTokenProjection) (string, error) {
			token, err := lookUp[*authenticationv1.TokenRequest](o, pod, tokenReference(pod, wanted))
			if err != nil {
				return "", fmt.Errorf("failed to fetch token: %w", err)
			}
			return token.Status.Token, nil
		},
		Claim: func(_ *v1.Pod, name string) (runtime.ClaimedVolume, error) {
			volume, err := lookUp[*v1.PersistentVolume](o, pod, referenceTo(pod, kindClaim, name))
			if err != nil {
				return runtime.ClaimedVolume{}, fmt.Errorf("claim %q: %w", name, err)
			}
			// Nothing records a first use, so a hostPath's type alone says whether it is created.
			return runtime.ClaimedVolume{Name: volume.Name, Volume: volume.Spec, FirstUse: func() error { return nil }}, nil
		},
		Account: func(ctx context.Context, audience string) (runtime.Account, error) {
			return o.account(ctx, pod, audience)
		},
	}
}

// OutOfReach is [Objects.Of] on a node that has left. No object is known, so the pods that are still stopping keep their files.
func OutOfReach() runtime.Objects {
	left := errors.New("the node has left the cluster")
	return runtime.Objects{
		EphemeralClaims: true,
		Known:           func(_, _ string) error { return left },
		ConfigMap:       func(_, _ string) *v1.ConfigMap { return nil },
		Secret:          func(_, _ string) *v1.Secret { return nil },
		Token:           func(*v1.ServiceAccountTokenProjection) (string, error) { return "", left },
	}
}

// Secret returns nil for one that does not exist, or is not known.
func (o *Objects) Secret(pod *v1.Pod, name string) (secret *v1.Secret, known bool) {
	secret, err := lookUp[*v1.Secret](o, pod, referenceTo(pod, kindSecret, name))
	return secret, err == nil
}

func (o *Objects) known(pod *v1.Pod, kind, name string) error {
	if kind == kindService {
		return o.servicesKnown(pod.Namespace)
	}
	if _, err := lookUp[apiserver.Object](o, pod, referenceTo(pod, kind, name)); err != nil {
		return fmt.Errorf("%s %q is not known yet: %w", strings.ToLower(kind), name, err)
	}
	return nil
}

// lookUp fails while it is not known whether the object exists.
func lookUp[T apiserver.Object](o *Objects, pod *v1.Pod, ref reference) (object T, err error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	e := o.pods[pod.UID][ref]
	if e == nil {
		return object, errNoAnswer
	} else if !e.known {
		return object, cmp.Or(o.contact.failure, e.failure, errNoAnswer)
	}
	object, _ = e.object.(T)
	return object, nil
}

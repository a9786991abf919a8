package cluster

import (
	"fmt"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

type tokenKey struct {
	pod      types.UID
	audience string
	seconds  int64
}

type token struct {
	value   string
	renewAt time.Time
}

// Token returns a token of a pod's service account, bound to the pod. If renewing it fails, the old one stays.
func (o *Objects) Token(pod *v1.Pod, wanted *v1.ServiceAccountTokenProjection) (string, error) {
	key := tokenKey{pod.UID, wanted.Audience, *wanted.ExpirationSeconds}
	o.mu.Lock()
	old, has := o.tokens[key]
	o.mu.Unlock()
	if has && time.Now().Before(old.renewAt) {
		return old.value, nil
	}
	request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{
		ExpirationSeconds: wanted.ExpirationSeconds,
		BoundObjectRef:    &authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: "Pod", Name: pod.Name, UID: pod.UID},
	}}
	if wanted.Audience != "" {
		request.Spec.Audiences = []string{wanted.Audience}
	}
	answer, err := o.client.Tokens(pod.Namespace, pod.Spec.ServiceAccountName).Create(o.ctx, request)
	if err != nil && has {
		return old.value, nil
	} else if err != nil {
		return "", fmt.Errorf("failed to fetch token: %w", err)
	}
	life := time.Until(answer.Status.ExpirationTimestamp.Time)
	o.mu.Lock()
	defer o.mu.Unlock()
	o.tokens[key] = token{answer.Status.Token, time.Now().Add(min(life/5*4, 24*time.Hour))}
	return answer.Status.Token, nil
}

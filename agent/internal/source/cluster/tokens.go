package cluster

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	v1 "k8s.io/api/core/v1"

	"podherd/internal/apiserver"
	"podherd/runtime"
)

const (
	longestTokenAge = 24 * time.Hour
	tokenJitter     = 10 * time.Second
	// shortestTokenAge is also the pause after a renewal that failed.
	shortestTokenAge = 10 * time.Second
	// providerTokenSeconds is the least that an API server grants.
	providerTokenSeconds = 600
)

// renewToken has a token kept fresh. While that fails, the old one stays.
func (o *Objects) renewToken(ctx context.Context, pod *v1.Pod, ref reference, awaitContact func() bool, set func(apiserver.Object), fail func(error)) {
	has, warned, retry := false, false, apiserver.Backoff()
	repeat(ctx, func() time.Duration {
		awaitContact()
		wait := shortestTokenAge
		switch token, err := o.requestToken(ctx, pod, ref.name, ref.seconds); {
		case ctx.Err() != nil:
		case err == nil:
			set(token)
			has, warned, wait = true, false, max(wait, tokenAge(token, time.Now())-rand.N(tokenJitter))
		case !has:
			fail(err)
			wait = retry()
		case !warned:
			warned = true
			o.cfg.Warn(pod, "FailedMount", fmt.Sprintf("failed to renew token: %v; the old one stays", err))
		}
		return wait
	})
}

// repeat calls do now, and again after each wait that it returns, until ctx ends.
// It does not block. No goroutine waits in between: nearly every pod has a token.
func repeat(ctx context.Context, do func() (wait time.Duration)) {
	var timer *time.Timer
	timer = time.AfterFunc(math.MaxInt64, func() {
		if ctx.Err() != nil {
			return
		}
		if timer.Reset(do()); ctx.Err() != nil {
			timer.Stop()
		}
	})
	timer.Reset(0)
	context.AfterFunc(ctx, func() { timer.Stop() })
}

// tokenAge is the age at which a token is renewed. It goes by the server's clock alone if the answer allows.
func tokenAge(token *authenticationv1.TokenRequest, now time.Time) time.Duration {
	if !token.CreationTimestamp.IsZero() {
		now = token.CreationTimestamp.Time
	}
	return min(token.Status.ExpirationTimestamp.Sub(now)/5*4, longestTokenAge)
}

func (o *Objects) requestToken(ctx context.Context, pod *v1.Pod, audience string, seconds int64) (*authenticationv1.TokenRequest, error) {
	request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{
		ExpirationSeconds: &seconds,
		BoundObjectRef:    &authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: "Pod", Name: pod.Name, UID: pod.UID},
	}}
	if audience != "" {
		request.Spec.Audiences = []string{audience}
	}
	return o.cfg.Client.Tokens(pod.Namespace, pod.Spec.ServiceAccountName).Create(ctx, request)
}

// account is for a credential provider that acts as the pod.
func (o *Objects) account(ctx context.Context, pod *v1.Pod, audience string) (runtime.Account, error) {
	name := pod.Spec.ServiceAccountName
	if name == "" {
		return runtime.Account{}, nil
	}
	account, err := o.cfg.Client.ServiceAccounts(pod.Namespace).Get(ctx, name)
	if err != nil {
		return runtime.Account{}, fmt.Errorf("get service account %q: %w", name, err)
	}
	token, err := o.requestToken(ctx, pod, audience, providerTokenSeconds)
	if err != nil {
		return runtime.Account{}, fmt.Errorf("get a token of service account %q: %w", name, err)
	}
	return runtime.Account{UID: string(account.UID), Annotations: account.Annotations, Token: token.Status.Token}, nil
}

// sleep reports false if ctx ended first.
func sleep(ctx context.Context, length time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(length):
		return true
	}
}

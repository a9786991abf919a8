package keyring

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podherd/runtime/internal/keylock"
)

// providerTimeout is the kubelet's.
const providerTimeout = time.Minute

// Providers runs the kubelet's image credential providers, and keeps their answers in memory. Nil has none.
type Providers struct {
	binDir string
	all    []provider
	runs   keylock.Locks // so that pods which start together share one answer

	mu      sync.Mutex
	answers map[answerKey]answer
}

// Account is a pod's service account. It is empty for a pod that has none.
type Account struct {
	UID         string
	Annotations map[string]string
	Token       string
}

// AccountFunc gets the account of the pod that needs an image, with a token for an audience.
type AccountFunc func(ctx context.Context, audience string) (Account, error)

type answerKey struct {
	provider string
	asker    string // stands for the account that it was given to
	scope    string // a repository, a host, or empty for all
}

type answer struct {
	ring    Keyring
	expires time.Time
}

type providerRequest struct {
	metav1.TypeMeta `json:",inline"`
	Image           string            `json:"image"`
	Token           string            `json:"serviceAccountToken,omitempty"`
	Annotations     map[string]string `json:"serviceAccountAnnotations,omitempty"`
}

// For returns the credentials for a repository, given as "host/path", also if some provider fails. account may be nil.
func (p *Providers) For(ctx context.Context, repository string, account AccountFunc) (credentials []Credential, failures error) {
	if p == nil {
		return nil, nil
	}
	for _, one := range p.all {
		if !slices.ContainsFunc(one.MatchImages, func(pattern string) bool { return entryFor(pattern).matches(repository) }) {
			continue
		}
		ring, err := p.ask(ctx, one, repository, account)
		if err != nil {
			failures = errors.Join(failures, fmt.Errorf("credential provider %q gave no login for %s: %w", one.Name, repository, err))
		}
		credentials = append(credentials, ring.For(repository)...)
	}
	return credentials, failures
}

func (p *Providers) ask(ctx context.Context, one provider, repository string, account AccountFunc) (ring Keyring, err error) {
	request := providerRequest{TypeMeta: metav1.TypeMeta{APIVersion: one.APIVersion, Kind: "CredentialProviderRequest"}, Image: repository}
	var asker string
	if wanted := one.TokenAttributes; wanted != nil {
		if asker, err = wanted.addAccount(ctx, &request, account); err != nil || asker == "" && *wanted.Required {
			return nil, err
		}
	}
	host, _ := split(repository)
	keys := map[string]answerKey{"Image": {one.Name, asker, repository + ":"}, "Registry": {one.Name, asker, host}, "Global": {one.Name, asker, ""}}
	err = p.runs.Do(ctx, one.Name+"/"+repository, func() error {
		var cached bool
		if ring, cached = p.recall(keys["Image"], keys["Registry"], keys["Global"]); cached {
			return nil
		}
		response, err := p.run(ctx, one, request)
		if err != nil {
			return err
		}
		key, valid := keys[response.CacheKeyType]
		if !valid {
			return errors.New("its cacheKeyType is none of Image, Registry and Global")
		} else if ring, err = response.Auth.keyring(); err != nil {
			return err
		}
		p.remember(key, answer{ring.sorted(), time.Now().Add(cmp.Or(response.CacheDuration, one.DefaultCacheDuration).Duration)})
		return nil
	})
	return ring, err
}

// addAccount returns what tells this account's answers from others', or "" for a pod with no account.
func (t *tokenAttributes) addAccount(ctx context.Context, request *providerRequest, find AccountFunc) (asker string, err error) {
	if find == nil {
		return "", nil
	}
	account, err := find(ctx, t.Audience)
	if account.Token == "" {
		return "", err
	}
	request.Token, request.Annotations = account.Token, map[string]string{}
	for _, key := range slices.Concat(t.RequiredKeys, t.OptionalKeys) {
		if value, has := account.Annotations[key]; has {
			request.Annotations[key] = value
		} else if slices.Contains(t.RequiredKeys, key) {
			return "", fmt.Errorf("the pod's service account lacks the annotation %s", key)
		}
	}
	if asker = account.UID; t.CacheType == "Token" {
		asker = account.Token
	}
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%q %q", asker, request.Annotations))), nil
}

type providerResponse struct {
	metav1.TypeMeta `json:",inline"`
	CacheKeyType    string           `json:"cacheKeyType"`
	CacheDuration   *metav1.Duration `json:"cacheDuration"`
	Auth            auths            `json:"auth"`
}

func (p *Providers) run(ctx context.Context, one provider, request providerRequest) (response providerResponse, err error) {
	call := program{path: filepath.Join(p.binDir, one.Name), args: one.Args, timeout: providerTimeout}
	for _, variable := range one.Env {
		call.env = append(call.env, variable.Name+"="+variable.Value)
	}
	if call.input, err = json.Marshal(request); err != nil {
		return response, err
	}
	output, err := call.run(ctx)
	if err != nil {
		return response, withWords(err, output.stderr)
	}
	if json.Unmarshal(output.stdout, &response) != nil || response.Kind != "CredentialProviderResponse" || response.APIVersion != one.APIVersion {
		return response, errors.New("its answer is no CredentialProviderResponse of " + one.APIVersion)
	}
	return response, nil
}

func (p *Providers) recall(keys ...answerKey) (Keyring, bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := time.Now()
	// Also by the wall clock, by which a login expires while the machine is suspended.
	maps.DeleteFunc(p.answers, func(_ answerKey, a answer) bool { return !now.Before(a.expires) || !now.Round(0).Before(a.expires) })
	for _, key := range keys {
		if found, has := p.answers[key]; has {
			return found.ring, true
		}
	}
	return nil, false
}

func (p *Providers) remember(key answerKey, a answer) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.answers[key] = a
}

package remote

import (
	"context"
	"errors"
	"iter"
	"slices"
	"sync"

	"github.com/distribution/reference"

	"podherd/runtime/internal/images/keyring"
)

// login gives a credential once a registry asks for one, so that no helper runs for a registry that does not.
type login func() keyring.Credential

// helperAnswers is what the credential helpers and providers said during one pull.
type helperAnswers struct {
	byHost       sync.Map // of login
	byRepository sync.Map // of func() []keyring.Credential
	mu           sync.Mutex
	err          error
}

func (s *Session) fromHelper(ctx context.Context, host string) keyring.Credential {
	stored, _ := s.helpers.byHost.LoadOrStore(keyring.Canonical(host), login(sync.OnceValue(func() keyring.Credential {
		credential, err := s.Node.FromHelper(ctx, host) // after an error, a public image can still be pulled
		s.helpers.failed(err)
		return credential
	})))
	ask, _ := stored.(login)
	return ask()
}

func (s *Session) fromProviders(ctx context.Context, repository string) []keyring.Credential {
	if s.Provide == nil {
		return nil
	}
	stored, _ := s.helpers.byRepository.LoadOrStore(repository, sync.OnceValue(func() []keyring.Credential {
		credentials, err := s.Provide(ctx, repository)
		s.helpers.failed(err)
		return credentials
	}))
	ask, _ := stored.(func() []keyring.Credential)
	return ask()
}

func (h *helperAnswers) failed(err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.err = errors.Join(h.err, err)
}

func (s *Session) helperError() error {
	s.helpers.mu.Lock()
	defer s.helpers.mu.Unlock()
	return s.helpers.err
}

// credentials yields those for the image on a host: the pod's, the providers', the helper's, and then those in the node's file.
func (s *Session) credentials(ctx context.Context, host string) iter.Seq[keyring.Credential] {
	repository := host + "/" + reference.Path(s.Image)
	return func(yield func(keyring.Credential) bool) {
		seen := []keyring.Credential{{}}
		offer := func(credentials ...keyring.Credential) bool {
			for _, credential := range credentials {
				if !slices.Contains(seen, credential) {
					if seen = append(seen, credential); !yield(credential) {
						return false
					}
				}
			}
			return true
		}
		_ = offer(s.Secrets.For(repository)...) && offer(s.fromProviders(ctx, repository)...) &&
			offer(s.fromHelper(ctx, host)) && offer(s.Node.Auths.For(repository)...)
	}
}

// firstCredential is empty if there is none.
func (s *Session) firstCredential(ctx context.Context, host string) keyring.Credential {
	for credential := range s.credentials(ctx, host) {
		return credential
	}
	return keyring.Credential{}
}

// credentialFor is asked about the host really contacted, which may be a mirror or the target of a redirect.
func (s *Session) credentialFor(ctx context.Context, host string, own login) keyring.Credential {
	if keyring.Canonical(host) == keyring.Canonical(reference.Domain(s.Image)) {
		return own()
	}
	return s.firstCredential(ctx, host)
}

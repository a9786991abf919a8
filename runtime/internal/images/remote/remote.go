// Package remote reaches registries: it finds their mirrors and certificates,
// gives each host only its own credentials, and times out one that stops sending.
// Calls block on the network. Read [Session.Try] first.
package remote

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/containerd/containerd/v2/core/remotes"
	"github.com/containerd/containerd/v2/core/remotes/docker"
	"github.com/containerd/containerd/v2/core/remotes/docker/config"
	remoteerrors "github.com/containerd/containerd/v2/core/remotes/errors"
	"github.com/containerd/errdefs"
	"github.com/containerd/log"
	"github.com/distribution/reference"
	"github.com/sirupsen/logrus"

	"podherd/runtime/internal/images/keyring"
)

// hostsDirs are where the users of containerd and of Docker describe mirrors and certificates.
var hostsDirs = []string{"/etc/containerd/certs.d", "/etc/docker/certs.d"}

// Session holds the requests of one pull.
type Session struct {
	Image   reference.Named
	Keyring keyring.Keyring
	// StallLimit is how long a host may send nothing.
	StallLimit time.Duration
	// Received is called for each read of a response, from many goroutines.
	Received func(bytes int64)

	unanswered atomic.Bool // the last request got no answer
}

// Try calls do with each credential for the image in turn, until the registry accepts one.
func (s *Session) Try(ctx context.Context, do func(context.Context, remotes.Resolver) error) (err error) {
	credentials := s.Keyring.For(s.Image.Name())
	tried := fmt.Sprintf("logins tried: %d", len(credentials))
	if len(credentials) == 0 {
		credentials, tried = []keyring.Credential{{}}, "no image pull secret or Docker login matches "+s.Image.Name()
	}
	for _, credential := range credentials {
		err = do(withLog(ctx, nil), docker.NewResolver(docker.ResolverOptions{Hosts: s.hosts(ctx, credential)}))
		if !s.Refused(err) { // some registries hide what a user may not see
			return err
		}
	}
	if Denied(err) {
		return fmt.Errorf("%w (%s)", err, tried)
	}
	return err
}

// Refused reports whether the registry rejected the request, as opposed to being
// unreachable. A mirror's rejection does not count if the registry behind it did not answer.
func (s *Session) Refused(err error) bool {
	return (Denied(err) || errdefs.IsNotFound(err)) && !s.unanswered.Load()
}

// Denied reports whether a registry wanted other credentials.
func Denied(err error) bool {
	if answer, ok := errors.AsType[remoteerrors.ErrUnexpectedStatus](err); ok {
		return answer.StatusCode == http.StatusUnauthorized || answer.StatusCode == http.StatusForbidden
	}
	return errors.Is(err, docker.ErrInvalidAuthorization)
}

func (s *Session) hosts(ctx context.Context, credential keyring.Credential) docker.RegistryHosts {
	options := config.HostOptions{
		HostDir: hostDir,
		Credentials: func(host string) (string, string, error) {
			chosen := s.credentialFor(host, credential)
			return chosen.User, chosen.Secret, nil
		},
		UpdateClient: func(client *http.Client) error {
			if _, done := client.Transport.(*transport); !done {
				client.Transport = &transport{s, client.Transport}
			}
			return nil
		},
	}
	return func(host string) ([]docker.RegistryHost, error) {
		// containerd only logs a hosts.toml that it cannot read, and would bypass the mirror.
		var logged firstError
		hosts, err := config.ConfigureHosts(withLog(ctx, &logged), options)(host)
		return hosts, errors.Join(err, logged.err)
	}
}

// credentialFor is asked about the host really contacted, which may be a mirror or the target of a redirect.
func (s *Session) credentialFor(host string, own keyring.Credential) keyring.Credential {
	if keyring.Canonical(host) == keyring.Canonical(reference.Domain(s.Image)) {
		return own
	}
	if credentials := s.Keyring.For(host + "/" + reference.Path(s.Image)); len(credentials) > 0 {
		return credentials[0]
	}
	return keyring.Credential{}
}

func hostDir(host string) (dir string, err error) {
	for _, root := range hostsDirs {
		if dir, err = config.HostDirFromRoot(root)(host); !errdefs.IsNotFound(err) {
			break
		}
	}
	return dir, err
}

// withLog keeps the messages of containerd's library out of the agent's log.
func withLog(ctx context.Context, hook *firstError) context.Context {
	logger := logrus.New()
	logger.SetOutput(io.Discard)
	if hook != nil {
		logger.AddHook(hook)
	}
	return log.WithLogger(ctx, logrus.NewEntry(logger))
}

type firstError struct{ err error }

func (*firstError) Levels() []logrus.Level { return []logrus.Level{logrus.ErrorLevel} }

func (f *firstError) Fire(entry *logrus.Entry) error {
	if f.err == nil {
		f.err = fmt.Errorf("%s: %v", entry.Message, entry.Data[logrus.ErrorKey])
	}
	return nil
}

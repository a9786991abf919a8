// Package remote reaches registries: it finds their mirrors and certificates,
// gives each host only its own credentials, and gives up on one that stops sending.
// Calls block on the network. Read [Session.Try] first.
package remote

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync"
	"sync/atomic"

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
	Secrets keyring.Keyring // the pod's
	Node    keyring.DockerConfig
	// Provide, if set, asks the credential providers about a repository.
	Provide func(ctx context.Context, repository string) ([]keyring.Credential, error)
	// CanFallBack says that a container waits which could start without this pull, so a silent host gets less time.
	CanFallBack bool
	// Received is called for each read of a response, from many goroutines.
	Received func(bytes int64)

	helpers    helperAnswers
	mirrors    sync.Map              // the hosts after which there is another to try
	unanswered atomic.Bool           // the last request got no answer
	broken     atomic.Pointer[error] // why a download last broke off
}

// Try calls do with each credential for the image in turn, until the registry accepts one.
func (s *Session) Try(ctx context.Context, do func(context.Context, remotes.Resolver) error) error {
	try := func(own login) error {
		err := do(withLog(ctx, nil), docker.NewResolver(docker.ResolverOptions{Hosts: s.hosts(ctx, own)}))
		if cause := s.broken.Swap(nil); cause != nil && errors.Is(err, io.ErrUnexpectedEOF) {
			return fmt.Errorf("%w (%w)", err, *cause)
		}
		return err
	}
	host := reference.Domain(s.Image)
	err := try(func() keyring.Credential { return s.firstCredential(ctx, host) })
	if !s.Refused(err) { // some registries hide what a user may not see
		return err
	}
	tried := 0
	for credential := range s.credentials(ctx, host) {
		if tried++; tried == 1 {
			continue
		}
		if err = try(func() keyring.Credential { return credential }); !s.Refused(err) {
			return err
		}
	}
	if Denied(err) && tried == 0 {
		err = fmt.Errorf("%w (no image pull secret or Docker login matches %s)", err, s.Image.Name())
	} else if Denied(err) {
		err = fmt.Errorf("%w (registry credentials tried: %d)", err, tried)
	}
	if failure := s.helperError(); failure != nil {
		return fmt.Errorf("%w; %w", err, failure)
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

// CannotResume reports whether a registry refused to send the rest of a blob.
func CannotResume(err error) bool {
	answer, ok := errors.AsType[remoteerrors.ErrUnexpectedStatus](err)
	return ok && answer.StatusCode == http.StatusRequestedRangeNotSatisfiable
}

func (s *Session) hosts(ctx context.Context, own login) docker.RegistryHosts {
	options := config.HostOptions{
		HostDir: hostDir,
		Credentials: func(host string) (string, string, error) {
			chosen := s.credentialFor(ctx, host, own)
			return chosen.User, chosen.Secret, nil
		},
		UpdateClient: func(client *http.Client) error {
			if plain, ok := client.Transport.(*http.Transport); ok {
				plain.ResponseHeaderTimeout = 0 // transport has its own
			}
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
		for _, mirror := range hosts[:max(0, len(hosts)-1)] {
			s.mirrors.Store(mirror.Host, true)
		}
		return hosts, errors.Join(err, logged.err)
	}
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

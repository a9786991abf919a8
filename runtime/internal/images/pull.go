package images

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	containerd "github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/core/remotes"
	"github.com/containerd/containerd/v2/core/remotes/docker"
	"github.com/containerd/containerd/v2/core/remotes/docker/config"
	remoteerrors "github.com/containerd/containerd/v2/core/remotes/errors"
	"github.com/containerd/errdefs"
	"github.com/distribution/reference"
	v1 "k8s.io/api/core/v1"
)

const (
	// hostsDir is where containerd's users describe mirrors and certificates.
	hostsDir = "/etc/containerd/certs.d"
	// registryPatience is how long a container waits for news of an image that the node has.
	registryPatience = 3 * time.Second
)

// Request asks for an image under a pull policy.
type Request struct {
	Image  string
	Policy v1.PullPolicy
	// Report is told of each step, in the words of a Kubernetes event.
	Report func(eventType, reason, message string)
}

// Error carries the waiting reason that Kubernetes gives for it.
type Error struct {
	Reason string
	Err    error
}

func (e *Error) Error() string { return e.Err.Error() }
func (e *Error) Unwrap() error { return e.Err }

// Ensure returns once the image is ready to run. Its errors are of type *[Error].
func (s *Store) Ensure(ctx context.Context, req Request) error {
	ref, err := reference.ParseDockerRef(req.Image)
	if err != nil {
		return &Error{"InvalidImageName", fmt.Errorf("failed to apply default image tag %q: %w", req.Image, err)}
	}
	local, err := s.find(ctx, req.Image)
	switch {
	case err == nil && req.Policy != v1.PullAlways:
		req.Report(v1.EventTypeNormal, "Pulled", fmt.Sprintf("Container image %q already present on machine and can be accessed by the pod", req.Image))
		return nil
	case errdefs.IsNotFound(err) && req.Policy == v1.PullNever:
		return &Error{"ErrImageNeverPull", fmt.Errorf("Container image %q is not present with pull policy of Never", req.Image)} //nolint:staticcheck // Kubernetes' wording
	case err != nil && req.Policy == v1.PullNever:
		return &Error{"ImageInspectError", fmt.Errorf("failed to inspect image %q: %w", req.Image, err)}
	}
	present := err == nil
	req.Report(v1.EventTypeNormal, "Pulling", fmt.Sprintf("Pulling image %q", req.Image))
	asked := time.Now()
	took, err := s.refresh(ctx, ref, local, req.Policy)
	switch {
	case err == nil:
		req.Report(v1.EventTypeNormal, "Pulled", fmt.Sprintf("Successfully pulled image %q in %v (%v including waiting). Image size: %v bytes.",
			req.Image, took.Round(time.Millisecond), time.Since(asked).Round(time.Millisecond), s.size(ctx, ref)))
	case present && ctx.Err() == nil && !refused(err):
		req.Report(v1.EventTypeWarning, "RegistryUnavailable", fmt.Sprintf("Using the copy of image %q that is on this machine: %v", req.Image, err))
	default:
		return &Error{"ErrImagePull", err}
	}
	return nil
}

func (s *Store) find(ctx context.Context, name string) (image Image, err error) {
	err = s.conn.Retry(ctx, func() (err error) {
		image, err = s.Get(ctx, name)
		return err
	})
	return image, err
}

// refresh pulls ref, unless local (which may be the zero Image) is what the registry has.
func (s *Store) refresh(ctx context.Context, ref reference.Named, local Image, policy v1.PullPolicy) (took time.Duration, err error) {
	began := time.Now()
	resolver := docker.NewResolver(docker.ResolverOptions{
		Hosts: config.ConfigureHosts(ctx, config.HostOptions{HostDir: config.HostDirFromRoot(hostsDir)}),
	})
	if local.ID != "" {
		brief, cancel := context.WithTimeout(ctx, registryPatience)
		defer cancel()
		_, latest, err := resolver.Resolve(brief, ref.String())
		if err != nil || local.ID == ref.Name()+"@"+latest.Digest.String() {
			return time.Since(began), err
		}
	}
	err = s.turns.take(ctx, ref.String(), func() error {
		began = time.Now()
		if _, err := s.find(ctx, ref.String()); err == nil && policy != v1.PullAlways {
			return nil // another pod has just pulled it
		}
		if err := s.conn.Retry(ctx, func() error { return s.pull(ctx, ref, resolver) }); err != nil {
			return err
		}
		_, err := s.find(ctx, ref.String())
		return err
	})
	return time.Since(began), err
}

func (s *Store) pull(ctx context.Context, ref reference.Named, resolver remotes.Resolver) error {
	snapshotter, err := s.conn.Snapshotter(ctx)
	if err != nil {
		return err
	}
	return s.conn.Leased(ctx, func(ctx context.Context) error {
		_, err := s.conn.Pull(ctx, ref.String(), containerd.WithResolver(resolver), containerd.WithPullUnpack,
			containerd.WithPullSnapshotter(snapshotter), containerd.WithMaxConcurrentDownloads(3))
		return err
	})
}

// refused tells a registry that said no from one that could not be reached.
func refused(err error) bool {
	if answer, ok := errors.AsType[remoteerrors.ErrUnexpectedStatus](err); ok {
		return answer.StatusCode == http.StatusUnauthorized || answer.StatusCode == http.StatusForbidden
	}
	return errdefs.IsNotFound(err) || errors.Is(err, docker.ErrInvalidAuthorization)
}

// size is only for show, and 0 if it cannot be had.
func (s *Store) size(ctx context.Context, ref reference.Named) int64 {
	image, err := s.conn.GetImage(ctx, ref.String())
	if err != nil {
		return 0
	}
	size, _ := image.Size(ctx)
	return size
}

package images

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/containerd/errdefs"
	"github.com/distribution/reference"
	v1 "k8s.io/api/core/v1"

	"podherd/runtime/internal/images/keyring"
)

// Request asks for an image under a pull policy.
type Request struct {
	Image  string
	Policy v1.PullPolicy
	// ForVolume says that only the files are wanted, so they need not be for this node's CPU.
	ForVolume bool
	// Credentials is called only if the registry is to be asked.
	Credentials func() keyring.Keyring
	// Account, if set, is for a credential provider that acts as the pod.
	Account keyring.AccountFunc
	// Report gets each step as a Kubernetes event.
	Report func(eventType, reason, message string)
}

// Error carries the waiting reason that Kubernetes gives for it.
type Error struct {
	Reason string
	Err    error
}

func (e *Error) Error() string { return e.Err.Error() }
func (e *Error) Unwrap() error { return e.Err }

// errArrived ends a pull of an image that the user has since imported or pulled.
var errArrived = errors.New("the image was put on the node meanwhile")

// Ensure returns once the image is ready to run. Its errors are of type *[Error].
func (s *Store) Ensure(ctx context.Context, req Request) error {
	ref, err := reference.ParseDockerRef(req.Image)
	if err != nil {
		return &Error{"InvalidImageName", fmt.Errorf("failed to apply default image tag %q: %w", req.Image, err)}
	}
	waiting, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	s.waiters.Store(&cancel, ref.String())
	defer s.waiters.Delete(&cancel)
	if err = s.ensure(waiting, ref, req); err != nil && errors.Is(context.Cause(waiting), errArrived) {
		req.Policy = v1.PullIfNotPresent
		return s.ensure(ctx, ref, req)
	}
	return err
}

// notifyArrived ends the pulls that wait for these images, which the user has supplied.
func (s *Store) notifyArrived(images []Info) {
	for key, name := range s.waiters.Range {
		for _, image := range images {
			if cancel, ok := key.(*context.CancelCauseFunc); ok && (name == image.Name || name == image.id()) {
				(*cancel)(errArrived)
			}
		}
	}
	s.cfg.Arrived()
}

func (s *Store) ensure(ctx context.Context, ref reference.Named, req Request) error {
	local, err := s.find(ctx, req.Image, req.ForVolume)
	switch {
	case ctx.Err() != nil: // an unanswered look-up does not mean that the image is missing
		return &Error{"ImageInspectError", context.Cause(ctx)}
	case err == nil && req.Policy != v1.PullAlways:
		req.Report(v1.EventTypeNormal, "Pulled", fmt.Sprintf("Container image %q already present on machine and can be accessed by the pod", req.Image))
		return nil
	case errdefs.IsNotFound(err) && req.Policy == v1.PullNever:
		return &Error{"ErrImageNeverPull", fmt.Errorf("Container image %q is not present with pull policy of Never", req.Image)} //nolint:staticcheck // Kubernetes' wording
	case err != nil && req.Policy == v1.PullNever:
		return &Error{"ImageInspectError", fmt.Errorf("failed to inspect image %q: %w", req.Image, err)}
	}
	present := err == nil
	p := s.newPull(ref, req.Credentials(), req.Account, new(Progress))
	p.local, p.always, p.forVolume, p.session.CanFallBack = local.ID, req.Policy == v1.PullAlways, req.ForVolume, present
	req.Report(v1.EventTypeNormal, "Pulling", fmt.Sprintf("Pulling image %q", req.Image))
	asked := time.Now()
	switch err := p.run(ctx); {
	case err == nil:
		req.Report(v1.EventTypeNormal, "Pulled", fmt.Sprintf("Successfully pulled image %q in %v (%v including waiting). Image size: %v bytes.",
			req.Image, time.Since(p.began).Round(time.Millisecond), time.Since(asked).Round(time.Millisecond), s.size(ctx, ref)))
	case present && ctx.Err() == nil && !p.session.Refused(err):
		req.Report(v1.EventTypeWarning, "RegistryUnavailable", fmt.Sprintf("Using the copy of image %q that is on this machine: %v", req.Image, err))
	default:
		return &Error{"ErrImagePull", err}
	}
	return nil
}

func (s *Store) find(ctx context.Context, name string, forVolume bool) (image Image, err error) {
	err = s.conn.Retry(ctx, func() (err error) {
		image, err = s.get(ctx, name, forVolume)
		return err
	})
	return image, err
}

// size is only for messages, and 0 if it cannot be had.
func (s *Store) size(ctx context.Context, ref reference.Named) int64 {
	record, err := s.getRecord(ctx, ref)
	if err != nil {
		return 0
	}
	return s.infoWithSize(ctx, record).Size
}

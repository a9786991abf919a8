package runtime

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	v1 "k8s.io/api/core/v1"

	"podherd/runtime/internal/images"
	"podherd/runtime/internal/images/keyring"
)

// Report is told of a step in the words of a Kubernetes event.
type Report func(eventType, reason, message string)

type (
	// Image describes an image on the node.
	Image = images.Info
	// ImageUse says which object needs an image.
	ImageUse = images.Use
	// PullProgress counts the bytes of a pull, and may be read while that goes on.
	PullProgress = images.Progress
)

// The errors about images that are the caller's fault.
var (
	ErrImageInvalid  = images.ErrInvalid
	ErrImageNotFound = images.ErrNotFound
	ErrImageInUse    = images.ErrInUse
)

// EnsureImage applies the pull policy of the run's container. Its failures are of type *[Error].
func (r *Runtime) EnsureImage(ctx context.Context, run Run, report Report) error {
	if err := run.check("ImageInspectError"); err != nil {
		return err
	}
	c := run.container()
	policy := c.ImagePullPolicy
	if policy == v1.PullAlways && run.Number > 0 && r.unknownPullSecrets(run.Pod) != nil {
		policy = v1.PullIfNotPresent // the registry would refuse for want of them, and keep a crashed container down
	}
	return r.ensureImage(ctx, run.Pod, images.Request{Image: c.Image, Policy: policy, Report: report})
}

// unknownPullSecrets returns nil once it is known of each whether it exists.
func (r *Runtime) unknownPullSecrets(pod *v1.Pod) error {
	known := r.objectsOf(pod).Known
	for _, ref := range pod.Spec.ImagePullSecrets {
		if known == nil || ref.Name == "" {
			continue
		} else if err := known("Secret", ref.Name); err != nil {
			return err
		}
	}
	return nil
}

func (r *Runtime) ensureImage(ctx context.Context, pod *v1.Pod, req images.Request) error {
	req.Credentials = func() keyring.Keyring { return r.pullCredentials(pod, req.Report) }
	req.Account = r.objectsOf(pod).Account
	err := r.images.Ensure(ctx, req)
	if failure, ok := errors.AsType[*images.Error](err); ok {
		return &Error{failure.Reason, failure.Err}
	}
	return err
}

// pullCredentials reads a pod's image pull secrets, and reports those that are of no use.
func (r *Runtime) pullCredentials(pod *v1.Pod, report Report) keyring.Keyring {
	var secrets []*v1.Secret
	var failed []string
	for _, ref := range pod.Spec.ImagePullSecrets {
		if secret := r.objectsOf(pod).Secret(pod.Namespace, ref.Name); secret != nil {
			secrets = append(secrets, secret)
		} else if ref.Name != "" { // charts often leave an empty one
			failed = append(failed, ref.Name)
		}
	}
	if err := r.unknownPullSecrets(pod); err != nil {
		failed = append(failed, err.Error())
	}
	ring, faults := keyring.FromSecrets(secrets)
	for _, fault := range faults {
		failed = append(failed, fault.Error())
	}
	if len(failed) > 0 {
		report(v1.EventTypeWarning, "FailedToRetrieveImagePullSecret",
			fmt.Sprintf("Unable to retrieve some image pull secrets (%s); attempting to pull the image may not succeed.", strings.Join(failed, ", ")))
	}
	return ring
}

// TendImages imports the archives in dir and calls ready. Until ctx ends it
// then imports those that come or change, and removes unused images when the
// disk runs low. A bad archive is logged and skipped.
func (r *Runtime) TendImages(ctx context.Context, dir string, ready func()) {
	r.images.Maintain(ctx, dir, ready)
}

// Images returns the node's images by name.
func (r *Runtime) Images(ctx context.Context) ([]Image, error) { return r.images.List(ctx) }

// PullImage fetches what the registry has under a name, with the node's own registry credentials.
func (r *Runtime) PullImage(ctx context.Context, name string, progress *PullProgress) (Image, error) {
	return r.images.Pull(ctx, name, progress)
}

// ImportImages reads what "docker save" writes, or an OCI archive, compressed or not.
func (r *Runtime) ImportImages(ctx context.Context, archive io.Reader) ([]Image, error) {
	return r.images.Import(ctx, archive)
}

// RemoveImage deletes an image that nothing uses.
func (r *Runtime) RemoveImage(ctx context.Context, name string) (Image, error) {
	return r.images.Remove(ctx, name)
}

// PruneImages deletes the pulled images that nothing uses and, if asked, the imported ones too.
func (r *Runtime) PruneImages(ctx context.Context, imported bool) ([]Image, error) {
	return r.images.Prune(ctx, imported)
}

package runtime

import (
	"context"
	"errors"

	"podherd/runtime/internal/images"
)

// Report is told of a step in the words of a Kubernetes event.
type Report func(eventType, reason, message string)

// EnsureImage applies the pull policy of the run's container. Its failures are of type *[Error].
func (r *Runtime) EnsureImage(ctx context.Context, run Run, report Report) error {
	c := run.container()
	err := r.images.Ensure(ctx, images.Request{Image: c.Image, Policy: c.ImagePullPolicy, Report: report})
	if failure, ok := errors.AsType[*images.Error](err); ok {
		return &Error{failure.Reason, failure.Err}
	}
	return err
}

// ImportImages imports the archives in dir that have changed since their last
// import. A bad one is logged and skipped.
func (r *Runtime) ImportImages(ctx context.Context, dir string) { r.images.ImportDir(ctx, dir) }

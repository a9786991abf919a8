package change

import (
	"context"
	"errors"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"podherd/cmd/podherd/internal/cli"
	"podherd/cmd/podherd/internal/client"
	"podherd/cmd/podherd/internal/kind"
	"podherd/cmd/podherd/internal/readiness"
)

const pollInterval = 100 * time.Millisecond

// poll calls check until it is done, and returns the error of that call. Earlier errors do
// not end it, since the agent may be restarting; the last is reported if ctx ends.
func poll(ctx context.Context, check func(context.Context) (done bool, err error)) error {
	for {
		done, err := check(context.WithoutCancel(ctx))
		if done || errors.Is(err, client.ErrLost) {
			return err
		}
		select {
		case <-ctx.Done():
			return errors.Join(context.Cause(ctx), err)
		case <-time.After(pollInterval):
		}
	}
}

// waitUntilGone returns when no pod has this one's name and UID.
func waitUntilGone(ctx context.Context, c *client.Client, pod *v1.Pod) error {
	return poll(ctx, func(ctx context.Context) (bool, error) {
		now, err := c.Pod(ctx, pod.Namespace, pod.Name)
		if apierrors.IsNotFound(err) {
			return true, nil
		}
		return err != nil || now.UID != pod.UID, err
	})
}

// stateOf reads how far an object has come. One that has nothing to wait for only has to exist.
func stateOf(ctx context.Context, c *client.Client, ref cli.Ref) (readiness.State, error) {
	switch ref.Kind {
	case kind.Deployment:
		return getState(ctx, c, ref, readiness.Deployment)
	case kind.StatefulSet:
		return getState(ctx, c, ref, readiness.StatefulSet)
	case kind.DaemonSet:
		return getState(ctx, c, ref, readiness.DaemonSet)
	case kind.Job:
		return getState(ctx, c, ref, readiness.Job)
	case kind.Service:
		return getState(ctx, c, ref, readiness.Service)
	}
	return getState(ctx, c, ref, func(*struct{}) readiness.State { return readiness.State{Done: true, Text: "in force"} })
}

func getState[T any](ctx context.Context, c *client.Client, ref cli.Ref, state func(*T) readiness.State) (readiness.State, error) {
	object, err := cli.Get[T](ctx, c, ref)
	if err != nil {
		return readiness.State{}, err
	}
	return state(object), nil
}

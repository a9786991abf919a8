package worker

import (
	"context"
	"errors"

	v1 "k8s.io/api/core/v1"

	"podherd/lifecycle"
)

// ErrEnded says that the pod is gone, or the agent is exiting.
var ErrEnded = errors.New("the pod's worker has ended")

type request struct {
	fact   lifecycle.Fact
	answer chan<- *v1.Pod
}

// Tell applies a fact that comes from a user. It returns the pod once the
// result has been saved and published.
func (w *Worker) Tell(ctx context.Context, fact lifecycle.Fact) (*v1.Pod, error) {
	answer := make(chan *v1.Pod, 1)
	select {
	case w.requests <- request{fact, answer}:
		return <-answer, nil
	case <-w.ended:
		return nil, ErrEnded
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

func (w *Worker) answer(r request) {
	w.apply(r.fact)
	_ = w.save() // logged, and tried again by the next turn
	r.answer <- w.publish()
}

package worker

import (
	"context"
	"errors"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"podherd/lifecycle"
)

type submission struct {
	fact   lifecycle.Fact
	answer chan<- *v1.Pod
}

// Submit applies a fact that comes from a user. It returns the pod once the
// result has been saved and published.
func (w *Worker) Submit(ctx context.Context, fact lifecycle.Fact) (*v1.Pod, error) {
	answer := make(chan *v1.Pod, 1)
	select {
	case w.submissions <- submission{fact, answer}:
		return <-answer, nil
	case <-w.ended:
		return nil, Ended(w.View().Pod)
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

func (w *Worker) answer(s submission) {
	w.apply(s.fact)
	_ = w.save() // logged, and tried again by the next turn
	s.answer <- w.publish()
}

// Ended is the API's answer to a request that came too late for a pod.
func Ended(pod *v1.Pod) error {
	return apierrors.NewConflict(v1.Resource("pods"), pod.Name, errors.New("it has just gone, or the agent is exiting"))
}

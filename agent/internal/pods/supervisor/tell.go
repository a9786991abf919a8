package supervisor

import (
	"context"

	v1 "k8s.io/api/core/v1"

	"podherd/agent/internal/pods/worker"
	"podherd/lifecycle"
)

// Tell is [worker.Worker.Tell] for that incarnation of a pod. A pod that is
// removed this way and is still wanted gets a successor.
func (s *Supervisor) Tell(ctx context.Context, pod *v1.Pod, fact lifecycle.Fact) (*v1.Pod, error) {
	var m *member
	if !s.call(func() { m = s.pods[nameOf(pod)] }) || m == nil || m.View().Pod.UID != pod.UID {
		return nil, worker.ErrEnded
	}
	return m.Tell(ctx, fact)
}

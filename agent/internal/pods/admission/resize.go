package admission

import (
	"context"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"

	"podherd/lifecycle"
	"podherd/lifecycle/podspec"
)

// Resize returns when the requests in the spec of a cluster's admitted pod fit and are counted, or ctx ends. Until
// then it tells held why not: the reason is Infeasible if the node is too small, and else Deferred.
func (g *Gate) Resize(ctx context.Context, pod *v1.Pod, held func(lifecycle.Held)) error {
	return g.await(waiter{ctx: ctx, pod: pod, resize: true}, held)
}

func (q *queue) judgeResize(w *waiter, node *v1.Node) lifecycle.Held {
	if node == nil {
		node = q.cfg.Node
	}
	now := q.admitted.byUID[w.pod.UID]
	short := slices.DeleteFunc(shortages(&w.info, q.withPromised(w).byName, node), func(s shortage) bool { return now != nil && s.requested <= now.takes(s.name) })
	for _, s := range short {
		if s.requested > s.capacity {
			why := fmt.Sprintf("Node didn't have enough capacity: %s, requested: %d, capacity: %d", s.name, s.requested, s.capacity)
			return lifecycle.Held{Reason: v1.PodReasonInfeasible, Message: why}
		}
	}
	if len(short) > 0 {
		return lifecycle.Held{Reason: v1.PodReasonDeferred, Message: short[0].message()}
	}
	return admit
}

// asAllocated returns a pod with the requests that its status says it was granted. Its spec may ask for others.
func asAllocated(pod *v1.Pod) *v1.Pod {
	granted := *pod
	granted.Spec.InitContainers, granted.Spec.Containers = slices.Clone(pod.Spec.InitContainers), slices.Clone(pod.Spec.Containers)
	for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if status.AllocatedResources != nil {
			podspec.Container(&granted.Spec, status.Name).Resources.Requests = status.AllocatedResources
		}
	}
	return &granted
}

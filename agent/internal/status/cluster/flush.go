package cluster

import (
	"context"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
)

// Flush returns once all pods have stopped, and the API server has that.
func (p *Pods) Flush(ctx context.Context) error {
	for tick := time.Tick(50 * time.Millisecond); !p.stopsAreWritten(); {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-tick:
		}
	}
	return nil
}

func (p *Pods) stopsAreWritten() bool {
	running := func(c v1.ContainerStatus) bool { return c.State.Running != nil }
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, pair := range p.pods {
		if pair.remote == nil || pair.local.Pod == nil {
			continue
		}
		has := &pair.remote.Status
		if !pair.local.Idle && !pair.local.Gone || has.Phase != pair.local.Pod.Status.Phase ||
			slices.ContainsFunc(has.ContainerStatuses, running) || slices.ContainsFunc(has.InitContainerStatuses, running) {
			return false
		}
	}
	return true
}

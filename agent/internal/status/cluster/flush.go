package cluster

import (
	"context"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"podherd/agent/internal/desired"
)

// AfterEnd calls do once the API server needs nothing more of a cluster's pod that has gone, which may be at once.
func (p *Pods) AfterEnd(pod *v1.Pod, do func()) {
	key := remoteKey(pod)
	p.mu.Lock()
	p.putOff[key] = do
	p.mu.Unlock()
	p.checkEnd(key)
}

func (p *Pods) checkEnd(key podKey) {
	p.mu.Lock()
	do, pair := p.putOff[key], p.pods[key]
	known := p.listed && (pair == nil || pair.remote == nil || desired.Finished(pair.remote) || pair.deleted == pair.remote.UID)
	if known {
		delete(p.putOff, key)
	}
	p.mu.Unlock()
	if known && do != nil {
		do()
	}
}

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

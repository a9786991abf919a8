package agent

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"podherd/lifecycle"
)

// staleFiles is the set of pods whose volumes may lag behind their ConfigMaps, Secrets, labels or annotations.
type staleFiles struct {
	mu    sync.Mutex
	pods  map[types.NamespacedName]struct{}
	added chan struct{}
}

func (s *staleFiles) add(pod *v1.Pod) {
	if !slices.ContainsFunc(pod.Spec.Volumes, func(v v1.Volume) bool {
		return v.ConfigMap != nil || v.Secret != nil || v.DownwardAPI != nil || v.Projected != nil
	}) {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.pods == nil {
		s.pods = map[types.NamespacedName]struct{}{}
	}
	s.pods[types.NamespacedName{Namespace: pod.Namespace, Name: pod.Name}] = struct{}{}
	select {
	case s.added <- struct{}{}:
	default:
	}
}

func (s *staleFiles) take() (pods map[types.NamespacedName]struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	pods, s.pods = s.pods, nil
	return pods
}

// refreshFiles keeps the files in running pods current. A failure is told once, and retried.
func (a *agent) refreshFiles(ctx context.Context) {
	failing := map[types.NamespacedName]string{}
	for {
		var retry <-chan time.Time
		if len(failing) > 0 {
			retry = time.After(strayRetry)
		}
		select {
		case <-ctx.Done():
			return
		case <-a.stale.added:
		case <-retry:
		}
		if a.snapshot.Load() == nil {
			continue // every object would seem to be gone; the first reading adds all pods
		}
		for _, name := range slices.AppendSeq(slices.Collect(maps.Keys(failing)), maps.Keys(a.stale.take())) {
			before := failing[name]
			delete(failing, name)
			pod, ok := a.pods.Get(name.Namespace, name.Name)
			if !ok {
				continue
			}
			if err := a.runtime.RefreshVolumes(pod); err != nil {
				if failing[name] = err.Error(); err.Error() != before && pod.DeletionTimestamp == nil {
					a.record(pod, lifecycle.Event{At: time.Now(), Type: v1.EventTypeWarning, Reason: "FailedMount", Message: err.Error() + "; the files stay as they are"})
				}
			}
		}
	}
}

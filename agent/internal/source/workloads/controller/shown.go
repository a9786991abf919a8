package controller

import (
	"reflect"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"

	"podherd/agent/internal/desired/catalog"
	"podherd/agent/internal/status/cache"
)

// Shown holds the workloads, with their defaults and status.
type Shown struct {
	Deployments  *cache.Store[*appsv1.Deployment]
	ReplicaSets  *cache.Store[*appsv1.ReplicaSet]
	StatefulSets *cache.Store[*appsv1.StatefulSet]
	DaemonSets   *cache.Store[*appsv1.DaemonSet]
	Jobs         *cache.Store[*batchv1.Job]
	CronJobs     *cache.Store[*batchv1.CronJob]
}

// NewShown returns empty stores.
func NewShown() Shown {
	return Shown{
		cache.New[*appsv1.Deployment](), cache.New[*appsv1.ReplicaSet](), cache.New[*appsv1.StatefulSet](),
		cache.New[*appsv1.DaemonSet](), cache.New[*batchv1.Job](), cache.New[*batchv1.CronJob](),
	}
}

// replace publishes the difference between two decisions on one workload.
func (s Shown) replace(before, after []catalog.Object) {
	// The workload itself comes last, so that whoever sees it complete finds its parts so too.
	replace(s.ReplicaSets, before, after)
	replace(s.Jobs, before, after)
	replace(s.Deployments, before, after)
	replace(s.StatefulSets, before, after)
	replace(s.DaemonSets, before, after)
	replace(s.CronJobs, before, after)
}

func replace[O any, T interface {
	*O
	cache.Object[T]
}](store *cache.Store[T], before, after []catalog.Object) {
	find := func(list []catalog.Object, like T) int {
		return slices.IndexFunc(list, func(value catalog.Object) bool {
			_, sameKind := value.(T)
			return sameKind && value.GetName() == like.GetName()
		})
	}
	for _, value := range before {
		if old, ok := value.(T); ok && find(after, old) < 0 {
			store.Delete(old.GetNamespace(), old.GetName())
		}
	}
	for _, value := range after {
		if next, ok := value.(T); ok {
			if i := find(before, next); i < 0 || !reflect.DeepEqual(before[i], value) {
				stamped := *next // the store gives it a version, which must not count as a change
				store.Put(&stamped)
			}
		}
	}
}

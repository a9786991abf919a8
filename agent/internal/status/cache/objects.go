package cache

import (
	"maps"
	"reflect"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	discovery "k8s.io/api/discovery/v1"
	networking "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"podherd/agent/internal/desired"
	"podherd/agent/internal/desired/catalog"
)

// Objects has a store for each kind that the API serves as it was published.
type Objects struct {
	Pods           *Store[*v1.Pod]
	ConfigMaps     *Store[*v1.ConfigMap]
	Claims         *Store[*v1.PersistentVolumeClaim]
	Volumes        *Store[*v1.PersistentVolume]
	Services       *Store[*v1.Service]
	EndpointSlices *Store[*discovery.EndpointSlice]
	Endpoints      *Store[*desired.Endpoints]
	Deployments    *Store[*appsv1.Deployment]
	ReplicaSets    *Store[*appsv1.ReplicaSet]
	StatefulSets   *Store[*appsv1.StatefulSet]
	DaemonSets     *Store[*appsv1.DaemonSet]
	Jobs           *Store[*batchv1.Job]
	CronJobs       *Store[*batchv1.CronJob]

	ControllerRevisions *Store[*appsv1.ControllerRevision]
	Secrets             *Store[*v1.Secret]
	Ingresses           *Store[*networking.Ingress]
	IngressClasses      *Store[*networking.IngressClass]
	Namespaces          *Namespaces
}

// NewObjects returns empty stores.
func NewObjects() *Objects {
	return &Objects{
		New[*v1.Pod](), New[*v1.ConfigMap](), New[*v1.PersistentVolumeClaim](), New[*v1.PersistentVolume](),
		New[*v1.Service](), New[*discovery.EndpointSlice](), New[*desired.Endpoints](),
		New[*appsv1.Deployment](), New[*appsv1.ReplicaSet](), New[*appsv1.StatefulSet](), New[*appsv1.DaemonSet](), New[*batchv1.Job](), New[*batchv1.CronJob](),
		New[*appsv1.ControllerRevision](), New[*v1.Secret](), New[*networking.Ingress](), New[*networking.IngressClass](), newNamespaces(),
	}
}

// PodSink publishes each pod's status.
type PodSink struct {
	Pods *Store[*v1.Pod]
	// Copy returns the pod as it is served. The store sets the copy's resource version.
	Copy func(*v1.Pod) *v1.Pod
}

// Observe adds or replaces a pod.
func (s PodSink) Observe(observed desired.Observed) { s.Pods.Put(s.Copy(observed.Pod)) }

// Forget deletes a pod.
func (s PodSink) Forget(pod *v1.Pod) { s.Pods.Delete(pod.Namespace, pod.Name) }

// SetConfigMaps takes them as written, but with their UIDs and creation times.
func (o *Objects) SetConfigMaps(written []*v1.ConfigMap) {
	served := make([]*v1.ConfigMap, len(written))
	for i, w := range written {
		served[i] = new(*w) // shares the data
		served[i].ObjectMeta = desired.ServedMeta(w.ObjectMeta)
	}
	Replace(o.ConfigMaps, served)
}

// SetSecrets is SetConfigMaps for Secrets.
func (o *Objects) SetSecrets(written []*v1.Secret) {
	served := make([]*v1.Secret, len(written))
	for i, w := range written {
		served[i] = new(*w)
		served[i].ObjectMeta = desired.ServedMeta(w.ObjectMeta)
		// kubectl's copy of an exported Secret has its values, and metadata is shown where those must not be.
		served[i].Annotations = maps.Clone(w.Annotations)
		delete(served[i].Annotations, v1.LastAppliedConfigAnnotation)
	}
	Replace(o.Secrets, served)
}

// SetStorage replaces all claims and volumes.
func (o *Objects) SetStorage(claims []*v1.PersistentVolumeClaim, volumes []*v1.PersistentVolume) {
	Replace(o.Claims, claims)
	Replace(o.Volumes, volumes)
}

// SetServices replaces all Services and their endpoints.
func (o *Objects) SetServices(services []*v1.Service, slices []*discovery.EndpointSlice, endpoints []*desired.Endpoints) {
	Replace(o.Services, services)
	Replace(o.EndpointSlices, slices)
	Replace(o.Endpoints, endpoints)
	endLoading(o.ofServices())
}

// SetWorkload replaces the objects of one workload. It keeps copies.
func (o *Objects) SetWorkload(before, after []catalog.Object) {
	// The workload itself comes last, so that whoever sees it complete finds its parts so too.
	replaceKind(o.ReplicaSets, before, after)
	replaceKind(o.ControllerRevisions, before, after)
	replaceKind(o.Jobs, before, after)
	replaceKind(o.Deployments, before, after)
	replaceKind(o.StatefulSets, before, after)
	replaceKind(o.DaemonSets, before, after)
	replaceKind(o.CronJobs, before, after)
}

func replaceKind[S any, T interface {
	*S
	apiObject[T]
}](store *Store[T], before, after []catalog.Object) {
	copies := func(objects []catalog.Object) (ofKind []T) {
		for _, object := range objects {
			if typed, ok := object.(T); ok {
				ofKind = append(ofKind, new(*typed))
			}
		}
		return ofKind
	}
	replace(store, copies(before), copies(after))
}

type apiObject[T any] interface {
	Object[T]
	metav1.Object
}

// Replace makes a store hold exactly these objects, and owns them from then on. A kind has one such writer at a time.
func Replace[T apiObject[T]](store *Store[T], objects []T) { replace(store, store.All(), objects) }

// replace leaves alone an object that has not changed.
func replace[T apiObject[T]](store *Store[T], before, after []T) {
	kept := map[types.NamespacedName]bool{}
	for _, next := range after {
		kept[desired.NameOf(next)] = true
		putIfChanged(store, next)
	}
	for _, old := range before {
		if !kept[desired.NameOf(old)] {
			store.Delete(old.GetNamespace(), old.GetName())
		}
	}
}

func putIfChanged[T apiObject[T]](store *Store[T], next T) {
	old, known := store.Get(next.GetNamespace(), next.GetName())
	if known {
		next.SetResourceVersion(old.GetResourceVersion())
	}
	if !known || !reflect.DeepEqual(old, next) {
		store.Put(next)
	}
}

package agent

import (
	"path/filepath"
	"reflect"

	"github.com/google/uuid"
	v1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"podherd/agent/internal/builtin/claims"
	"podherd/agent/internal/desired/catalog"
	"podherd/agent/internal/pods/admission"
	"podherd/agent/internal/status/cache"
	"podherd/runtime"
)

// catalog returns the objects that are in force.
func (a *agent) catalog() catalog.Catalog {
	if snapshot := a.snapshot.Load(); snapshot != nil {
		return snapshot.Objects
	}
	return catalog.Catalog{}
}

// objects lets the runtime look up what pods refer to.
func (a *agent) objects() runtime.Objects {
	return runtime.Objects{
		ConfigMap: func(namespace, name string) *v1.ConfigMap {
			return catalog.Get[*v1.ConfigMap](a.catalog(), namespace, name).Object
		},
		Secret: func(namespace, name string) *v1.Secret {
			return catalog.Get[*v1.Secret](a.catalog(), namespace, name).Object
		},
		RuntimeHandler: func(name string) string {
			if class := catalog.Get[*nodev1.RuntimeClass](a.catalog(), "", name).Object; class != nil {
				return class.Handler
			}
			return ""
		},
		Claim: func(pod *v1.Pod, name string) (runtime.ClaimedVolume, error) {
			volume, firstUse, err := a.claims.Use(pod, name)
			return runtime.ClaimedVolume{Volume: volume, FirstUse: firstUse}, err
		},
	}
}

func (a *agent) openObjects() (err error) {
	a.configMaps, a.stale.added = cache.New[*v1.ConfigMap](), make(chan struct{}, 1)
	a.claims, err = claims.Open(claims.Config{
		RecordDir: filepath.Join(a.cfg.StateDir, "claims"), DataDir: filepath.Join(a.cfg.StateDir, "volumes"),
		Pods:    func() []*v1.Pod { pods, _ := a.pods.List(); return pods },
		Changed: func() { a.gate.Set("claims", a.holdForClaims) },
	})
	return err
}

func (a *agent) holdForClaims(pod *v1.Pod) admission.Hold {
	if err := a.claims.Obstacle(pod); err != nil {
		return admission.Hold{Reason: v1.PodReasonUnschedulable, Message: err.Error()}
	}
	return admission.Hold{}
}

// objectsChanged acts on new objects, before the pods that came with them.
func (a *agent) objectsChanged(objects catalog.Catalog) {
	a.publishConfigMaps(objects)
	pods, _ := a.pods.List()
	for _, pod := range pods {
		a.stale.add(pod)
	}
}

func (a *agent) publishConfigMaps(objects catalog.Catalog) {
	shown, _ := a.configMaps.List()
	for _, old := range shown {
		if catalog.Get[*v1.ConfigMap](objects, old.Namespace, old.Name).Object == nil {
			a.configMaps.Delete(old.Namespace, old.Name)
		}
	}
	for _, written := range catalog.Objects[*v1.ConfigMap](objects) {
		next := *written // shares the data
		next.ObjectMeta = metav1.ObjectMeta{
			Namespace: written.Namespace, Name: written.Name, Labels: written.Labels, Annotations: written.Annotations,
			UID: types.UID(uuid.NewString()), CreationTimestamp: metav1.Now(),
		}
		old, known := a.configMaps.Get(next.Namespace, next.Name)
		if known {
			next.UID, next.CreationTimestamp, next.ResourceVersion = old.UID, old.CreationTimestamp, old.ResourceVersion
		}
		if !reflect.DeepEqual(old, &next) {
			a.configMaps.Put(&next)
		}
	}
}

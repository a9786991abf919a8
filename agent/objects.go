package agent

import (
	"path/filepath"
	"reflect"

	"github.com/google/uuid"
	v1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"podherd/agent/internal/admission"
	"podherd/agent/internal/catalog"
	"podherd/agent/internal/claims"
	"podherd/agent/internal/registry"
	"podherd/runtime"
)

// catalog returns the objects that are in force.
func (n *node) catalog() catalog.Catalog {
	if snapshot := n.snapshot.Load(); snapshot != nil {
		return snapshot.Objects
	}
	return catalog.Catalog{}
}

// objects lets the runtime look up what pods refer to.
func (n *node) objects() runtime.Objects {
	return runtime.Objects{
		ConfigMap: func(namespace, name string) *v1.ConfigMap {
			return catalog.Get[*v1.ConfigMap](n.catalog(), namespace, name).Object
		},
		Secret: func(namespace, name string) *v1.Secret {
			return catalog.Get[*v1.Secret](n.catalog(), namespace, name).Object
		},
		RuntimeHandler: func(name string) string {
			if class := catalog.Get[*nodev1.RuntimeClass](n.catalog(), "", name).Object; class != nil {
				return class.Handler
			}
			return ""
		},
		Claim: func(pod *v1.Pod, name string) (runtime.ClaimedVolume, error) {
			volume, firstUse, err := n.claims.Use(pod, name)
			return runtime.ClaimedVolume{Volume: volume, FirstUse: firstUse}, err
		},
	}
}

func (n *node) openObjects() (err error) {
	n.configMaps, n.stale.added = registry.New[*v1.ConfigMap](), make(chan struct{}, 1)
	n.claims, err = claims.Open(claims.Config{
		RecordDir: filepath.Join(n.cfg.StateDir, "claims"), DataDir: filepath.Join(n.cfg.StateDir, "volumes"),
		Pods:    func() []*v1.Pod { pods, _ := n.pods.List(); return pods },
		Changed: func() { n.gate.Set("claims", n.holdForClaims) },
	})
	return err
}

func (n *node) holdForClaims(pod *v1.Pod) admission.Hold {
	if err := n.claims.Obstacle(pod); err != nil {
		return admission.Hold{Reason: v1.PodReasonUnschedulable, Message: err.Error()}
	}
	return admission.Hold{}
}

// objectsChanged acts on new objects, before the pods that came with them.
func (n *node) objectsChanged(objects catalog.Catalog) {
	n.publishConfigMaps(objects)
	pods, _ := n.pods.List()
	for _, pod := range pods {
		n.stale.add(pod)
	}
}

func (n *node) publishConfigMaps(objects catalog.Catalog) {
	shown, _ := n.configMaps.List()
	for _, old := range shown {
		if catalog.Get[*v1.ConfigMap](objects, old.Namespace, old.Name).Object == nil {
			n.configMaps.Delete(old.Namespace, old.Name)
		}
	}
	for _, written := range catalog.Objects[*v1.ConfigMap](objects) {
		next := *written // shares the data
		next.ObjectMeta = metav1.ObjectMeta{
			Namespace: written.Namespace, Name: written.Name, Labels: written.Labels, Annotations: written.Annotations,
			UID: types.UID(uuid.NewString()), CreationTimestamp: metav1.Now(),
		}
		old, known := n.configMaps.Get(next.Namespace, next.Name)
		if known {
			next.UID, next.CreationTimestamp, next.ResourceVersion = old.UID, old.CreationTimestamp, old.ResourceVersion
		}
		if !reflect.DeepEqual(old, &next) {
			n.configMaps.Put(&next)
		}
	}
}

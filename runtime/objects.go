package runtime

import (
	v1 "k8s.io/api/core/v1"

	"podherd/runtime/internal/podconfig"
)

// Objects finds what pods refer to. The runtime changes no object.
type Objects struct {
	// ConfigMap and Secret return nil for an object that does not exist, and must not block.
	ConfigMap func(namespace, name string) *v1.ConfigMap
	// Secret's result has its stringData merged into Data.
	Secret func(namespace, name string) *v1.Secret
	// Services, if set, returns those of a namespace, with their defaults and cluster IPs.
	Services func(namespace string) []*v1.Service
	// APIService, if set, returns the Service of a cluster's API server, or nil. Its variables ignore enableServiceLinks.
	APIService func() *v1.Service
	// Token, if set, returns a token for a projected volume. It may block.
	Token func(*v1.Pod, *v1.ServiceAccountTokenProjection) (string, error)
	// RuntimeHandler returns the handler of a RuntimeClass, or "" if there is no such class.
	RuntimeHandler func(class string) string
	// Claim is asked as a pod's volumes are set up. Its error says why the pod must wait.
	Claim func(pod *v1.Pod, name string) (ClaimedVolume, error)
	// CheckClaim is asked before each start of a container that mounts the claim. An error holds the start.
	CheckClaim func(pod *v1.Pod, name string) error
	// ForPod, if set, returns those to use for one pod, in place of these. It must not block.
	ForPod func(*v1.Pod) Objects
}

// ClaimedVolume is where the data of a PersistentVolumeClaim is.
type ClaimedVolume struct {
	// Volume has a hostPath, local or nfs source.
	Volume v1.PersistentVolumeSpec
	// FirstUse lets a missing hostPath be created, and is called once it exists.
	// Without it the pod waits for a missing one.
	FirstUse func() error
	// Provided says that the folder was made for the claim, and is no PersistentVolume of the user's.
	// Its default fsGroupChangePolicy is OnRootMismatch.
	Provided bool
}

func (r *Runtime) objectsOf(pod *v1.Pod) Objects {
	if r.cfg.Objects.ForPod != nil {
		return r.cfg.Objects.ForPod(pod)
	}
	return r.cfg.Objects
}

func (r *Runtime) sources(pod *v1.Pod) podconfig.Sources {
	objects := r.objectsOf(pod)
	return podconfig.Sources{Pod: pod, ConfigMap: objects.ConfigMap, Secret: objects.Secret, Services: objects.Services, APIService: objects.APIService, Token: objects.Token, Allocatable: r.cfg.Allocatable}
}

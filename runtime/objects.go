package runtime

import (
	"context"
	"slices"

	v1 "k8s.io/api/core/v1"

	"podherd/lifecycle/podspec"
	"podherd/runtime/internal/images/keyring"
	"podherd/runtime/internal/podconfig"
	"podherd/runtime/internal/volumes"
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
	// Known, if set, fails while it is not known whether a ConfigMap, a Secret or a RuntimeClass exists, or, given
	// the kind "Service" and no name, which Services do. What needs the object then waits, and files stay as they are.
	Known func(kind, name string) error
	// Token, if set, returns the token for a projected volume, or why there is none yet. It must not block.
	Token func(*v1.ServiceAccountTokenProjection) (string, error)
	// Account, if set, gets the pod's service account for an image credential provider, with a token for the audience.
	Account func(ctx context.Context, audience string) (Account, error)
	// EphemeralClaims says that an ephemeral volume is the claim POD-VOLUME. Otherwise it is a folder that goes with the pod.
	EphemeralClaims bool
	// KubeletPaths mounts the pod's volumes under /var/lib/kubelet/pods too, where a cluster's tools look for them.
	KubeletPaths bool
	// RuntimeHandler returns the handler of a RuntimeClass, or "" if there is no such class.
	RuntimeHandler func(class string) string
	// Claim is asked as a pod's volumes are set up. Its error says why the pod must wait.
	Claim func(pod *v1.Pod, name string) (ClaimedVolume, error)
	// Publish, if set, has a CSI driver mount a volume, which is inline if claimed is empty. It is asked at each
	// try to set up the pod's volumes, and its error says why the pod must wait. The runtime never unmounts such a volume.
	Publish func(ctx context.Context, pod *v1.Pod, volume v1.Volume, claimed ClaimedVolume) (DriverVolume, error)
	// CheckPublished, if set, is asked about each of a container's volumes before its start. An error holds the start.
	CheckPublished func(ctx context.Context, pod *v1.Pod, volume string) error
	// CheckClaim is asked before each start of a container that mounts the claim. An error holds the start.
	CheckClaim func(pod *v1.Pod, name string) error
	// ForPod, if set, returns those to use for one pod, in place of these. It must not block.
	ForPod func(*v1.Pod) Objects
}

// Account is a pod's service account. It is empty for a pod that has none.
type Account = keyring.Account

// DriverVolume is where a CSI driver has mounted a volume: its Path, and whether the runtime is to ApplyFSGroup.
type DriverVolume = volumes.Published

// ClaimedVolume is where the data of a PersistentVolumeClaim is.
type ClaimedVolume struct {
	// Volume has a hostPath, local, nfs or csi source.
	Volume v1.PersistentVolumeSpec
	// FirstUse lets a missing hostPath be created, and is called once it exists.
	// Without it the pod waits for a missing one.
	FirstUse func() error
	// Provided says that the folder was made for the claim, and is no PersistentVolume of the user's.
	// Its default fsGroupChangePolicy is OnRootMismatch.
	Provided bool
	// Name is that of a cluster's PersistentVolume.
	Name string
}

func (r *Runtime) objectsOf(pod *v1.Pod) Objects {
	if r.cfg.Objects.ForPod != nil {
		return r.cfg.Objects.ForPod(r.targetOf(pod))
	}
	return r.cfg.Objects
}

func (r *Runtime) sources(pod *v1.Pod) podconfig.Sources {
	objects := r.objectsOf(pod)
	sources := podconfig.Sources{
		Pod: pod, ConfigMap: objects.ConfigMap, Secret: objects.Secret, Services: objects.Services, APIService: objects.APIService, Allocatable: r.cfg.Allocatable,
	}
	if r.targetOf(pod) == pod { // a debug pod makes do with what is known
		sources.Known, sources.Token = objects.Known, objects.Token
	}
	if objects.EphemeralClaims {
		sources.Pod = withEphemeralClaims(pod)
	}
	return sources
}

// withEphemeralClaims returns a pod in which each ephemeral volume names its claim.
func withEphemeralClaims(pod *v1.Pod) *v1.Pod {
	if !slices.ContainsFunc(pod.Spec.Volumes, func(v v1.Volume) bool { return v.Ephemeral != nil }) {
		return pod
	}
	claiming := *pod
	claiming.Spec.Volumes = slices.Clone(pod.Spec.Volumes)
	for i, volume := range pod.Spec.Volumes {
		if volume.Ephemeral != nil {
			claiming.Spec.Volumes[i].VolumeSource = v1.VolumeSource{
				PersistentVolumeClaim: &v1.PersistentVolumeClaimVolumeSource{ClaimName: podspec.EphemeralClaim(pod, volume)},
			}
		}
	}
	return &claiming
}

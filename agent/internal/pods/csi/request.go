package csi

import (
	"crypto/sha256"
	"fmt"
	"path/filepath"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"podherd/runtime"
)

// The names and paths in this file are the kubelet's. Drivers and the controller manager rely on them.

// volumeID is a volume as its driver knows it.
type volumeID struct {
	Driver string `json:"driver"`
	Handle string `json:"handle"`
}

// request is all that a pod asks of a volume, so that the work can go on after a restart without the pod.
type request struct {
	Pod podInfo `json:"pod"`
	// Names are those that the pod has for it.
	Names []string `json:"names"`
	// Path is where it is published.
	Path     string `json:"path"`
	ReadOnly bool   `json:"readOnly,omitempty"`
	Block    bool   `json:"block,omitempty"`
	// One of these two is set.
	PersistentVolume string              `json:"persistentVolume,omitempty"`
	Inline           *v1.CSIVolumeSource `json:"inline,omitempty"`
}

type podInfo struct {
	Namespace      string    `json:"namespace"`
	Name           string    `json:"name"`
	UID            types.UID `json:"uid"`
	ServiceAccount string    `json:"serviceAccount"`
	FSGroup        *int64    `json:"fsGroup,omitempty"`
}

func digest(text string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(text))) }

func requestOf(root string, pod *v1.Pod, source v1.Volume, claimed runtime.ClaimedVolume) (volumeID, request) {
	r := request{Pod: podInfo{Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID, ServiceAccount: pod.Spec.ServiceAccountName}}
	if security := pod.Spec.SecurityContext; security != nil {
		r.Pod.FSGroup = security.FSGroup
	}
	mountPath := func(name string) string {
		return filepath.Join(root, "pods", string(pod.UID), "volumes", "kubernetes.io~csi", name, "mount")
	}
	if r.Inline = source.CSI; r.Inline != nil {
		r.Names, r.Path, r.ReadOnly = []string{source.Name}, mountPath(source.Name), ptr.Deref(r.Inline.ReadOnly, false)
		return volumeID{r.Inline.Driver, "csi-" + digest(string(pod.UID)+source.Name)}, r
	}
	r.PersistentVolume, r.Path, r.ReadOnly = claimed.Name, mountPath(claimed.Name), true
	for _, other := range pod.Spec.Volumes { // a pod that names a claim twice has it published once
		if claim := other.PersistentVolumeClaim; claim != nil && claim.ClaimName == source.PersistentVolumeClaim.ClaimName {
			r.Names, r.ReadOnly = append(r.Names, other.Name), r.ReadOnly && claim.ReadOnly
		}
	}
	if r.Block = ptr.Deref(claimed.Volume.VolumeMode, "") == v1.PersistentVolumeBlock; r.Block {
		r.Path = filepath.Join(blockTargetsDir(root, claimed.Name), string(pod.UID))
	}
	return volumeID{claimed.Volume.CSI.Driver, claimed.Volume.CSI.VolumeHandle}, r
}

func pluginDir(root string) string { return filepath.Join(root, "plugins", "kubernetes.io", "csi") }

func blockDir(root string) string { return filepath.Join(pluginDir(root), "volumeDevices") }

// blockTargetsDir has a device for each pod, named after its UID.
func blockTargetsDir(root, volume string) string {
	return filepath.Join(blockDir(root), "publish", volume)
}

func blockDataDir(root, volume string) string { return filepath.Join(blockDir(root), volume, "data") }

func (id volumeID) stagingPath(root string, r request) string {
	if r.Block {
		return filepath.Join(blockDir(root), "staging", r.PersistentVolume)
	}
	return filepath.Join(pluginDir(root), id.Driver, digest(id.Handle), "globalmount")
}

func (id volumeID) uniqueName() v1.UniqueVolumeName {
	return v1.UniqueVolumeName("kubernetes.io/csi/" + id.Driver + "^" + id.Handle)
}

func (id volumeID) attachmentName(node string) string {
	return "csi-" + digest(id.Handle+id.Driver+node)
}

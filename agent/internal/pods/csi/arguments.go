package csi

import (
	"fmt"
	"maps"
	"slices"
	"strconv"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/utils/ptr"
)

const (
	contextPrefix = "csi.storage.k8s.io/"
	tokensKey     = contextPrefix + "serviceAccount.tokens"
)

// objects are what the cluster says of a volume. They give the arguments of the calls.
type objects struct {
	// driver is empty if there is no CSIDriver.
	driver storagev1.CSIDriverSpec
	volume v1.PersistentVolumeSpec
	// attachment is what the controller's side of the driver has to tell the node's.
	attachment map[string]string
}

// inlineVolume gives an inline volume the form of a persistent one.
func inlineVolume(r request) v1.PersistentVolumeSpec {
	source := &v1.CSIPersistentVolumeSource{FSType: ptr.Deref(r.Inline.FSType, ""), VolumeAttributes: r.Inline.VolumeAttributes}
	if secret := r.Inline.NodePublishSecretRef; secret != nil {
		source.NodePublishSecretRef = &v1.SecretReference{Namespace: r.Pod.Namespace, Name: secret.Name}
	}
	return v1.PersistentVolumeSpec{PersistentVolumeSource: v1.PersistentVolumeSource{CSI: source}, AccessModes: []v1.PersistentVolumeAccessMode{v1.ReadWriteOnce}}
}

func (r request) lifecycleMode() storagev1.VolumeLifecycleMode {
	if r.Inline != nil {
		return storagev1.VolumeLifecycleEphemeral
	}
	return storagev1.VolumeLifecyclePersistent
}

func (o objects) checkLifecycleMode(driver string, r request) error {
	switch mode, modes := r.lifecycleMode(), o.driver.VolumeLifecycleModes; {
	case slices.Contains(modes, mode), modes == nil && r.Inline == nil:
		return nil
	case modes == nil:
		return fmt.Errorf("volume mode %q not supported by driver %s (no CSIDriver object)", mode, driver)
	default:
		return fmt.Errorf("volume mode %q not supported by driver %s (only supports %q)", mode, driver, modes)
	}
}

func (o objects) needsAttach(r request) bool {
	return r.Inline == nil && ptr.Deref(o.driver.AttachRequired, true)
}

func (o objects) allows(mode v1.PersistentVolumeAccessMode) bool {
	return slices.Contains(o.volume.AccessModes, mode)
}

// accessMode goes by the volume's first.
func (o objects) accessMode(can capabilities) spec.VolumeCapability_AccessMode_Mode {
	switch mode := append(slices.Clip(o.volume.AccessModes), v1.ReadWriteOnce)[0]; {
	case mode == v1.ReadOnlyMany:
		return spec.VolumeCapability_AccessMode_MULTI_NODE_READER_ONLY
	case mode == v1.ReadWriteMany:
		return spec.VolumeCapability_AccessMode_MULTI_NODE_MULTI_WRITER
	case !can.multiWriter:
		return spec.VolumeCapability_AccessMode_SINGLE_NODE_WRITER
	case mode == v1.ReadWriteOncePod:
		return spec.VolumeCapability_AccessMode_SINGLE_NODE_SINGLE_WRITER
	}
	return spec.VolumeCapability_AccessMode_SINGLE_NODE_MULTI_WRITER
}

// capability takes nil for a call that has no group.
func (o objects) capability(can capabilities, block bool, fsGroup *int64) *spec.VolumeCapability {
	c := &spec.VolumeCapability{AccessMode: &spec.VolumeCapability_AccessMode{Mode: o.accessMode(can)}}
	if block {
		c.AccessType = &spec.VolumeCapability_Block{Block: &spec.VolumeCapability_BlockVolume{}}
		return c
	}
	mount := &spec.VolumeCapability_MountVolume{FsType: o.volume.CSI.FSType, MountFlags: o.volume.MountOptions}
	if can.mountGroup && fsGroup != nil {
		mount.VolumeMountGroup = strconv.FormatInt(*fsGroup, 10)
	}
	c.AccessType = &spec.VolumeCapability_Mount{Mount: mount}
	return c
}

// publishContext is the volume's context in NodePublishVolume, without tokens. It is never nil.
func (o objects) publishContext(r request) map[string]string {
	all := map[string]string{}
	if maps.Copy(all, o.volume.CSI.VolumeAttributes); ptr.Deref(o.driver.PodInfoOnMount, false) {
		maps.Copy(all, map[string]string{
			contextPrefix + "pod.name": r.Pod.Name, contextPrefix + "pod.namespace": r.Pod.Namespace, contextPrefix + "pod.uid": string(r.Pod.UID),
			contextPrefix + "serviceAccount.name": r.Pod.ServiceAccount, contextPrefix + "ephemeral": strconv.FormatBool(r.Inline != nil),
		})
	}
	return all
}

// nodeAppliesFSGroup reports whether the node must give the volume's files to the pod's fsGroup.
func (o objects) nodeAppliesFSGroup(can capabilities, r request) bool {
	switch policy := ptr.Deref(o.driver.FSGroupPolicy, ""); {
	case can.mountGroup || r.Block || r.ReadOnly || policy == storagev1.NoneFSGroupPolicy:
		return false
	case policy == storagev1.FileFSGroupPolicy:
		return true
	}
	return o.volume.CSI.FSType != "" && (o.allows(v1.ReadWriteOnce) || o.allows(v1.ReadWriteOncePod))
}

package manifest

import (
	"reflect"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"podherd/agent/internal/source/manifest/schema"
	"podherd/lifecycle/podspec"
)

func checkClaim(r *report, written *v1.PersistentVolumeClaim) {
	validateMetadata(r, &written.ObjectMeta)
	validateClaimSpec(r, "spec", &written.Spec)
	noteClaimSpec(r, "spec", &written.Spec)
}

func noteClaimSpec(r *report, at string, spec *v1.PersistentVolumeClaimSpec) {
	if isBlock(spec.VolumeMode) && spec.VolumeName == "" {
		r.note(at+".volumeMode", "the claim waits for a local or hostPath PersistentVolume with volumeMode Block")
	} else if class := spec.StorageClassName; spec.VolumeName == "" && spec.Selector == nil && (class == nil || *class != "") {
		r.note(at+".storageClassName", "unless a PersistentVolume matches, the claim gets a folder on this node's disk, whose size is not limited")
	}
	if spec.VolumeAttributesClassName != nil {
		r.note(at+".volumeAttributesClassName", "has no effect: there is no storage driver")
	}
}

func validateClaimSpec(r *report, at string, spec *v1.PersistentVolumeClaimSpec) {
	validateAccess(r, at, spec.AccessModes, spec.VolumeMode)
	validateStorageSize(r, at+".resources.requests", spec.Resources.Requests)
	r.optionalName(at+".volumeName", spec.VolumeName, dnsSubdomain)
	if spec.StorageClassName != nil {
		r.optionalName(at+".storageClassName", *spec.StorageClassName, dnsSubdomain)
	}
	validateLabelSelector(r, at+".selector", spec.Selector)
	if spec.DataSource != nil {
		r.fail(at+".dataSource", "%s", needsDriver.reason)
	} else if spec.DataSourceRef != nil {
		r.fail(at+".dataSourceRef", "%s", needsDriver.reason)
	}
}

func validateAccess(r *report, at string, modes []v1.PersistentVolumeAccessMode, volumeMode *v1.PersistentVolumeMode) {
	if len(modes) == 0 {
		r.fail(at+".accessModes", "is required, as in [ReadWriteOnce]")
	}
	for i, mode := range modes {
		oneOf(r, item(at+".accessModes", i), &mode, "ReadWriteOnce", "ReadOnlyMany", "ReadWriteMany", "ReadWriteOncePod")
		if mode == v1.ReadWriteOncePod && len(modes) > 1 {
			r.fail(item(at+".accessModes", i), "ReadWriteOncePod cannot be used together with other modes")
		}
	}
	oneOf(r, at+".volumeMode", volumeMode, "Filesystem", "Block")
}

func isBlock(volumeMode *v1.PersistentVolumeMode) bool {
	return volumeMode != nil && *volumeMode == v1.PersistentVolumeBlock
}

func validateStorageSize(r *report, at string, list v1.ResourceList) {
	if size, set := list[v1.ResourceStorage]; !set {
		r.fail(at+"[storage]", "is required, as in 1Gi")
	} else if size.Sign() <= 0 {
		r.fail(at+"[storage]", "must be more than 0")
	}
}

func checkPersistentVolume(r *report, written *v1.PersistentVolume) {
	validateMetadata(r, &written.ObjectMeta)
	spec := &written.Spec
	validateAccess(r, "spec", spec.AccessModes, spec.VolumeMode)
	validateStorageSize(r, "spec.capacity", spec.Capacity)
	validateVolumeSource(r, &spec.PersistentVolumeSource)
	if isBlock(spec.VolumeMode) && spec.NFS != nil {
		r.fail("spec.volumeMode", "an nfs volume cannot be a block device")
	}
	r.optionalName("spec.storageClassName", spec.StorageClassName, dnsSubdomain)
	if ref := spec.ClaimRef; ref != nil {
		r.name("spec.claimRef.name", ref.Name, dnsSubdomain)
		r.optionalName("spec.claimRef.namespace", ref.Namespace, dnsLabel)
	}
	const reclaim = "spec.persistentVolumeReclaimPolicy"
	if policy := spec.PersistentVolumeReclaimPolicy; policy != "" && policy != v1.PersistentVolumeReclaimRetain {
		oneOf(r, reclaim, &policy, "Retain", "Delete", "Recycle")
		r.note(reclaim, "has no effect: a PersistentVolume's data is never deleted")
	}
	for i, option := range spec.MountOptions {
		if option == "" || strings.ContainsFunc(option, func(c rune) bool { return c <= ' ' }) {
			r.fail(item("spec.mountOptions", i), "%q is not a mount option such as nfsvers=4.1", option)
		}
	}
	if len(spec.MountOptions) > 0 && spec.NFS == nil {
		r.note("spec.mountOptions", "has no effect: only an nfs volume is mounted by podherd")
	}
	if spec.NodeAffinity != nil {
		r.note("spec.nodeAffinity", "has no effect: the volume is taken to be on this node")
	}
	if spec.VolumeAttributesClassName != nil {
		r.note("spec.volumeAttributesClassName", "has no effect: there is no storage driver")
	}
}

func validateVolumeSource(r *report, source *v1.PersistentVolumeSource) {
	count, value := 0, reflect.ValueOf(source).Elem()
	for _, f := range schema.Fields(value.Type()) {
		if value.FieldByIndex(f.Index).IsZero() {
			continue
		}
		count++
		switch at := "spec." + f.Name; f.Name {
		case "hostPath":
			validateHostPath(r, at, source.HostPath)
		case "nfs":
			validateNFS(r, at, source.NFS)
		case "local":
			validateAbsolute(r, at+".path", source.Local.Path)
			if kind := source.Local.FSType; kind != nil && *kind != "" {
				r.note(at+".fsType", "has no effect: no disk is formatted or mounted")
			}
		default:
			r.fail(at, "%s", fieldSupport["Volume."+f.Name].reason)
		}
	}
	if count != 1 {
		r.fail("spec", "needs exactly one of hostPath, local, nfs")
	}
}

// validateDevices checks the claims that a container takes as raw devices.
func validateDevices(r *report, list string, c *v1.Container, spec *v1.PodSpec) {
	paths := map[string]string{}
	for i, device := range c.VolumeDevices {
		at := item(list, i)
		validateAbsolute(r, at+".devicePath", device.DevicePath)
		r.unique(paths, at+".devicePath", device.DevicePath)
		if !slices.ContainsFunc(spec.Volumes, func(v v1.Volume) bool { return v.Name == device.Name && v.PersistentVolumeClaim != nil }) {
			r.fail(at+".name", "%q is not a persistentVolumeClaim volume of this pod; a hostPath of type BlockDevice belongs in volumeMounts", device.Name)
		}
		for _, other := range podspec.Containers(spec) {
			for _, mount := range other.VolumeMounts {
				if mount.Name == device.Name {
					r.fail(at+".name", "%q is also in the volumeMounts of container %s", device.Name, other.Name)
				} else if other.Name == c.Name && mount.MountPath == device.DevicePath {
					r.fail(at+".devicePath", "is also the mountPath of volume %s", mount.Name)
				}
			}
		}
	}
}

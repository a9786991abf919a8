package volumes

import (
	"context"
	"os"
	"path"

	v1 "k8s.io/api/core/v1"

	"podherd/internal/deadline"
	"podherd/internal/projection"
)

// ForDebugPod returns the volumes and mounts with which a debug pod sees this pod's
// data: as container c does, and what c lacks under /volumes. What is not set
// up is left for that pod to set up for itself. hasSandbox says that the pod has a sandbox.
func (s Set) ForDebugPod(c *v1.Container, hasSandbox bool) (volumes []v1.Volume, mounts []v1.VolumeMount) {
	for _, volume := range s.used() {
		if s.isDevice(volume.Name) {
			continue
		}
		var own []v1.VolumeMount
		for _, m := range c.VolumeMounts {
			if m.Name == volume.Name && m.SubPathExpr == "" { // which needs the container's variables
				own = append(own, v1.VolumeMount{Name: m.Name, MountPath: m.MountPath, SubPath: m.SubPath, ReadOnly: m.ReadOnly || alwaysReadOnly(volume)})
			}
		}
		if len(own) == 0 {
			own = []v1.VolumeMount{{Name: volume.Name, MountPath: path.Join("/volumes", volume.Name), ReadOnly: alwaysReadOnly(volume)}}
		}
		volumes, mounts = append(volumes, s.forDebugPod(volume, hasSandbox)), append(mounts, own...)
	}
	return volumes, mounts
}

func (s Set) forDebugPod(volume v1.Volume, hasSandbox bool) v1.Volume {
	files := projection.Of(volume)
	if volume.HostPath == nil && (hasSandbox || onDisk(volume) && files == nil) {
		if err := deadline.At(s.Path(volume)).Run(context.Background(), func(deadline.Step) error {
			_, err := os.Stat(s.Path(volume))
			return err
		}); err == nil {
			return v1.Volume{Name: volume.Name, VolumeSource: v1.VolumeSource{HostPath: &v1.HostPathVolumeSource{Path: s.Path(volume), Type: new(v1.HostPathUnset)}}}
		}
	}
	if files == nil {
		return volume
	}
	// A missing object may be the very thing that is being looked into.
	files = files.DeepCopy()
	for _, source := range files.Sources {
		if source.ConfigMap != nil {
			source.ConfigMap.Optional = new(true)
		} else if source.Secret != nil {
			source.Secret.Optional = new(true)
		}
	}
	return v1.Volume{Name: volume.Name, VolumeSource: v1.VolumeSource{Projected: files}}
}

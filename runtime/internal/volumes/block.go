package volumes

import (
	"path"
	"slices"

	v1 "k8s.io/api/core/v1"

	"podherd/lifecycle/podspec"
	"podherd/runtime/internal/ocispec"
)

// isDevice reports whether the pod's containers take a volume as a raw device.
func (s Set) isDevice(name string) bool {
	return slices.ContainsFunc(podspec.Containers(&s.Pod.Spec), func(c *v1.Container) bool {
		return slices.ContainsFunc(c.VolumeDevices, func(d v1.VolumeDevice) bool { return d.Name == name })
	})
}

func isBlock(volume v1.PersistentVolumeSpec) bool {
	return volume.VolumeMode != nil && *volume.VolumeMode == v1.PersistentVolumeBlock
}

func blockDevice(path string) *v1.HostPathVolumeSource {
	return &v1.HostPathVolumeSource{Path: path, Type: new(v1.HostPathBlockDev)}
}

func (s Set) bindBlock(use v1.VolumeDevice) (ocispec.Bind, error) {
	volume, err := s.Named(use.Name)
	if err != nil {
		return ocispec.Bind{}, err
	}
	bind := ocispec.Bind{Destination: path.Clean(use.DevicePath), ReadOnly: alwaysReadOnly(volume)}
	bind.Source, bind.Device, err = s.locate(volume, true)
	return bind, err
}

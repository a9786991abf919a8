package volumes

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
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

// setUpBlock leaves a link to the claim's device at link.
func (s Set) setUpBlock(ctx context.Context, claim, link string) error {
	claimed, err := s.Claim(claim)
	if err != nil {
		return err
	}
	var target string
	switch volume := claimed.Volume; {
	case !isBlock(volume):
		return fmt.Errorf("claim %q has volumeMode Filesystem, so it belongs in volumeMounts and not in volumeDevices", claim)
	case volume.Local != nil:
		target = volume.Local.Path
	default:
		target = volume.HostPath.Path
	}
	if err := reach(ctx, target, os.Stat); err != nil {
		return err
	}
	if err := setUpHostPath(blockDevice(target)); err != nil {
		return err
	}
	return errors.Join(os.MkdirAll(filepath.Dir(link), 0o700), os.Symlink(target, link))
}

func (s Set) bindBlock(use v1.VolumeDevice) (bind ocispec.Bind, err error) {
	volume, err := s.Named(use.Name)
	if err != nil {
		return bind, err
	}
	bind = ocispec.Bind{Destination: path.Clean(use.DevicePath), ReadOnly: alwaysReadOnly(volume)}
	if bind.Source, err = filepath.EvalSymlinks(s.Path(volume)); err != nil {
		return bind, err
	}
	if err := setUpHostPath(blockDevice(bind.Source)); err != nil { // it may be something else since the pod began
		return bind, err
	}
	bind.Device, err = device(blockDevice(bind.Source))
	return bind, err
}

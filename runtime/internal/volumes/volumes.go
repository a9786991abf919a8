// Package volumes sets up a pod's volumes and says where they are on the
// node. Read [Set] first. Calls block if a host path is on a dead mount.
package volumes

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	v1 "k8s.io/api/core/v1"

	"podherd/runtime/internal/ocispec"
)

// Set is the volumes of one pod.
type Set struct {
	Pod *v1.Pod
	// Dir is on disk, and lasts as long as the pod.
	Dir string
}

// SetUp prepares the volumes that some container mounts. It keeps the data of those that exist.
func (s Set) SetUp() error {
	for _, volume := range s.Pod.Spec.Volumes {
		if !s.mounted(volume.Name) {
			continue
		}
		var err error
		if volume.HostPath != nil {
			err = setUpHostPath(volume.HostPath)
		} else {
			err = setUpEmptyDir(s.path(volume))
		}
		if err != nil {
			return fmt.Errorf("MountVolume.SetUp failed for volume %q : %w", volume.Name, err)
		}
	}
	return nil
}

func (s Set) mounted(name string) bool {
	return slices.ContainsFunc(slices.Concat(s.Pod.Spec.InitContainers, s.Pod.Spec.Containers), func(c v1.Container) bool {
		return slices.ContainsFunc(c.VolumeMounts, func(m v1.VolumeMount) bool { return m.Name == name })
	})
}

func (s Set) path(volume v1.Volume) string {
	if volume.HostPath != nil {
		return volume.HostPath.Path
	}
	return filepath.Join(s.Dir, volume.Name)
}

// Binds returns a container's mounts.
func (s Set) Binds(c *v1.Container) ([]ocispec.Bind, error) {
	var binds []ocispec.Bind
	for _, mount := range c.VolumeMounts {
		i := slices.IndexFunc(s.Pod.Spec.Volumes, func(v v1.Volume) bool { return v.Name == mount.Name })
		if i < 0 {
			return nil, fmt.Errorf("cannot find volume %q", mount.Name)
		}
		source, err := filepath.EvalSymlinks(s.path(s.Pod.Spec.Volumes[i]))
		if err != nil {
			return nil, fmt.Errorf("volume %q: %w", mount.Name, err)
		}
		binds = append(binds, ocispec.Bind{Source: source, Destination: mount.MountPath, ReadOnly: mount.ReadOnly})
	}
	return binds, nil
}

// setUpEmptyDir gives the folder its mode before its name, so that one which
// exists is complete and keeps whatever mode the pod has given it since.
func setUpEmptyDir(dir string) error {
	if _, err := os.Lstat(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	draft := dir + ".draft"
	return errors.Join(os.MkdirAll(draft, 0o700), os.Chmod(draft, 0o777), os.Rename(draft, dir))
}

// Package volumes sets up a pod's volumes and says where they are on the
// node. Read [Set] first, then binds.go.
//
// [Set.SetUp] gives up on a dead mount. Other calls block if a volume of their own pod
// is on one, and share no lock with other pods. Only [Set.Refresh] may overlap other calls for its pod.
package volumes

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	v1 "k8s.io/api/core/v1"

	"podherd/lifecycle/podspec"
	"podherd/runtime/internal/podconfig"
)

// Set is the volumes of one pod.
type Set struct {
	podconfig.Sources
	// Dir is on disk, and lasts as long as the pod.
	Dir string
	// MountDir lasts as long as the sandbox. Every mount is below it, so that
	// deleting the agent's state can never reach into a volume.
	MountDir string
	// Claim says where the data of one of the pod's claims is.
	Claim func(name string) (Claimed, error)
}

// SetUp prepares the volumes that some container uses, for a pod in which
// nothing runs. It keeps the data of those on disk.
func (s Set) SetUp(ctx context.Context) error {
	if err := s.TearDown(); err != nil { // what an earlier try left
		return err
	}
	for _, volume := range s.used() {
		if err := s.setUp(ctx, volume); err != nil {
			return errors.Join(setUpError(volume, err), s.TearDown())
		}
	}
	return nil
}

func setUpError(volume v1.Volume, err error) error {
	return fmt.Errorf("MountVolume.SetUp failed for volume %q : %w", volume.Name, err)
}

func (s Set) setUp(ctx context.Context, volume v1.Volume) error {
	dir := s.Path(volume)
	switch {
	case volume.HostPath != nil:
		if err := reach(ctx, volume.HostPath.Path, os.Stat); err != nil {
			return err
		}
		return setUpHostPath(volume.HostPath)
	case volume.Image != nil:
		return nil // mounted for the first container that has pulled it
	case volume.PersistentVolumeClaim != nil && s.isDevice(volume.Name):
		return s.setUpBlock(ctx, volume.PersistentVolumeClaim.ClaimName, dir)
	case volume.PersistentVolumeClaim != nil:
		return s.setUpClaim(ctx, volume.PersistentVolumeClaim, dir)
	case volume.NFS != nil:
		return mountNFS(ctx, volume.NFS, nil, dir)
	case podconfig.Projection(volume) != nil:
		return s.setUpFiles(volume, dir)
	case onDisk(volume):
		return s.setUpEmptyDir(volume.EmptyDir, dir)
	default:
		return s.mountEmptyDir(volume.EmptyDir, dir)
	}
}

// TearDown removes every mount, and with them the data that is in memory.
func (s Set) TearDown() error { return RemoveTree(s.MountDir) }

// Path is where a volume is on the node.
func (s Set) Path(volume v1.Volume) string {
	switch {
	case volume.HostPath != nil:
		return volume.HostPath.Path
	case onDisk(volume):
		return filepath.Join(s.Dir, volume.Name)
	}
	return filepath.Join(s.MountDir, "volumes", volume.Name)
}

func onDisk(volume v1.Volume) bool {
	return volume.ConfigMap != nil || volume.Ephemeral != nil || volume.EmptyDir != nil && volume.EmptyDir.Medium == v1.StorageMediumDefault
}

func (s Set) used() []v1.Volume {
	names := map[string]bool{}
	for _, c := range podspec.Containers(&s.Pod.Spec) {
		for _, mount := range c.VolumeMounts {
			names[mount.Name] = true
		}
	}
	return slices.DeleteFunc(slices.Clone(s.Pod.Spec.Volumes), func(v v1.Volume) bool { return !names[v.Name] && !s.isDevice(v.Name) })
}

// Named returns a volume of the pod.
func (s Set) Named(name string) (v1.Volume, error) {
	i := slices.IndexFunc(s.Pod.Spec.Volumes, func(v v1.Volume) bool { return v.Name == name })
	if i < 0 {
		return v1.Volume{}, fmt.Errorf("cannot find volume %q", name)
	}
	return s.Pod.Spec.Volumes[i], nil
}

// makeMountPoint makes an empty folder or file, below folders that only root can enter.
func makeMountPoint(path string, folder bool) error {
	if folder {
		return os.MkdirAll(path, 0o700)
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	return os.WriteFile(path, nil, 0o600)
}

// Package volumes sets up a pod's volumes and says where they are on the
// node. Read [Set] first, then binds.go and copies.go.
//
// No call blocks for good: each gives up on a filesystem that is silent for
// 10 s (package deadline), and none takes a lock that a container can take. Only
// [Set.Refresh], [Set.ApplyFSGroup] and [Set.ForDebugPod] may overlap other calls for their pod.
package volumes

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"podherd/internal/deadline"
	"podherd/internal/projection"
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
	// KubeletDir is the kubelet's folder for the pod. With UseKubeletDir, the volumes are mounted there as well.
	KubeletDir    string
	UseKubeletDir bool
	// Claim says where the data of one of the pod's claims is.
	Claim func(name string) (Claimed, error)
	// Publish, if set, has a CSI driver mount a volume. claimed is empty for an inline one.
	Publish func(ctx context.Context, volume v1.Volume, claimed Claimed) (Published, error)
	// Target, if set, is the pod whose volumes a debug pod sees.
	Target *v1.Pod
	// Warn, if set, records a Warning event.
	Warn func(reason, message string)
}

// SetUp prepares the volumes that some container uses, for a pod in which
// nothing runs. It keeps the data of those on disk.
func (s Set) SetUp(ctx context.Context) error {
	if err := s.TearDown(); err != nil { // what an earlier try left
		return err
	}
	if slices.ContainsFunc(s.used(), func(v v1.Volume) bool { return projection.Of(v) != nil }) {
		if err := makeMountPoint(s.copiesMarker(), true); err != nil {
			return err
		}
	}
	for _, volume := range s.used() {
		if err := s.setUp(ctx, volume); err != nil {
			return errors.Join(setUpError(volume, err), s.TearDown())
		}
		s.mountAtKubeletPath(volume)
	}
	return nil
}

// SetUpMissing prepares the volumes that c mounts and SetUp left out. It is for an ephemeral container.
func (s Set) SetUpMissing(ctx context.Context, c *v1.Container) error {
	for _, volume := range s.Pod.Spec.Volumes {
		if !slices.ContainsFunc(c.VolumeMounts, func(m v1.VolumeMount) bool { return m.Name == volume.Name }) ||
			slices.ContainsFunc(s.used(), func(v v1.Volume) bool { return v.Name == volume.Name }) {
			continue
		}
		var err error
		if volume.HostPath == nil && !onDisk(volume) {
			err = RemoveTree(s.Path(volume)) // what an earlier try left
		}
		if err == nil {
			err = s.setUp(ctx, volume)
		}
		if err == nil {
			err = makeMountPoint(s.lateMarker(volume.Name), false)
		}
		if err != nil {
			return setUpError(volume, err)
		}
		s.mountAtKubeletPath(volume)
	}
	return nil
}

// lateMarker exists once SetUpMissing has prepared a volume.
func (s Set) lateMarker(volume string) string { return filepath.Join(s.MountDir, "late", volume) }

func setUpError(volume v1.Volume, err error) error {
	return fmt.Errorf("MountVolume.SetUp failed for volume %q : %w", volume.Name, err)
}

func (s Set) setUp(ctx context.Context, volume v1.Volume) error {
	dir := s.Path(volume)
	switch {
	case volume.Name == "." || volume.Name != filepath.Base(volume.Name) || !filepath.IsLocal(volume.Name):
		return errors.New("its name cannot be that of a folder")
	case volume.HostPath != nil:
		return deadline.At(dir).RunOnNode(ctx, func(deadline.Step) error { return setUpHostPath(volume.HostPath) })
	case volume.Image != nil:
		return nil // mounted for the first container that has pulled it
	case volume.PersistentVolumeClaim != nil:
		return s.setUpClaim(ctx, volume, dir)
	case volume.CSI != nil && s.Publish != nil:
		return s.setUpFromDriver(ctx, volume, Claimed{}, dir)
	case volume.NFS != nil:
		return mountNFS(ctx, volume.NFS, nil, dir)
	case projection.Of(volume) != nil:
		return inOwnFolder(dir, func(step deadline.Step) error { return s.setUpFiles(volume, dir, step) })
	case onDisk(volume):
		return inOwnFolder(dir, func(step deadline.Step) error { return s.setUpEmptyDir(volume.EmptyDir, dir, step) })
	case volume.EmptyDir != nil:
		return inOwnFolder(dir, func(step deadline.Step) error { return s.mountEmptyDir(volume.EmptyDir, dir, step) })
	}
	return fmt.Errorf("podherd does not support volumes of type %s", sourceType(volume.VolumeSource))
}

// inOwnFolder runs the only writer of a folder that podherd made for the pod. It
// cannot be cancelled, or what it makes could come after the pod's removal.
func inOwnFolder(dir string, work func(deadline.Step) error) error {
	c := deadline.At(dir)
	c.Exclusive = true
	return c.Run(context.Background(), work)
}

// sourceType names the field that is set in a volume's source, as a manifest spells it.
func sourceType[T v1.VolumeSource | v1.PersistentVolumeSource](source T) string {
	var fields map[string]json.RawMessage
	if data, err := json.Marshal(source); err != nil || json.Unmarshal(data, &fields) != nil || len(fields) == 0 {
		return "unknown"
	}
	return strings.Join(slices.Sorted(maps.Keys(fields)), ", ")
}

// TearDown removes every mount, and with them the data that is in memory.
func (s Set) TearDown() error { return errors.Join(s.clearKubeletDir(), RemoveTree(s.MountDir)) }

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
	for _, c := range podspec.Ephemerals(&s.Pod.Spec) {
		for _, mount := range c.VolumeMounts {
			names[mount.Name] = names[mount.Name] || exists(s.lateMarker(mount.Name))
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

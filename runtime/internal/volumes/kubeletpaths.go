package volumes

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"

	"podherd/internal/deadline"
)

// kubeletPath is where the kubelet has a volume, below its pod's folder "volumes". It is empty
// for one that has no place there. claimed is only read for a claim.
func kubeletPath(volume v1.Volume, claimed Claimed) string {
	var plugin string
	name := volume.Name
	switch {
	case volume.EmptyDir != nil:
		plugin = "empty-dir"
	case volume.ConfigMap != nil:
		plugin = "configmap"
	case volume.Secret != nil:
		plugin = "secret"
	case volume.DownwardAPI != nil:
		plugin = "downward-api"
	case volume.Projected != nil:
		plugin = "projected"
	case volume.NFS != nil:
		plugin = "nfs"
	case volume.PersistentVolumeClaim != nil && claimed.Volume.NFS != nil:
		plugin, name = "nfs", claimed.Name
	case volume.PersistentVolumeClaim != nil && claimed.Volume.Local != nil:
		plugin, name = "local-volume", claimed.Name
	default:
		return ""
	}
	return filepath.Join("kubernetes.io~"+plugin, name)
}

// mountAtKubeletPath mounts a volume a second time, where backup tools look for it. The pod does not need that, so a failure is only a warning.
func (s Set) mountAtKubeletPath(volume v1.Volume) {
	if !s.UseKubeletDir {
		return
	}
	var claimed Claimed
	var err error
	source := s.Path(volume)
	if volume.PersistentVolumeClaim != nil {
		if claimed, err = s.Claim(volume.PersistentVolumeClaim.ClaimName); claimed.Volume.Local != nil {
			source = claimed.Volume.Local.Path
		}
	}
	if path := kubeletPath(volume, claimed); err == nil && path != "" {
		target := filepath.Join(s.KubeletDir, "volumes", path)
		err = runIn(volume, deadline.At(source), func(step deadline.Step) error { return bindFolder(source, target, step) })
	}
	if err != nil && s.Warn != nil {
		s.Warn("VolumeNotInKubeletDir", fmt.Sprintf("Tools will not find volume %q under %s: %v", volume.Name, s.KubeletDir, err))
	}
}

func bindFolder(source, target string, step deadline.Step) error {
	// Opened first, so that a source which answers late is not mounted after the pod has gone.
	fd, err := unix.Open(source, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return &fs.PathError{Op: "open", Path: source, Err: err}
	}
	defer func() { _ = unix.Close(fd) }()
	if err := step(); err != nil {
		return err
	}
	if err := makeMountPoint(target, true); err != nil {
		return err
	}
	return os.NewSyscallError("mount", unix.Mount(fmt.Sprint("/proc/self/fd/", fd), target, "", unix.MS_BIND, ""))
}

// clearKubeletDir removes mounts and empty folders only: a kubelet that ran the pod before may have left data there.
func (s Set) clearKubeletDir() error {
	if s.KubeletDir == "" || !exists(s.KubeletDir) {
		return nil
	}
	if err := unmountTree(s.KubeletDir, driversFolder); err != nil {
		return err
	}
	for _, pattern := range []string{"volumes/*/*", "volumes/*", "volumes"} {
		folders, _ := fs.Glob(os.DirFS(s.KubeletDir), pattern) // fails only for a bad pattern
		for _, folder := range folders {
			if !Within(folder, "volumes/"+driversFolder) {
				_ = unix.Rmdir(filepath.Join(s.KubeletDir, folder))
			}
		}
	}
	_ = unix.Rmdir(s.KubeletDir)
	return nil
}

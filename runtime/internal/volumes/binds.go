package volumes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/moby/sys/mountinfo"
	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"

	"podherd/internal/deadline"
	"podherd/runtime/internal/ocispec"
	"podherd/runtime/internal/podconfig"
)

// Binds returns the mounts of one run of a container. [Set.Release] undoes what it makes for them.
func (s Set) Binds(c *v1.Container, env *podconfig.Env, run string) ([]ocispec.Bind, error) {
	if err := s.Release(run); err != nil { // what an earlier try left
		return nil, err
	}
	binds := make([]ocispec.Bind, len(c.VolumeMounts))
	for i, mount := range c.VolumeMounts {
		volume, err := s.Named(mount.Name)
		if err == nil {
			binds[i], err = s.bind(volume, mount, env, filepath.Join(s.runDir(run), strconv.Itoa(i)))
		}
		if err != nil {
			return nil, fmt.Errorf("volumeMount %q: %w", mount.Name, err)
		}
	}
	for i, mount := range c.VolumeMounts {
		if volume, _ := s.Named(mount.Name); podconfig.Projection(volume) == nil {
			continue
		}
		for _, inner := range binds {
			if name, nested := strings.CutPrefix(inner.Destination, binds[i].Destination+"/"); nested {
				err := deadline.At(inner.Source).Run(context.Background(), func(deadline.Step) error { return makeInnerMountPoint(binds[i].Source, name, inner.Source) })
				if err != nil {
					return nil, fmt.Errorf("make the mount point %s inside volume %q: %w", inner.Destination, mount.Name, err)
				}
			}
		}
	}
	for _, use := range c.VolumeDevices {
		bind, err := s.bindBlock(use)
		if err != nil {
			return nil, fmt.Errorf("volumeDevice %q: %w", use.Name, err)
		}
		binds = append(binds, bind)
	}
	return binds, nil
}

func (s Set) runDir(run string) string { return filepath.Join(s.MountDir, "runs", run) }

// Release removes the mounts that were made for one run.
func (s Set) Release(run string) error { return RemoveTree(s.runDir(run)) }

// bind makes a mount at target if the volume's own path will not do.
func (s Set) bind(volume v1.Volume, mount v1.VolumeMount, env *podconfig.Env, target string) (bind ocispec.Bind, err error) {
	bind = ocispec.Bind{
		Destination: path.Join("/", mount.MountPath), ReadOnly: mount.ReadOnly || alwaysReadOnly(volume),
		Propagation: *cmp.Or(mount.MountPropagation, new(v1.MountPropagationNone)), Options: mount.BindMountOptions,
	}
	if bind.Source, bind.Device, err = s.locate(volume, false); err != nil {
		return bind, err
	}
	source := bind.Source
	if err := checkPropagation(bind.Source, bind.Propagation); err != nil {
		return bind, err
	}
	switch recursive := *cmp.Or(mount.RecursiveReadOnly, new(v1.RecursiveReadOnlyDisabled)); {
	case mount.SubPath != "" || mount.SubPathExpr != "": // carries no other mounts along
		sub, err := subPath(mount, env)
		if err == nil {
			c := deadline.At(filepath.Join(source, sub))
			c.Name = "that path in " + source // an expanded path may hold a secret
			err = runIn(volume, c, func(step deadline.Step) error { return bindSubPath(source, sub, target, step) })
		}
		if err != nil {
			return bind, fmt.Errorf("failed to prepare subPath %q: %w", mount.SubPath+mount.SubPathExpr, err)
		}
		bind.Source = target
	case recursive != v1.RecursiveReadOnlyDisabled:
		err := deadline.At(source).Run(context.Background(), func(step deadline.Step) error { return bindReadOnlyTree(source, target, step) })
		if err == nil {
			bind.Source = target
		} else if !errors.Is(err, unix.ENOSYS) || recursive == v1.RecursiveReadOnlyEnabled {
			return bind, fmt.Errorf("recursiveReadOnly, which needs Linux 5.12: %w", err)
		}
	}
	return bind, nil
}

// locate returns where a volume's data is now, and the device that it grants. It
// checks a hostPath or a device again: either may have changed since the pod began.
func (s Set) locate(volume v1.Volume, asDevice bool) (string, *specs.LinuxDeviceCgroup, error) {
	path := s.Path(volume)
	if volume.PersistentVolumeClaim != nil { // pods that share a claim must meet at one path
		var target string
		if err := deadline.At(path).Run(context.Background(), func(deadline.Step) error {
			target, _ = os.Readlink(s.Path(volume)) // an NFS mount is no link
			return nil
		}); err != nil {
			return "", nil, err
		}
		path = cmp.Or(target, path)
	}
	hostPath := volume.HostPath
	if asDevice {
		hostPath = blockDevice(path)
	}
	var source string
	var granted *specs.LinuxDeviceCgroup
	if err := runIn(volume, deadline.At(path), func(deadline.Step) (err error) {
		// The kernel's cache could answer for a dead mount now, and leave the OCI runtime to hang on it.
		_ = unix.Statx(unix.AT_FDCWD, path, unix.AT_STATX_FORCE_SYNC, unix.STATX_MODE, new(unix.Statx_t))
		if hostPath != nil {
			if err := setUpHostPath(hostPath); err != nil {
				return err
			}
		}
		if source, err = filepath.EvalSymlinks(path); err == nil {
			granted, err = device(hostPath)
		}
		return err
	}); err != nil {
		return "", nil, err
	}
	return source, granted, nil
}

// runIn runs a call into a volume, as a container is being created.
func runIn(volume v1.Volume, c *deadline.Work, work func(deadline.Step) error) error {
	if volume.HostPath != nil || volume.PersistentVolumeClaim != nil {
		return c.RunOnNode(context.Background(), work)
	}
	return c.Run(context.Background(), work)
}

func alwaysReadOnly(volume v1.Volume) bool {
	return podconfig.Projection(volume) != nil || volume.Image != nil || volume.NFS != nil && volume.NFS.ReadOnly ||
		volume.PersistentVolumeClaim != nil && volume.PersistentVolumeClaim.ReadOnly
}

// bindReadOnlyTree does not leave this to the OCI runtime: an old one passes over the option.
func bindReadOnlyTree(source, target string, step deadline.Step) error {
	info, err := os.Stat(source)
	if err != nil {
		return err
	}
	tree, err := unix.OpenTree(unix.AT_FDCWD, source, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_RECURSIVE)
	if err != nil {
		return os.NewSyscallError("open_tree", err)
	}
	defer func() { _ = unix.Close(tree) }()
	attributes := unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY, Propagation: unix.MS_PRIVATE}
	if err := unix.MountSetattr(tree, "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE, &attributes); err != nil {
		return os.NewSyscallError("mount_setattr", err)
	}
	if err := step(); err != nil { // too late: the run may have been released
		return err
	}
	if err := makeMountPoint(target, info.IsDir()); err != nil {
		return err
	}
	return os.NewSyscallError("move_mount", unix.MoveMount(tree, "", unix.AT_FDCWD, target, unix.MOVE_MOUNT_F_EMPTY_PATH))
}

// checkPropagation refuses a source through which mounts would not travel.
func checkPropagation(source string, mode v1.MountPropagationMode) error {
	if mode == v1.MountPropagationNone {
		return nil
	}
	mounts, err := mountinfo.GetMounts(nil)
	if err != nil {
		return err
	}
	mount := deadline.MountOf(mounts, source)
	if strings.Contains(mount.Optional, "shared:") || mode == v1.MountPropagationHostToContainer && strings.Contains(mount.Optional, "master:") {
		return nil
	}
	return fmt.Errorf("mountPropagation %s needs a shared mount; run: mount --make-rshared %s", mode, mount.Mountpoint)
}

// Within reports whether path is dir or lies below it. Both are clean and absolute.
func Within(path, dir string) bool {
	return strings.HasPrefix(path+"/", strings.TrimSuffix(dir, "/")+"/")
}

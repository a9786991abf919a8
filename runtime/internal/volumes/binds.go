package volumes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/sys/mountinfo"
	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"

	"podherd/internal/deadline"
	"podherd/internal/projection"
	"podherd/runtime/internal/ocispec"
	"podherd/runtime/internal/podconfig"
)

// mounted is one of a container's volumeMounts, as far as it is prepared.
type mounted struct {
	v1.VolumeMount
	container string
	volume    v1.Volume
	sub       string // expanded and clean
	bind      ocispec.Bind
	writable  string // the same place as the bind's source, which may be a read-only mount
}

// Binds returns the mounts of one run of a container. The run also gets others, such as
// /etc/hosts, which may lie inside them. [Set.Release] undoes what it makes.
func (s Set) Binds(c *v1.Container, env *podconfig.Env, run string, others []ocispec.Bind) ([]ocispec.Bind, error) {
	if err := s.Release(run); err != nil { // what an earlier try left
		return nil, err
	}
	mounts := make([]mounted, len(c.VolumeMounts))
	for i, mount := range c.VolumeMounts {
		mounts[i] = mounted{VolumeMount: mount, container: c.Name}
		if err := s.bind(&mounts[i], env, filepath.Join(s.runDir(run), strconv.Itoa(i))); err != nil {
			return nil, fmt.Errorf("volumeMount %q: %w", mount.Name, err)
		}
	}
	var devices []ocispec.Bind
	for _, use := range c.VolumeDevices {
		bind, err := s.bindBlock(use)
		if err != nil {
			return nil, fmt.Errorf("volumeDevice %q: %w", use.Name, err)
		}
		devices = append(devices, bind)
	}
	binds, err := s.nest(mounts, slices.Concat(others, devices), run)
	return append(binds, devices...), err
}

func (s Set) runDir(run string) string { return filepath.Join(s.MountDir, "runs", run) }

// Release removes the mounts that were made for one run.
func (s Set) Release(run string) error { return RemoveTree(s.runDir(run)) }

// bind makes a mount at target if the volume's own path will not do. [Set.nest] makes the copies.
func (s Set) bind(m *mounted, env *podconfig.Env, target string) (err error) {
	if m.volume, err = s.Named(m.Name); err != nil {
		return err
	}
	m.bind = ocispec.Bind{
		Destination: path.Join("/", m.MountPath), ReadOnly: m.ReadOnly || alwaysReadOnly(m.volume),
		Propagation: *cmp.Or(m.MountPropagation, new(v1.MountPropagationNone)), Options: m.BindMountOptions,
	}
	if m.bind.Source, m.bind.Device, err = s.locate(m.volume, false); err != nil {
		return err
	}
	source := m.bind.Source
	m.sub, m.writable = ".", source
	if err := checkPropagation(source, m.bind.Propagation); err != nil {
		return err
	}
	switch recursive := *cmp.Or(m.RecursiveReadOnly, new(v1.RecursiveReadOnlyDisabled)); {
	case m.SubPath != "" || m.SubPathExpr != "": // carries no other mounts along
		sub, err := subPath(m.VolumeMount, env)
		if m.sub = path.Clean(sub); err == nil && !s.holdsFiles(m.Name) {
			c := deadline.At(filepath.Join(source, sub))
			c.Name = "that path in " + source // an expanded path may hold a secret
			err = runIn(m.volume, c, func(step deadline.Step) error { return bindSubPath(source, sub, target, step) })
			m.bind.Source, m.writable = target, target
		}
		if err != nil {
			return fmt.Errorf("failed to prepare subPath %q: %w", m.SubPath+m.SubPathExpr, err)
		}
	case recursive != v1.RecursiveReadOnlyDisabled:
		err := deadline.At(source).Run(context.Background(), func(step deadline.Step) error { return bindReadOnlyTree(source, target, step) })
		if err == nil {
			m.bind.Source = target
		} else if !errors.Is(err, unix.ENOSYS) || recursive == v1.RecursiveReadOnlyEnabled {
			return fmt.Errorf("recursiveReadOnly, which needs Linux 5.12: %w", err)
		}
	}
	return nil
}

// locate returns where a volume's data is now, and the device that it grants. It
// checks a hostPath or a device again: either may have changed since the pod began.
func (s Set) locate(volume v1.Volume, asDevice bool) (string, *specs.LinuxDeviceCgroup, error) {
	path := s.Path(volume)
	if volume.PersistentVolumeClaim != nil || volume.CSI != nil { // pods that share a claim must meet at one path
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
	if volume.HostPath != nil || volume.PersistentVolumeClaim != nil || volume.CSI != nil {
		return c.RunOnNode(context.Background(), work)
	}
	return c.Run(context.Background(), work)
}

func alwaysReadOnly(volume v1.Volume) bool {
	return projection.Of(volume) != nil || volume.Image != nil || volume.NFS != nil && volume.NFS.ReadOnly ||
		volume.PersistentVolumeClaim != nil && volume.PersistentVolumeClaim.ReadOnly || volume.CSI != nil && ocispec.IsTrue(volume.CSI.ReadOnly)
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

// Within reports whether path is dir or lies below it. Both are clean, and start from the same folder.
func Within(path, dir string) bool {
	return strings.HasPrefix(path+"/", strings.TrimSuffix(dir, "/")+"/")
}

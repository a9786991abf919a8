package volumes

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"podherd/internal/deadline"
	"podherd/runtime/internal/ocispec"
)

// maxStandInMounts keeps a huge folder from filling the node's mount table.
const maxStandInMounts = 2000

// A standIn takes the place of a folder in which mount points cannot be made. It is a tmpfs
// with the folders that lead to them, into which the other entries are mounted one by one.
type standIn struct {
	step   deadline.Step
	flags  uintptr // of each mount: the OCI runtime sets the options of the topmost alone
	mounts int
}

var optionFlags = map[string]uintptr{"nosuid": unix.MS_NOSUID, "nodev": unix.MS_NODEV, "noexec": unix.MS_NOEXEC}

func mountStandIn(bind ocispec.Bind, points []mountPoint, dir string, step deadline.Step) error {
	if err := step(); err != nil { // too late: the run may have been released
		return err
	}
	if err := mountTmpfs(dir, 0); err != nil {
		return err
	}
	// Or each of its mounts would be repeated in every namespace that follows the node's.
	if err := unix.Mount("", dir, "", unix.MS_PRIVATE, ""); err != nil {
		return os.NewSyscallError("mount", err)
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer func() { _ = root.Close() }()
	for _, point := range points {
		if err := point.make(root); err != nil {
			return err
		}
	}
	s := &standIn{step: step}
	for _, option := range bind.Options {
		s.flags |= optionFlags[option]
	}
	return s.fill(unix.AT_FDCWD, bind.Source+"/.", dir, points)
}

// fill works through descriptors, since a container may be swapping files for links meanwhile.
func (s *standIn) fill(parent int, name, target string, points []mountPoint) error {
	fd, stat, err := openEntry(parent, name)
	if err != nil {
		return unlessChanged(err)
	}
	defer func() { _ = unix.Close(fd) }()
	switch kind := stat.Mode & unix.S_IFMT; {
	case len(points) == 0 && kind == unix.S_IFLNK:
		text := make([]byte, unix.PathMax)
		n, err := unix.Readlinkat(fd, "", text)
		if err != nil {
			return err
		}
		return os.Symlink(string(text[:n]), target)
	case len(points) == 0:
		return s.bind(fd, kind == unix.S_IFDIR, target)
	case kind != unix.S_IFDIR: // the folder that leads to a mount point hides it
		return nil
	}
	if err := errors.Join(os.Chown(target, int(stat.Uid), int(stat.Gid)), unix.Chmod(target, stat.Mode&^unix.S_IFMT)); err != nil {
		return err
	}
	return eachEntry(fd, ".", s.step, func(folder int, name string) error {
		var below []mountPoint
		for _, point := range points {
			if point.name == name {
				return nil
			} else if rest, found := strings.CutPrefix(point.name, name+"/"); found {
				below = append(below, mountPoint{rest, point.folder})
			}
		}
		return s.fill(folder, name, filepath.Join(target, name), below)
	})
}

func (s *standIn) bind(fd int, folder bool, target string) error {
	if s.mounts++; s.mounts > maxStandInMounts {
		return fmt.Errorf("it is read-only, lacks a mount point, and has over %d entries beside that; make the mount point in the volume", maxStandInMounts)
	}
	var filesystem unix.Statfs_t
	if err := errors.Join(unix.Fstatfs(fd, &filesystem), s.step()); err != nil {
		return err
	}
	if err := makeMountPoint(target, folder); err != nil {
		return err
	}
	if err := unix.Mount(fdPath(fd), target, "", unix.MS_BIND|unix.MS_REC, ""); err != nil {
		return os.NewSyscallError("mount", err)
	}
	kept := uintptr(filesystem.Flags) & (unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC) // statfs gives these the same bits
	return os.NewSyscallError("mount", unix.Mount("", target, "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_RDONLY|kept|s.flags, ""))
}

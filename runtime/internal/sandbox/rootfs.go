package sandbox

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// A running container has its own copy of its root filesystem's mount, so the node's need not be in the OCI runtime's sight.
// Yet one must outlast the container: the last unmount of an overlay syncs its disk, which would delay the exit.

// rootfsFolder is beside the sandbox's own in the store, and has a mount for each container.
func (s Sandbox) rootfsFolder() string { return filepath.Base(s.Dir) + ".rootfs" }

// StoreRootfs moves the mount of a launched container's root filesystem to the store, until [Sandbox.ReleaseRootfs].
// The sandbox must be stored.
func (s Sandbox) StoreRootfs(id, mount string) error {
	if !isMountPoint(mount) { // an earlier call has moved it
		return nil
	}
	copies, dir, name := mountCopies{}, filepath.Join(s.rootfsFolder(), id), filepath.Base(mount)
	defer copies.close()
	if err := copies.take(filepath.Dir(mount), []string{name}); err != nil {
		return err
	}
	if err := s.Store.change(s, func() error {
		return s.Store.namespace.enter(func() error {
			if err := os.MkdirAll(dir, 0o700); err != nil {
				return err
			}
			return os.NewSyscallError("move_mount", unix.MoveMount(int(copies[name].Fd()), "", unix.AT_FDCWD, dir, unix.MOVE_MOUNT_F_EMPTY_PATH))
		})
	}); err != nil {
		return err
	}
	return os.NewSyscallError("umount", unix.Unmount(mount, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW))
}

// ReleaseRootfs undoes StoreRootfs, if that was called. It blocks while the disk is synced.
func (s Sandbox) ReleaseRootfs(id string) error {
	if !s.IsStored() {
		return nil
	}
	return s.releaseRootfs(id)
}

func (s Sandbox) releaseRootfs(id string) error {
	var last *os.File
	err := s.Store.change(s, func() error {
		path := s.Store.path(s.rootfsFolder(), id)
		last, _ = os.OpenFile(path, unix.O_PATH, 0) // so that the sync comes at its Close, and holds no lock
		return ignoreMissing(os.Remove(path))
	})
	_ = last.Close()
	return err
}

// releaseAllRootfs is for containers that went without a call of ReleaseRootfs.
func (s Sandbox) releaseAllRootfs() error {
	var left []fs.DirEntry
	err := s.Store.change(s, func() (err error) {
		left, err = os.ReadDir(s.Store.path(s.rootfsFolder()))
		return ignoreMissing(err)
	})
	for _, entry := range left {
		err = errors.Join(err, s.releaseRootfs(entry.Name()))
	}
	return err
}

func ignoreMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

package volumes

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// RemoveTree deletes dir. Whatever is mounted below it is unmounted first, and keeps its data.
func RemoveTree(dir string) error {
	if _, err := os.Lstat(dir); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err := UnmountTree(dir); err != nil {
		return err
	}
	if err := removeEntry(unix.AT_FDCWD, dir); err != nil {
		return fmt.Errorf("remove %s: %w", dir, err)
	}
	return nil
}

// removeEntry is [os.RemoveAll], but fails at a mount instead of emptying it.
// One can turn up late: the mount.nfs of an agent that crashed goes on by itself.
func removeEntry(parent int, name string) error {
	err := unix.Unlinkat(parent, name, 0)
	if errors.Is(err, unix.EISDIR) {
		err = unix.Unlinkat(parent, name, unix.AT_REMOVEDIR) // EBUSY at a mount, empty or not
	}
	for tries := 0; (errors.Is(err, unix.ENOTEMPTY) || errors.Is(err, unix.EEXIST)) && tries < 3; tries++ {
		if err = removeEntries(parent, name); err == nil {
			err = unix.Unlinkat(parent, name, unix.AT_REMOVEDIR)
		}
	}
	if errors.Is(err, unix.ENOENT) {
		return nil
	}
	return err
}

// removeEntries deletes all that it can, and returns the first failure.
func removeEntries(parent int, name string) error {
	fd, err := unix.Openat(parent, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	folder := os.NewFile(uintptr(fd), name)
	defer func() { _ = folder.Close() }()
	names, err := folder.Readdirnames(0)
	for _, name := range names {
		err = cmp.Or(err, removeEntry(fd, name))
	}
	return err
}

// UnmountTree leaves nothing mounted at or below dir.
func UnmountTree(dir string) error {
	parent, err := filepath.EvalSymlinks(filepath.Dir(dir))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	below := mountinfo.PrefixFilter(filepath.Join(parent, filepath.Base(dir)))
	// A mount can hide others, so the table is read until it shows none.
	for rounds := 0; ; rounds++ {
		mounts, err := mountinfo.GetMounts(below)
		if err != nil || len(mounts) == 0 {
			return err
		}
		slices.SortFunc(mounts, func(a, b *mountinfo.Info) int { return cmp.Compare(len(a.Mountpoint), len(b.Mountpoint)) })
		for _, m := range mounts {
			// Otherwise the unmount would spread to what the node has mounted below a bind's source.
			// It is left out where it can be, since unlike the unmount it waits for a dead file server.
			if slices.ContainsFunc(mounts, func(other *mountinfo.Info) bool { return other.Parent == m.ID }) {
				_ = unix.Mount("", m.Mountpoint, "", unix.MS_REC|unix.MS_SLAVE, "")
			}
			if err := unix.Unmount(m.Mountpoint, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW); rounds == 10 {
				return fmt.Errorf("unmount %s: %w", m.Mountpoint, cmp.Or(err, error(unix.EBUSY)))
			}
		}
	}
}

// Mounted reports whether something is mounted at dir, without touching it.
func Mounted(dir string) (bool, error) {
	parent, err := filepath.EvalSymlinks(filepath.Dir(dir))
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	mounts, err := mountinfo.GetMounts(mountinfo.SingleEntryFilter(filepath.Join(parent, filepath.Base(dir))))
	return len(mounts) > 0, err
}

package volumes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"podherd/internal/deadline"
	"podherd/internal/sorting"
)

// RemoveTree deletes dir. Whatever is mounted below it is unmounted first, and keeps its data.
func RemoveTree(dir string) error {
	if _, err := os.Lstat(dir); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err := unmountTree(dir, ""); err != nil {
		return err
	}
	if err := inOwnFolder(dir, func(step deadline.Step) error { return removeEntry(unix.AT_FDCWD, dir, step) }); err != nil {
		return fmt.Errorf("remove %s: %w", dir, err)
	}
	return nil
}

// removeEntry is [os.RemoveAll], but fails at a mount instead of emptying it.
// One can turn up late: the mount.nfs of an agent that crashed goes on by itself.
func removeEntry(parent int, name string, step deadline.Step) error {
	err := unix.Unlinkat(parent, name, 0)
	if late := step(); late != nil { // a new sandbox may be using the names by now
		return late
	}
	if errors.Is(err, unix.EISDIR) {
		err = unix.Unlinkat(parent, name, unix.AT_REMOVEDIR) // EBUSY at a mount, empty or not
	}
	for tries := 0; (errors.Is(err, unix.ENOTEMPTY) || errors.Is(err, unix.EEXIST)) && tries < 3; tries++ {
		var first error // it deletes all that it can
		err = eachEntry(parent, name, step, func(folder int, name string) error {
			first = cmp.Or(first, removeEntry(folder, name, step))
			return step()
		})
		if err = cmp.Or(err, first); err == nil {
			err = unix.Unlinkat(parent, name, unix.AT_REMOVEDIR)
		}
	}
	if errors.Is(err, unix.ENOENT) {
		return nil
	}
	return err
}

// eachEntry lists a folder, and then visits its entries until one fails. It follows no link.
func eachEntry(parent int, name string, step deadline.Step, visit func(folder int, name string) error) error {
	fd, err := unix.Openat(parent, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	folder := os.NewFile(uintptr(fd), name)
	defer func() { _ = folder.Close() }()
	var names []string
	for err == nil {
		var batch []string
		if batch, err = folder.Readdirnames(1024); err == nil { // a huge folder must not look like a dead one
			names, err = append(names, batch...), step()
		}
	}
	if !errors.Is(err, io.EOF) {
		return err
	}
	for _, name := range names {
		if err := visit(fd, name); err != nil {
			return err
		}
	}
	return nil
}

// unmountTree leaves nothing mounted at or below dir, except in a folder whose name is spared.
func unmountTree(dir, spared string) error {
	var failure error
	// A mount can hide others, so the table is read until it shows none. That also
	// gets past an unmount that has detached a mount, and waits to flush it to a dead server.
	for rounds := 0; ; rounds++ {
		mounts, err := mountsAt(dir, mountinfo.PrefixFilter)
		mounts = slices.DeleteFunc(mounts, func(m *mountinfo.Info) bool { return spared != "" && strings.Contains(m.Mountpoint, "/"+spared+"/") })
		if err != nil || len(mounts) == 0 {
			return err
		}
		sorting.Sort(mounts, func(a, b *mountinfo.Info) int { return cmp.Compare(len(a.Mountpoint), len(b.Mountpoint)) })
		if rounds > 10 {
			return fmt.Errorf("unmount %s: %w", mounts[0].Mountpoint, cmp.Or(failure, error(unix.EBUSY)))
		}
		failure = nil
		for _, m := range mounts {
			hasChildren := slices.ContainsFunc(mounts, func(other *mountinfo.Info) bool { return other.Parent == m.ID })
			failure = cmp.Or(failure, unmount(m.Mountpoint, hasChildren))
		}
	}
}

func unmount(path string, hasChildren bool) error {
	// Its place is no path, so that it does not wait for a call that hangs on this very mount.
	c := deadline.At("unmount " + path)
	c.Name = path
	return c.Run(context.Background(), func(step deadline.Step) error {
		// Otherwise the unmount would spread to what the node has mounted below a bind's source.
		// It is left out where it can be, since unlike the unmount it waits for a dead file server.
		if hasChildren {
			_ = unix.Mount("", path, "", unix.MS_REC|unix.MS_SLAVE, "")
			if late := step(); late != nil {
				return late
			}
		}
		return unix.Unmount(path, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW)
	})
}

// Mounted reports whether something is mounted at dir, without touching it.
func Mounted(dir string) (bool, error) {
	mounts, err := mountsAt(dir, mountinfo.SingleEntryFilter)
	return len(mounts) > 0, err
}

// mountsAt reads the mount table through a filter for dir, as the table spells it.
func mountsAt(dir string, filter func(string) mountinfo.FilterFunc) ([]*mountinfo.Info, error) {
	parent, err := filepath.EvalSymlinks(filepath.Dir(dir))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return mountinfo.GetMounts(filter(filepath.Join(parent, filepath.Base(dir))))
}

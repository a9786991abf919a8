package volumes

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"sync/atomic"

	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"

	"podherd/internal/deadline"
	"podherd/internal/projection"
)

const (
	// maxDepth bounds the folders that a walk holds open.
	maxDepth = 512
	// progressInodes is how many a walk counts between two reports.
	progressInodes = 500
)

// Size is what a folder takes of its filesystem.
type Size struct{ Bytes, Inodes int64 }

// Scratch returns the emptyDirs that are on disk.
func (s Set) Scratch() (scratch []v1.Volume) {
	for _, volume := range s.Pod.Spec.Volumes {
		if volume.EmptyDir != nil && onDisk(volume) {
			scratch = append(scratch, volume)
		}
	}
	return scratch
}

// Filesystems returns the paths of the volumes that are measured as whole filesystems, by name.
func (s Set) Filesystems() map[string]string {
	paths := map[string]string{}
	for _, volume := range s.used() {
		inMemory := (volume.EmptyDir != nil || projection.Of(volume) != nil) && !onDisk(volume)
		if (volume.PersistentVolumeClaim != nil || inMemory) && !s.isDevice(volume.Name) {
			paths[volume.Name] = s.Path(volume)
		}
	}
	return paths
}

// Measure adds up a folder, which need not exist. It follows no link and enters
// no mount. With an error it returns what it had counted until then.
// progress, unless nil, is told of the count so far, from another goroutine that may outlast an error.
func Measure(ctx context.Context, dir string, progress func(Size)) (Size, error) {
	w := &walk{progress: progress}
	err := deadline.At(dir).Run(ctx, func(step deadline.Step) error { return w.visit(unix.AT_FDCWD, dir, 0, step) })
	if err != nil {
		err = fmt.Errorf("measure %s: %w", dir, err)
	}
	return Size{w.bytes.Load(), w.inodes.Load()}, err
}

type walk struct {
	bytes, inodes atomic.Int64
	progress      func(Size)
	device        uint64
	linked        map[uint64]bool // the files with several names that were counted
	buffer        [4096]byte
}

func (w *walk) visit(parent int, name string, depth int, step deadline.Step) error {
	var stat unix.Statx_t
	// With these flags the root of a dead mount answers from the kernel's cache.
	const flags = unix.AT_SYMLINK_NOFOLLOW | unix.AT_NO_AUTOMOUNT | unix.AT_STATX_DONT_SYNC
	if err := unix.Statx(parent, name, flags, unix.STATX_TYPE|unix.STATX_NLINK|unix.STATX_INO|unix.STATX_BLOCKS, &stat); err != nil {
		return unlessChanged(err)
	}
	device, isFolder := unix.Mkdev(stat.Dev_major, stat.Dev_minor), stat.Mode&unix.S_IFMT == unix.S_IFDIR
	switch {
	case depth == 0:
		w.device = device
	case isFolder && device != w.device, stat.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0, w.linked[stat.Ino]:
		return step()
	case !isFolder && stat.Nlink > 1:
		if w.linked == nil {
			w.linked = map[uint64]bool{}
		}
		w.linked[stat.Ino] = true
	}
	if size := (Size{w.bytes.Add(int64(stat.Blocks) * 512), w.inodes.Add(1)}); w.progress != nil && size.Inodes%progressInodes == 0 {
		w.progress(size)
	}
	if err := step(); err != nil || !isFolder || depth == maxDepth {
		return err
	}
	return w.visitEntries(parent, name, depth, step)
}

// visitEntries reads a folder in pieces, so that a huge one takes no memory.
func (w *walk) visitEntries(parent int, name string, depth int, step deadline.Step) error {
	fd, err := unix.Openat(parent, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return unlessChanged(err)
	}
	defer func() { _ = unix.Close(fd) }()
	for {
		n, err := unix.ReadDirent(fd, w.buffer[:])
		if err != nil || n == 0 {
			return unlessChanged(err)
		}
		_, _, names := unix.ParseDirent(w.buffer[:n], -1, nil)
		for _, name := range names {
			if err := w.visit(fd, name, depth+1, step); err != nil {
				return err
			}
		}
	}
}

// unlessChanged drops the errors that a pod causes by changing its files during the walk.
func unlessChanged(err error) error {
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP) {
		return nil
	}
	return err
}

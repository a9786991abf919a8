// Package diskspace measures the room on a filesystem, and recognises the
// errors of one that takes no writes. [Of] blocks on a dead mount.
package diskspace

import (
	"math"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// Room is an amount of both things that a disk can run out of.
type Room struct{ Bytes, Inodes int64 }

// Holds reports whether r is at least need.
func (r Room) Holds(need Room) bool { return r.Bytes >= need.Bytes && r.Inodes >= need.Inodes }

// Disk is a filesystem. What it does not limit is [math.MaxInt64].
type Disk struct {
	Size Room
	// Free leaves out what only root may use.
	Free Room
	// FreeForRoot does not.
	FreeForRoot Room
	InMemory    bool
}

// Of measures the filesystem that holds path.
func Of(path string) (Disk, error) {
	var fs unix.Statfs_t
	if err := unix.Statfs(path, &fs); err != nil {
		return Disk{}, err
	}
	unlimited := Room{math.MaxInt64, math.MaxInt64}
	disk := Disk{Size: unlimited, Free: unlimited, FreeForRoot: unlimited, InMemory: fs.Type == unix.TMPFS_MAGIC}
	if block := uint64(fs.Bsize); fs.Blocks > 0 { //nolint:gosec // never negative
		disk.Size.Bytes, disk.Free.Bytes = signed(fs.Blocks*block), signed(fs.Bavail*block)
		var withheld uint64
		if fs.Type == unix.EXT4_SUPER_MAGIC {
			// ext4 counts as free what it keeps even from root: 2% of the device, which is larger than fs.Blocks, up to 4096 blocks.
			withheld = min(fs.Blocks/40, 4096, fs.Bfree)
		}
		disk.FreeForRoot.Bytes = signed(max(fs.Bavail, fs.Bfree-withheld) * block)
	}
	if fs.Files > 0 {
		disk.Size.Inodes, disk.Free.Inodes = signed(fs.Files), signed(fs.Ffree)
		disk.FreeForRoot.Inodes = disk.Free.Inodes
	}
	return disk, nil
}

func signed(n uint64) int64 { return int64(min(n, math.MaxInt64)) } //nolint:gosec // bounded

// NearlyFull reports whether so little is free at path that any write may soon fail.
func NearlyFull(path string) bool {
	disk, err := Of(path)
	return err == nil && !disk.Free.Holds(Room{Bytes: 8 << 20, Inodes: 256})
}

// IsFull reports whether err says that a disk is out of blocks or inodes.
func IsFull(err error) bool { return mentions(err, syscall.ENOSPC) || mentions(err, syscall.EDQUOT) }

// IsReadOnly reports whether err says that a disk is read-only.
func IsReadOnly(err error) bool { return mentions(err, syscall.EROFS) }

// mentions reads the text, since that is all that is left of an error from another program.
func mentions(err error, errno syscall.Errno) bool {
	return err != nil && strings.Contains(err.Error(), errno.Error())
}

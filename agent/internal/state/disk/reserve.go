package disk

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"sync"

	"podherd/internal/diskspace"
)

// The reserve is a share of the disk, within bounds. It is many files, so that
// it holds inodes too and can be given up a little at a time.
const (
	bytesShare, inodesShare = 32, 16
	maxBytes                = 64 << 20
	maxBytesInMemory        = 16 << 20
	maxFiles                = 512
)

// reserveFor returns how many files the reserve of a disk has, and the size of each.
func reserveFor(disk diskspace.Disk) (files int, size int64) {
	bytes := min(disk.Size.Bytes/bytesShare, maxBytes)
	if disk.InMemory {
		bytes = min(bytes, maxBytesInMemory)
	}
	const block = 4096
	count := max(1, min(disk.Size.Inodes/inodesShare, bytes/block, maxFiles))
	return int(count), max(block, bytes/count/block*block)
}

// reserve is files that only take up room, named from 0 upwards.
type reserve struct {
	dir string

	mu          sync.Mutex // held for one file's making or deletion
	held        int
	forRemovals int // how many are kept from starts
}

func openReserve(dir string) *reserve {
	entries, _ := os.ReadDir(dir) // missing at the first start; grow reports other trouble
	r := &reserve{dir: dir}
	for _, entry := range entries {
		if number, err := strconv.Atoi(entry.Name()); err == nil && number < maxFiles {
			r.held = max(r.held, number+1)
		}
	}
	r.forRemovals = r.held / 4 // after a reboot every pod has to start
	return r
}

func (r *reserve) path(number int) string { return filepath.Join(r.dir, strconv.Itoa(number)) }

// shrink deletes one file if it may, and returns its size. Only a removal gets the last
// of them: a pod that keeps writing takes whatever is given up, and must still be removable.
func (r *reserve) shrink(forRemoval bool) (size int64, ok bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.held == 0 || !forRemoval && r.held <= r.forRemovals {
		return 0, false
	}
	if info, err := os.Lstat(r.path(r.held - 1)); err == nil { // the disk may have been resized since it was made
		size = info.Size()
	}
	if err := os.Remove(r.path(r.held - 1)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return 0, false // the write that needed the room reports the same
	}
	r.held--
	return size, true
}

// grow adds one file, unless there are enough or that would leave too little free.
func (r *reserve) grow(disk diskspace.Disk) (grown, complete bool, err error) {
	files, size := reserveFor(disk)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.forRemovals = max(r.forRemovals, min(r.held, files)/2)
	if r.held >= files {
		return false, true, nil
	} else if !disk.Free.Holds(diskspace.Room{Bytes: 2*roomForEdit.Bytes + size, Inodes: 2 * roomForEdit.Inodes}) {
		return false, false, nil
	}
	if err := os.MkdirAll(r.dir, 0o700); err != nil {
		return false, false, err
	}
	file, err := os.OpenFile(r.path(r.held), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return false, false, err
	}
	if err := errors.Join(allocate(file, size), file.Close()); err != nil {
		return false, false, errors.Join(err, os.Remove(file.Name()))
	}
	r.held++
	return true, false, nil
}

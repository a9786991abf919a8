package disk

import (
	"crypto/rand"
	"errors"
	"io"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"

	"podherd/internal/diskspace"
)

// probe fails unless dir takes a write and has the room. It tries a write,
// since a disk that has become read-only after an error need not say so.
func probe(dir string, need diskspace.Room) error {
	disk, err := diskspace.Of(dir)
	switch {
	case err != nil:
		return err
	case disk.FreeForRoot.Inodes < need.Inodes:
		return errNoInodes
	case disk.FreeForRoot.Bytes < need.Bytes:
		return syscall.ENOSPC
	}
	file, err := createUnnamed(dir)
	if err == nil {
		err = errors.Join(allocate(file, 1), file.Close())
	}
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return errno // without the file's name, so that a lasting cause keeps its words
	}
	return err
}

// looksWritable writes nothing.
func looksWritable(dir string, need diskspace.Room) bool {
	disk, err := diskspace.Of(dir)
	return err == nil && disk.FreeForRoot.Holds(need) && unix.Access(dir, unix.W_OK) == nil
}

var errNoInodes = errors.New(syscall.ENOSPC.Error() + " (it is out of inodes)")

func createUnnamed(dir string) (*os.File, error) {
	if file, err := os.OpenFile(dir, os.O_WRONLY|unix.O_TMPFILE, 0o600); !errors.Is(err, errors.ErrUnsupported) {
		return file, err
	}
	file, err := os.OpenFile(filepath.Join(dir, "probe"), os.O_WRONLY|os.O_CREATE, 0o600)
	if err == nil {
		_ = os.Remove(file.Name()) // another probe may have
	}
	return file, err
}

// allocate makes an empty file take up size bytes.
func allocate(file *os.File, size int64) error {
	err := unix.Fallocate(int(file.Fd()), 0, 0, size)
	for errors.Is(err, unix.EINTR) {
		err = unix.Fallocate(int(file.Fd()), 0, 0, size)
	}
	if errors.Is(err, errors.ErrUnsupported) {
		_, err = io.CopyN(file, rand.Reader, size) // zeros may be compressed away
	}
	return err
}

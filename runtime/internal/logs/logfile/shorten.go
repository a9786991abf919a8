package logfile

import (
	"bufio"
	"errors"
	"io"
	"os"
	"slices"
)

// Shorten deletes all but the last records, up to so many bytes, of a log that nothing writes to. It needs no free space.
func Shorten(path string, keep int64) error {
	stamps, err := rotated(path)
	names := []string{path}
	for _, stamp := range slices.Backward(stamps) {
		names = append(names, path+"."+stamp)
	}
	for _, name := range names {
		err = errors.Join(err, ignoreMissing(os.Remove(name+gzSuffix)))
		if keep <= 0 {
			err = errors.Join(err, ignoreMissing(os.Remove(name)))
			continue
		}
		size, cutErr := keepEnd(name, keep)
		keep, err = keep-size, errors.Join(err, ignoreMissing(cutErr))
	}
	return err
}

// keepEnd moves a file's last records to its start, and returns the size that it had.
func keepEnd(path string, keep int64) (size int64, err error) {
	opened, err := Open(path, os.O_RDWR)
	if err != nil {
		return 0, err
	}
	defer func() { _ = opened.Close() }()
	f := &file{File: opened}
	if err := f.updateSize(); err != nil || f.size <= keep {
		return f.size, err
	}
	from := f.nextLine(bufio.NewReaderSize(nil, readBuffer), f.size-keep-1)
	moved, err := io.Copy(io.NewOffsetWriter(opened, 0), io.NewSectionReader(opened, from, f.size-from))
	if err != nil {
		return f.size, err
	}
	return f.size, opened.Truncate(moved)
}

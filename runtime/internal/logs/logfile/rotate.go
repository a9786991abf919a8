package logfile

import (
	"compress/gzip"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

const (
	// MaxSize is the size at which a log is due for Rotate.
	MaxSize = 10 << 20
	// MaxFiles is how many files a log has by default, with the live one.
	MaxFiles = 5
	// mode keeps logs from other users: apps print secrets.
	mode = 0o640

	stampFormat = "20060102-150405"
	gzSuffix    = ".gz"
	tempSuffix  = ".tmp"
)

// rotated lists the stamps of path's rotated files, oldest first. A stamp's
// file is plain, compressed or, for a moment, both.
func rotated(path string) ([]string, error) {
	entries, err := os.ReadDir(filepath.Dir(path))
	var stamps []string
	for _, entry := range entries {
		stamp, ours := strings.CutPrefix(strings.TrimSuffix(entry.Name(), gzSuffix), filepath.Base(path)+".")
		if _, err := time.Parse(stampFormat, stamp); ours && err == nil {
			stamps = append(stamps, stamp)
		}
	}
	return slices.Compact(stamps), ignoreMissing(err)
}

// Rotate renames the log at path and deletes the oldest files, leaving room
// for a new live one.
func Rotate(path string, maxFiles int, now time.Time) error {
	stamps, err := rotated(path)
	if err != nil {
		return err
	}
	// Names sort in the order of writing, whatever the clock does.
	stamp := now.UTC().Format(stampFormat)
	if n := len(stamps); n > 0 && stamp <= stamps[n-1] {
		last, _ := time.Parse(stampFormat, stamps[n-1])
		stamp = last.Add(time.Second).Format(stampFormat)
	}
	for ; len(stamps) >= max(1, maxFiles-1); stamps = stamps[1:] {
		for _, suffix := range []string{"", gzSuffix, tempSuffix} {
			if err := ignoreMissing(os.Remove(path + "." + stamps[0] + suffix)); err != nil {
				return err
			}
		}
	}
	return os.Rename(path, path+"."+stamp)
}

// Compress gzips path's rotated files but the newest, which a log shipper may
// still be reading. It may run beside Rotate, and finishes what a crash left.
func Compress(ctx context.Context, path string) error {
	stamps, err := rotated(path)
	for _, stamp := range stamps[:max(0, len(stamps)-1)] {
		err = errors.Join(err, ctx.Err())
		if err == nil {
			err = ignoreMissing(compress(path + "." + stamp))
		}
	}
	return err
}

func compress(path string) error {
	source, err := Open(path, os.O_RDONLY)
	if err != nil {
		return err
	}
	defer func() { _ = source.Close() }()
	compressed, err := Open(path+tempSuffix, os.O_WRONLY|os.O_CREATE|os.O_TRUNC)
	if err != nil {
		return err
	}
	defer func() { _ = os.Remove(path + tempSuffix) }()
	zipper, _ := gzip.NewWriterLevel(compressed, gzip.BestSpeed) // fails only on a bad level
	_, err = io.Copy(zipper, source)
	if err = errors.Join(err, zipper.Close(), compressed.Sync(), compressed.Close()); err != nil {
		return err
	}
	if err := os.Rename(path+tempSuffix, path+gzSuffix); err != nil {
		return err
	}
	if err = os.Remove(path); errors.Is(err, fs.ErrNotExist) {
		return os.Remove(path + gzSuffix) // it was deleted meanwhile, and must not come back
	}
	return err
}

func ignoreMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

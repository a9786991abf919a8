// Package state keeps files that survive a crash. It replaces a file in one
// step, so that a reader sees the old content or the new and never a mix, and
// it tells a corrupt file from a newer one and from one that cannot be read.
//
// Each file must have one writer. Calls block on the disk. Read [Write] and [ReadJSON] first.
package state

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

// Draft is the suffix of a file that is being written. One left by a crash
// is overwritten by the next write, and readers of a folder skip it.
const Draft = ".draft"

// Write replaces path with data that only the owner can read, and makes its
// folder if that is missing. When it returns nil the content survives a power cut.
func Write(path string, data []byte) error {
	if err := replace(path, data, (*os.File).Sync); err != nil {
		return err
	}
	return syncDir(filepath.Dir(path))
}

// Replace is Write for what need not outlast the running kernel.
func Replace(path string, data []byte) error {
	return replace(path, data, func(*os.File) error { return nil })
}

// Remove deletes path for good. Removing what is gone succeeds.
func Remove(path string) error {
	if err := os.Remove(path); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return syncDir(filepath.Dir(path))
}

// MakeDir makes a folder that only the owner can enter, and that survives a power cut.
func MakeDir(path string) error {
	if err := os.MkdirAll(path, 0o700); err != nil {
		return err
	}
	return syncDir(filepath.Dir(path))
}

func replace(path string, data []byte, flush func(*os.File) error) error {
	draft := path + Draft
	create := func() (*os.File, error) { return os.OpenFile(draft, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600) }
	file, err := create()
	if errors.Is(err, fs.ErrNotExist) {
		if err = MakeDir(filepath.Dir(path)); err == nil {
			file, err = create()
		}
	}
	if err != nil {
		return err
	}
	if _, err = file.Write(data); err == nil {
		err = flush(file)
	}
	if err = errors.Join(err, file.Close()); err == nil {
		err = os.Rename(draft, path)
	}
	if err != nil {
		_ = os.Remove(draft) // on a full disk, give the space back
	}
	return err
}

func syncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

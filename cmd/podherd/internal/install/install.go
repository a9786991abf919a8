// Package install puts files into the manifest folder, each in one step and
// so that it survives a power cut, and can put back what was there. It touches
// no other file. Read [Begin] first. Calls block on the disk.
package install

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
)

// Batch is one change of the folder. Until it is closed, no other can begin.
type Batch struct {
	folder  string
	lock    *os.File
	staged  []string
	placed  []string
	existed map[string]bool
}

// The agent ignores names that begin with a dot.
func hidden(path, what string) string {
	return filepath.Join(filepath.Dir(path), "."+filepath.Base(path)+"."+what)
}

// Begin calls waiting first if it has to wait for another batch.
func Begin(folder string, waiting func()) (*Batch, error) {
	if err := os.MkdirAll(folder, 0o700); err != nil {
		return nil, err
	}
	lock, err := os.Open(folder)
	if err != nil {
		return nil, err
	}
	if err = syscall.Flock(int(lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); errors.Is(err, syscall.EWOULDBLOCK) {
		waiting()
		err = syscall.Flock(int(lock.Fd()), syscall.LOCK_EX)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("lock %s: %w", folder, err), lock.Close())
	}
	return &Batch{folder: folder, lock: lock, existed: map[string]bool{}}, nil
}

// Stage writes a file beside its place, unless that already has the content.
func (b *Batch) Stage(name string, data []byte) error {
	if !filepath.IsLocal(name) {
		return fmt.Errorf("%q is not a path within the manifest folder", name)
	}
	path, mode := filepath.Join(b.folder, name), fs.FileMode(0o600) // it may hold Secrets
	if info, err := os.Stat(path); err == nil {
		if !info.Mode().IsRegular() {
			return fmt.Errorf("%s is not a file", path)
		}
		if old, err := os.ReadFile(path); err == nil && bytes.Equal(old, data) {
			return nil
		}
		mode = info.Mode().Perm()
	}
	b.staged = append(b.staged, path)
	_ = os.Remove(hidden(path, "new")) // from a batch that was killed
	_ = os.Remove(hidden(path, "old"))
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	// A second name keeps the old file as it is, even if it is a symbolic link.
	err := os.Link(path, hidden(path, "old"))
	if b.existed[path] = err == nil; err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	file, err := os.OpenFile(hidden(path, "new"), os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	return errors.Join(err, file.Sync(), file.Close())
}

// Commit puts the staged files in place, in their order. If one fails, none stays.
func (b *Batch) Commit() error {
	for _, path := range b.staged {
		if err := os.Rename(hidden(path, "new"), path); err != nil {
			return errors.Join(err, b.Undo())
		}
		b.placed = append(b.placed, path)
	}
	return b.sync()
}

// Undo puts back what Commit replaced, and removes what it added.
func (b *Batch) Undo() (err error) {
	for _, path := range b.placed {
		if b.existed[path] {
			err = errors.Join(err, os.Rename(hidden(path, "old"), path))
		} else {
			err = errors.Join(err, os.Remove(path))
		}
	}
	if err != nil {
		b.staged = nil // Close must leave the old files
	}
	return errors.Join(err, b.sync())
}

func (b *Batch) sync() (err error) {
	dirs := []string{b.folder}
	for _, path := range b.placed {
		dirs = append(dirs, filepath.Dir(path))
	}
	for _, name := range slices.Compact(dirs) {
		dir, openErr := os.Open(name)
		if err = errors.Join(err, openErr); openErr == nil {
			err = errors.Join(err, dir.Sync(), dir.Close())
		}
	}
	return err
}

// Close removes the batch's hidden files. A second call does nothing.
func (b *Batch) Close() {
	for _, path := range b.staged {
		_ = os.Remove(hidden(path, "new"))
		_ = os.Remove(hidden(path, "old"))
	}
	b.staged = nil // those names are the next batch's
	_ = b.lock.Close()
}

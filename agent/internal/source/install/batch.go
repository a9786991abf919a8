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

	"podherd/agent/internal/source/manifest"
	"podherd/agent/internal/state"
	"podherd/internal/apitypes"
	"podherd/internal/diskspace"
)

// A batch's journal is in the manifest folder, beside the files that it is about.
// It has the first name while files are being put in place, and then the second.
const (
	committingJournal = ".apply-committing"
	committedJournal  = ".apply"
)

// batch is the writes of one turn. Its exported fields are its journal.
type batch struct {
	Format  int       `json:"format"`
	ID      string    `json:"id"`
	Atomic  bool      `json:"atomic"`
	Touched []touched `json:"touched"`

	folder string
	lock   *os.File
}

// touched is a file that a batch has written. If it existed, it is kept under a second name.
type touched struct {
	Path    string `json:"path"`
	Existed bool   `json:"existed"`
	Origin  string `json:"origin,omitempty"`
	Cause   string `json:"cause,omitempty"`
}

// The agent ignores names that begin with a dot.
func hidden(path, what string) string {
	return filepath.Join(filepath.Dir(path), "."+filepath.Base(path)+"."+what)
}

func (b *batch) path(name string) string { return filepath.Join(b.folder, name) }

// lockFolder also keeps out the "podherd apply" of earlier releases, which wrote the files itself.
func lockFolder(folder string) (*os.File, error) {
	if err := os.MkdirAll(folder, 0o700); err != nil {
		return nil, err
	}
	lock, err := os.Open(folder)
	if err != nil {
		return nil, err
	}
	if err = syscall.Flock(int(lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err == nil {
		return lock, nil
	}
	if _ = lock.Close(); errors.Is(err, syscall.EWOULDBLOCK) {
		return nil, errBusy
	}
	return nil, fmt.Errorf("lock %s: %w", folder, err)
}

// errNotAllPlaced says that the batch must be undone.
var errNotAllPlaced = errors.New("not all files could be put in place")

// commit makes the writes in their order. Any error but errNotAllPlaced has changed nothing.
func (b *batch) commit(writes []apitypes.Write) error {
	var staged []apitypes.Write
	known := len(b.Touched)
	defer func() {
		for _, w := range staged {
			_ = os.Remove(hidden(b.path(w.Path), "new"))
		}
	}()
	var err error
	for _, w := range writes {
		if err == nil {
			var differs bool
			if differs, err = b.stage(w); differs {
				staged = append(staged, w)
			}
		}
	}
	if err == nil && (len(staged) > 0 || len(b.Touched) > known) {
		err = errors.Join(b.sync(), state.WriteJSON(state.Write, b.path(committingJournal), b))
		if diskspace.IsFull(err) && !slices.ContainsFunc(staged, func(w apitypes.Write) bool { return len(w.Data) > 0 }) {
			err = nil // removing an app may be the way to make room
		}
	}
	if err != nil {
		b.forget(known)
		return err
	}
	for _, w := range staged {
		if path := b.path(w.Path); len(w.Data) == 0 {
			err = os.Remove(path)
		} else {
			err = os.Rename(hidden(path, "new"), path)
		}
		if err != nil {
			break
		}
	}
	if err == nil {
		err = b.sync()
	}
	if err == nil {
		err = errors.Join(unlessAbsent(os.Rename(b.path(committingJournal), b.path(committedJournal))), b.lock.Sync())
	}
	if err != nil {
		return fmt.Errorf("%w: %w", errNotAllPlaced, err)
	}
	return nil
}

// stage writes a file beside its place, unless that already has the content.
func (b *batch) stage(w apitypes.Write) (differs bool, err error) {
	path, mode := b.path(w.Path), fs.FileMode(0o600) // it may hold Secrets
	if info, err := os.Stat(path); err == nil {
		if !info.Mode().IsRegular() {
			return false, fmt.Errorf("%s is not a file", path)
		}
		mode = info.Mode().Perm()
	}
	if _, err := os.Lstat(path); len(w.Data) == 0 && errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return false, err
	}
	old, _ := readManifest(path)
	same := len(w.Data) > 0 && bytes.Equal(old, w.Data)
	i := slices.IndexFunc(b.Touched, func(t touched) bool { return t.Path == w.Path })
	if i < 0 {
		_ = os.Remove(hidden(path, "old")) // from a batch that was killed
		// A second name keeps the old file as it is, even if it is a symbolic link.
		err := os.Link(path, hidden(path, "old"))
		if unlessAbsent(err) != nil && same {
			return false, nil // a read-only folder that is as wanted
		} else if unlessAbsent(err) != nil {
			return false, err
		}
		i, b.Touched = len(b.Touched), append(b.Touched, touched{Path: w.Path, Existed: err == nil})
	}
	if b.Touched[i].Origin, b.Touched[i].Cause = w.Origin, w.Cause; same || len(w.Data) == 0 {
		return !same, nil
	}
	_ = os.Remove(hidden(path, "new"))
	file, err := os.OpenFile(hidden(path, "new"), os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return false, err
	}
	_, err = file.Write(w.Data)
	return true, errors.Join(err, file.Chmod(mode), file.Sync(), file.Close())
}

// undo puts back what was replaced or removed, and removes what was added. After a crash it can be repeated.
func (b *batch) undo() error {
	// A crash halfway must not leave the rest to be kept.
	_ = os.Rename(b.path(committedJournal), b.path(committingJournal))
	var err error
	for _, t := range b.Touched {
		if path := b.path(t.Path); t.Existed {
			err = errors.Join(err, unlessAbsent(os.Rename(hidden(path, "old"), path)))
		} else {
			err = errors.Join(err, unlessAbsent(os.Remove(path)))
		}
	}
	return errors.Join(err, b.sync())
}

// forget lets go of the old versions of the files that were touched after the first keep.
func (b *batch) forget(keep int) {
	if keep == 0 {
		_ = state.Remove(b.path(committedJournal)) // one that stays only makes the next start look at the files again
		_ = state.Remove(b.path(committingJournal))
	}
	for _, t := range b.Touched[keep:] {
		_ = os.Remove(hidden(b.path(t.Path), "old"))
	}
	b.Touched = b.Touched[:keep]
}

func (b *batch) sync() (err error) {
	dirs := []string{"."}
	for _, t := range b.Touched {
		for dir := filepath.Dir(t.Path); dir != "."; dir = filepath.Dir(dir) {
			dirs = append(dirs, dir)
		}
	}
	slices.Sort(dirs)
	for _, name := range slices.Compact(dirs) {
		dir, openErr := os.Open(b.path(name))
		if err = errors.Join(err, unlessAbsent(openErr)); openErr == nil {
			err = errors.Join(err, dir.Sync(), dir.Close())
		}
	}
	return err
}

func unlessAbsent(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// readManifest returns nil for a file that is absent, or too large ever to have loaded.
func readManifest(path string) ([]byte, error) {
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return nil, unlessAbsent(err)
	case !info.Mode().IsRegular():
		return nil, fmt.Errorf("%s is not a file", path)
	case info.Size() > manifest.MaxBytes:
		return nil, nil
	}
	return os.ReadFile(path)
}

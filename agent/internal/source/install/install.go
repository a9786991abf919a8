// Package install writes into the manifest folder for clients: each file in one step and so that
// it survives a power cut, all of a commit or none, and one client at a time. It can put back
// what was there, and keeps the last versions of each file that it has written.
//
// Between turns it holds nothing in memory. Calls block on the disk. Read [Folder.Begin] first.
package install

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net/http"
	"path/filepath"
	"sync"
	"time"

	"podherd/agent/internal/desired/catalog"
	"podherd/agent/internal/source/manifest"
	"podherd/agent/internal/state"
	"podherd/internal/apitypes"
)

var (
	errBusy   = apitypes.Failure(http.StatusLocked, "Locked", "another apply has its turn")
	errNoTurn = apitypes.Failure(http.StatusGone, "Gone",
		fmt.Sprintf("this command's turn has ended: the agent did not hear from it for %s, or restarted at a bad moment", apitypes.TurnLease))
)

// Folder is the manifest folder. Its exported fields are required.
type Folder struct {
	Dir        string
	HistoryDir string
	Objects    func() catalog.Catalog // the current ones
	Logger     *slog.Logger

	mu      sync.Mutex // held during writes, which is how they take turns
	batch   *batch     // nil between turns
	expires time.Time
	timer   *time.Timer
}

// Resume takes up a turn that the agent's last run left open, and undoes one that it left half written.
func (f *Folder) Resume() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if err := f.resume(); err != nil {
		f.Logger.Warn("cannot finish an apply that was cut short", "reason", err)
	}
}

func (f *Folder) resume() error {
	b, err := state.ReadJSON[*batch](filepath.Join(f.Dir, committingJournal))
	halfWritten := err == nil
	if errors.Is(err, fs.ErrNotExist) {
		b, err = state.ReadJSON[*batch](filepath.Join(f.Dir, committedJournal))
	}
	if err != nil || f.batch != nil {
		return unlessAbsent(err)
	}
	for _, t := range b.Touched {
		if err := checkPath(t.Path); err != nil {
			return err
		}
	}
	if err := f.open(b); err != nil || !halfWritten {
		return err
	}
	_, err = f.end(true)
	return err
}

func (f *Folder) open(b *batch) (err error) {
	if b.lock, err = lockFolder(f.Dir); err != nil {
		return err
	}
	b.folder, f.batch, f.expires = f.Dir, b, time.Now().Add(apitypes.TurnLease)
	f.timer = time.AfterFunc(apitypes.TurnLease, f.expire)
	return nil
}

// Close leaves an open turn for Resume.
func (f *Folder) Close() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.release()
}

func (f *Folder) release() {
	if f.batch != nil {
		f.timer.Stop()
		_ = f.batch.lock.Close()
		f.batch = nil
	}
}

// Begin gives out a turn, unless another is open. One that is not renewed ends by itself, and is undone if it is atomic.
func (f *Folder) Begin(atomic bool) (apitypes.Turn, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.batch != nil {
		return apitypes.Turn{}, errBusy
	}
	b := &batch{Format: state.Format, ID: rand.Text(), Atomic: atomic}
	return apitypes.Turn{ID: b.ID, Atomic: atomic}, f.open(b)
}

func (f *Folder) expire() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.batch == nil {
		return
	} else if left := time.Until(f.expires); left > 0 {
		f.timer.Reset(left)
		return
	}
	undo := f.batch.Atomic
	_, err := f.end(undo)
	f.Logger.Warn("the client of an apply has gone", "undone", undo && err == nil, "reason", err)
}

// during calls act if the turn is open, and renews it.
func (f *Folder) during(id string, act func() error) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.batch == nil || f.batch.ID != id {
		return errNoTurn
	}
	err := act()
	f.expires = time.Now().Add(apitypes.TurnLease)
	return err
}

// Renew keeps a turn open.
func (f *Folder) Renew(id string) error { return f.during(id, func() error { return nil }) }

// Commit makes all of the writes or none.
func (f *Folder) Commit(id string, commit apitypes.Commit) error {
	seen := map[string]bool{}
	for _, w := range commit.Writes {
		if err := checkPath(w.Path); err != nil {
			return err
		} else if len(w.Data) > manifest.MaxBytes {
			return badRequest("%s is larger than %d MiB", w.Path, manifest.MaxBytes>>20)
		} else if seen[w.Path] {
			return badRequest("%s is given twice", w.Path)
		}
		seen[w.Path] = true
	}
	return f.during(id, func() error {
		err := f.batch.commit(commit.Writes)
		if errors.Is(err, errNotAllPlaced) {
			_, undoErr := f.end(true)
			err = errors.Join(err, undoErr)
		}
		if err != nil {
			return fmt.Errorf("the agent cannot write to its manifest folder %s: %w", f.Dir, err)
		}
		if commit.Final {
			f.keep()
		}
		return nil
	})
}

// End keeps the writes of a turn, or undoes them.
func (f *Folder) End(id string, undo bool) (turn apitypes.Turn, err error) {
	err = f.during(id, func() error {
		turn.Warnings, err = f.end(undo)
		return err
	})
	return turn, err
}

func (f *Folder) end(undo bool) (warnings []string, err error) {
	defer f.release()
	if !undo {
		return f.keep(), nil
	}
	if err := f.batch.undo(); err != nil {
		return nil, err // the old files stay, under their hidden names
	}
	f.batch.forget(0)
	return nil, nil
}

// keep moves what the batch has replaced into the history. That may fail without failing the apply.
func (f *Folder) keep() (warnings []string) {
	for _, t := range f.batch.Touched {
		if t.Cause == "" {
			continue
		}
		if err := f.remember(t); err != nil {
			f.Logger.Warn("cannot add to the history of a file", "file", t.Path, "reason", err)
			warnings = append(warnings, fmt.Sprintf("the history of %s lacks this change: %v", t.Path, err))
		}
	}
	if len(f.batch.Touched) > 0 {
		f.pruneHistory()
	}
	f.batch.forget(0)
	return warnings
}

func badRequest(format string, args ...any) error {
	return apitypes.Failure(http.StatusBadRequest, "BadRequest", fmt.Sprintf(format, args...))
}

func checkPath(path string) error {
	if !apitypes.IsManifestPath(path) || filepath.Clean(path) != path {
		return badRequest("%q is not a path within the manifest folder that ends in .yaml, .yml or .json", path)
	}
	return nil
}

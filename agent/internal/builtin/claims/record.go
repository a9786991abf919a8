package claims

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/types"

	"podherd/agent/internal/state"
	"podherd/internal/sorting"
)

// record says what a claim is bound to. It is a stored format: add fields, and change none.
type record struct {
	Format    int       `json:"format"`
	Namespace string    `json:"namespace"`
	Name      string    `json:"name"`
	UID       types.UID `json:"uid"`
	Bound     time.Time `json:"bound"`
	// Created is the claim's creation time. The first release saved none, and served Bound for the claim and its volume.
	Created time.Time `json:"created,omitzero"`
	// Volume names a PersistentVolume. Without it the claim has a folder in the data folder.
	Volume string `json:"volume,omitempty"`
	// Used is the volume's hostPath, from its first use on.
	Used string `json:"used,omitempty"`
	// Mount is where a PersistentVolume's folder was, unless that has always been the root filesystem.
	Mount mount `json:"mount,omitzero"`
}

func (r record) key() key { return key{Namespace: r.Namespace, Name: r.Name} }

// recordName is hashed, since a claim's name can be as long as a file's.
func recordName(k key) string { return fmt.Sprintf("%.16x.json", sha256.Sum256([]byte(k.String()))) }

func (b *Binder) recordPath(k key) string { return filepath.Join(b.cfg.RecordDir, recordName(k)) }
func (b *Binder) folder(k key) string     { return filepath.Join(b.cfg.DataDir, k.Namespace, k.Name) }

// Run writes new bindings, and tries again what could not be read or written, until ctx ends.
func (b *Binder) Run(ctx context.Context) {
	var retry <-chan time.Time
	var noting sync.WaitGroup
	defer noting.Wait()
	noting.Go(func() {
		select {
		case <-b.loaded:
			b.noteMounts()
		case <-ctx.Done():
		}
	})
	for {
		b.mu.Lock()
		unusable, needsRetry := slices.Collect(maps.Keys(b.unusable)), len(b.failed)+len(b.unusable) > 0
		b.mu.Unlock()
		if needsRetry && retry == nil {
			retry = time.After(retryPeriod)
		}
		select {
		case <-ctx.Done():
			return
		case <-b.woken:
			b.saveBindings()
		case <-retry:
			retry = nil
			for _, name := range unusable {
				_ = b.load(name) // a failure is kept in unusable
			}
			b.change(func() { clear(b.failed) })
		}
	}
}

func (b *Binder) load(name string) error {
	r, err := state.ReadJSON[record](filepath.Join(b.cfg.RecordDir, name))
	if err == nil && recordName(r.key()) != name {
		err = state.ErrCorrupt
	}
	b.change(func() {
		if delete(b.unusable, name); err == nil {
			b.records[r.key()] = r
		} else if !errors.Is(err, fs.ErrNotExist) {
			b.unusable[name] = err
		}
	})
	return err
}

// saveBindings writes a part of a large StatefulSet's at a time, so that a claim
// that comes later need not wait for all. Each part costs an update of every claim.
func (b *Binder) saveBindings() {
	const parts, overlapping = 8, 16 // syncs that overlap share one commit of the journal
	b.mu.Lock()
	batch := sorting.Sorted(maps.Values(b.unsaved), func(x, y record) int { return y.Bound.Compare(x.Bound) })
	batch = batch[:min(len(batch), max(overlapping, len(b.claims)/parts))]
	b.mu.Unlock()
	errs := make([]error, len(batch))
	var writes errgroup.Group
	writes.SetLimit(overlapping)
	for i, r := range batch {
		writes.Go(func() error {
			if r.Volume == "" {
				errs[i] = b.makeFolder(r.key())
			}
			if errs[i] == nil {
				errs[i] = b.save(r)
			}
			return nil
		})
	}
	_ = writes.Wait() // each claim has its own error
	b.change(func() {
		for i, r := range batch {
			if delete(b.unsaved, r.key()); errs[i] == nil {
				b.records[r.key()] = r
			} else {
				b.failed[r.key()] = errs[i]
			}
		}
	})
}

func (b *Binder) save(r record) error {
	r.Format = state.Format
	return state.WriteJSON(state.Write, b.recordPath(r.key()), r)
}

// makeFolder adopts a folder that is there: one restored from a backup, or
// made just before a crash. Any user of a pod may write in a new one.
func (b *Binder) makeFolder(k key) error {
	dir := b.folder(k)
	if _, err := os.Lstat(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	draft := filepath.Join(filepath.Dir(dir), "."+recordName(k)+state.Draft)
	for _, level := range []string{b.cfg.DataDir, filepath.Dir(dir), draft} {
		if err := state.MakeDir(level); err != nil {
			return err
		}
	}
	if err := errors.Join(os.Chmod(draft, 0o777), os.Rename(draft, dir)); err != nil {
		return err
	}
	return state.MakeDir(dir) // syncs the new name
}

// Package offline keeps on disk what a cluster's pods need in order to start with no API server. Each item has
// a file, which is written only when its content changes, so a damaged one costs nothing else.
//
// [Store.Put] and [Store.Remove] do not block: [Store.Run] writes, and [Store.Flush] waits for it. Read [Store] first.
package offline

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"podherd/agent/internal/state"
	"podherd/internal/diskspace"
)

const (
	retryPeriod = 10 * time.Second
	// writers is how many files are synced at once.
	writers = 8
)

var (
	// ErrNotSaved is the error of an item that has no file.
	ErrNotSaved  = errors.New("no copy of it was saved")
	errNoSecrets = errors.New("the agent has --save-secrets=false")
)

// Config says where and how items are kept.
type Config struct {
	Dir string
	// NoSecrets keeps secret items off the disk. KeyFile, if set, encrypts them.
	NoSecrets bool
	KeyFile   string
	// MakeRoom is called when the disk is full.
	MakeRoom func()
	Logger   *slog.Logger
}

// Item names one saved thing.
type Item struct {
	// Name is what users read, as in "Secret shop/db".
	Name   string
	Secret bool
}

// Store is safe for concurrent use.
type Store struct {
	cfg     Config
	woken   chan struct{}
	flushes chan chan struct{}
	ended   chan struct{}

	mu     sync.Mutex
	items  map[Item]*held
	key    *key // nil without a usable KeyFile
	noKey  error
	latest time.Time
}

// held is what is known of one item's file.
type held struct {
	sum [sha256.Size]byte // of the content that is on disk, or on its way
	// pending is a change that is not on disk yet.
	pending *change
	// fault says why the file is of no use, and unwritten why the pending change has failed.
	fault, unwritten error
}

// change has no data for a removal.
type change struct{ data []byte }

// Open reads only the key, and writes nothing.
func Open(cfg Config) *Store {
	s := &Store{cfg: cfg, items: map[Item]*held{}, woken: make(chan struct{}, 1), flushes: make(chan chan struct{}), ended: make(chan struct{})}
	if cfg.KeyFile != "" {
		s.key, s.noKey = readKey(cfg.KeyFile)
	}
	return s
}

// refusal says why an item may not be written. It needs the lock.
func (s *Store) refusal(item Item) error {
	switch {
	case !item.Secret:
		return nil
	case s.cfg.NoSecrets:
		return errNoSecrets
	}
	return s.noKey
}

// Load blocks on the disk. Its error says why there is no usable copy. decode reports content that makes no sense.
func (s *Store) Load(item Item, decode func([]byte) error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if item.Secret && s.cfg.NoSecrets { // Sweep takes the file
		return errNoSecrets
	}
	path := s.path(item)
	data, f, err := readFile(path, item, s.key, s.noKey)
	if errors.Is(err, fs.ErrNotExist) {
		return ErrNotSaved
	} else if err == nil {
		err = state.Corrupt(decode(data))
	}
	if err != nil {
		err = fmt.Errorf("its copy in %s is of no use: %w", path, err)
		s.cfg.Logger.Warn("cannot use a saved copy; what needs it waits for the API server", "object", item.Name, "reason", err)
		s.items[item] = &held{fault: err}
		return err
	}
	s.items[item] = &held{sum: sha256.Sum256(data)}
	if item.Secret && f.Sealed == nil && s.key != nil { // from before there was a key
		s.items[item].pending = &change{data}
	}
	if f.At.After(s.latest) {
		s.latest = f.At
	}
	return nil
}

// Latest is when the newest of the loaded items was saved.
func (s *Store) Latest() time.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.latest
}

// Sweep blocks on the disk. It erases the files that nobody has loaded or put or, unless all, only those that must not be there.
func (s *Store) Sweep(all bool) {
	paths, err := state.ReadDir(s.cfg.Dir)
	s.mu.Lock()
	defer s.mu.Unlock()
	used := map[string]bool{}
	for item := range s.items {
		used[s.path(item)] = true
	}
	for _, path := range paths {
		if !used[path] && (all || filepath.Ext(path) == state.Draft || s.cfg.NoSecrets && isSecretFile(path)) {
			err = errors.Join(err, state.Remove(path))
		}
	}
	if err != nil {
		s.cfg.Logger.Warn("cannot erase saved copies that no pod needs; the next start of the agent will", "reason", err)
	}
}

// Put saves an item unless it is unchanged. Of one that may not be saved, it erases the outdated copy.
func (s *Store) Put(item Item, data []byte) {
	sum := sha256.Sum256(data)
	s.mu.Lock()
	defer s.mu.Unlock()
	if h := s.items[item]; s.refusal(item) != nil {
		if h != nil {
			s.set(item, &held{pending: &change{}})
		}
	} else if h == nil || h.sum != sum {
		s.set(item, &held{sum: sum, pending: &change{data}})
	}
}

// Remove erases an item.
func (s *Store) Remove(item Item) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.set(item, &held{pending: &change{}})
}

func (s *Store) set(item Item, h *held) {
	s.items[item] = h
	select {
	case s.woken <- struct{}{}:
	default:
	}
}

// Flush returns once each change so far has been synced, or has failed.
func (s *Store) Flush(ctx context.Context) {
	if len(s.pending(false)) == 0 {
		return
	}
	done := make(chan struct{})
	select {
	case s.flushes <- done:
		select {
		case <-done:
		case <-ctx.Done():
		}
	case <-s.ended:
	case <-ctx.Done():
	}
}

func (s *Store) pending(failedToo bool) map[Item]*held {
	s.mu.Lock()
	defer s.mu.Unlock()
	found := map[Item]*held{}
	for item, h := range s.items {
		if h.pending != nil && (failedToo || h.unwritten == nil) {
			found[item] = h
		}
	}
	return found
}

// Run writes until ctx ends, and then what is left. It calls keyChanged once the files are under a new key, or one that was missing.
func (s *Store) Run(ctx context.Context, keyChanged func()) {
	defer close(s.ended)
	defer s.writePending(true)
	var retry, keyCheck <-chan time.Time
	if s.cfg.KeyFile != "" {
		keyCheck = time.Tick(keyPeriod)
	}
	if s.noKey != nil {
		s.cfg.Logger.Warn("no Secret or token is saved or loaded until the key can be read", "reason", s.noKey)
	}
	for {
		if s.writePending(false); retry == nil && len(s.pending(true)) > 0 {
			retry = time.After(retryPeriod)
		}
		select {
		case <-ctx.Done():
			return
		case <-s.woken:
		case done := <-s.flushes:
			s.writePending(false)
			close(done)
		case <-retry:
			retry = nil
			s.writePending(true)
		case <-keyCheck:
			if s.followKey() {
				keyChanged()
			}
		}
	}
}

func (s *Store) writePending(failedToo bool) {
	pending := s.pending(failedToo)
	for batch := range slices.Chunk(slices.Collect(maps.Keys(pending)), writers) {
		var all sync.WaitGroup
		for _, item := range batch {
			all.Go(func() { s.write(item, pending[item]) })
		}
		all.Wait()
	}
}

func (s *Store) write(item Item, h *held) {
	path, data := s.path(item), h.pending.data
	var err error
	if data == nil {
		err = state.Remove(path)
	} else if err = writeFile(path, item, data, s.key); diskspace.IsFull(err) {
		s.cfg.MakeRoom()
		err = writeFile(path, item, data, s.key)
	}
	if err != nil && data != nil {
		_ = os.Remove(path) // a pod must not start again with values that have been replaced
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if err != nil && h.unwritten == nil {
		s.cfg.Logger.Warn("cannot change a saved copy; pods go on, and that will be retried", "object", item.Name, "reason", err)
	}
	if h.unwritten = err; err != nil {
		return
	}
	if h.pending = nil; data == nil && s.items[item] == h {
		delete(s.items, item)
	}
}

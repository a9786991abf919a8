package images

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"
)

const (
	// archiveLabel says which version of which file an image came from.
	archiveLabel = "podherd/archive"
	// stableFor is how long an archive must be unchanged to count as complete.
	stableFor = 2 * time.Second
	// rescanEvery is for the disk's free space, and for changes that inotify misses.
	rescanEvery = time.Minute
)

// Maintain imports the archives in dir and calls ready. Until ctx ends it then
// imports those that come or change, removes images when the disk runs low,
// and frees the layers of pulls that were given up.
func (s *Store) Maintain(ctx context.Context, dir string, ready func()) {
	f := archiveFolder{Store: s, dir: dir, handled: map[string]string{}}
	w := newWatcher()
	defer w.close()
	seen := f.versions()
	f.importStable(ctx, seen, seen)
	ready()
	rescan := time.NewTicker(rescanEvery)
	defer rescan.Stop()
	var releasing sync.WaitGroup
	defer releasing.Wait()
	releasing.Go(func() { s.tendUnfinished(ctx) })
	for {
		watched, now := w.watch(dir), f.versions()
		f.importStable(ctx, seen, now)
		changed, again := w.changed, (<-chan time.Time)(nil)
		if !watched || !maps.Equal(seen, now) {
			changed, again = nil, time.After(stableFor)
		}
		seen = now
		for due := false; !due; {
			select {
			case <-ctx.Done():
				return
			case <-rescan.C:
				s.collectGarbage(ctx)
				for _, name := range f.retry {
					delete(f.handled, name)
				}
				f.retry, due = nil, again == nil
			case <-changed:
				due = true
			case <-again:
				due = true
			}
		}
	}
}

type archiveFolder struct {
	*Store
	dir        string
	handled    map[string]string // by name, the version that was imported or reported as bad
	retry      []string          // files that could not be read; the next rescan tries them again
	unreadable bool
}

// versions returns for each file a text that changes when the file does.
func (f *archiveFolder) versions() map[string]string {
	entries, err := os.ReadDir(f.dir)
	unreadable := err != nil && !errors.Is(err, fs.ErrNotExist)
	if unreadable && !f.unreadable {
		f.conn.Logger.Error("cannot read the images folder", "reason", err)
	}
	f.unreadable = unreadable
	versions := map[string]string{}
	for _, entry := range entries {
		name := entry.Name()
		versions[name] = name
		if info, err := os.Stat(filepath.Join(f.dir, name)); err == nil && isArchive(name) {
			versions[name] = fmt.Sprintf("%s %d %d", name, info.Size(), info.ModTime().UnixNano())
		}
	}
	return versions
}

func (f *archiveFolder) importStable(ctx context.Context, before, now map[string]string) {
	maps.DeleteFunc(f.handled, func(name, version string) bool { return now[name] != version })
	for _, name := range slices.Sorted(maps.Keys(now)) {
		path, version := filepath.Join(f.dir, name), now[name]
		if before[name] != version || f.handled[name] == version {
			continue
		}
		f.handled[name] = version
		if !isArchive(name) {
			f.conn.Logger.Warn("ignoring a file in the images folder: its name does not end in .tar, .tar.gz, .tgz or .tar.zst", "file", path)
		} else if err := f.conn.Retry(ctx, func() error { return f.importFile(ctx, path, version) }); err != nil && ctx.Err() == nil {
			f.conn.Logger.Error("cannot import an image archive", "file", path, "reason", err)
			if _, readError := errors.AsType[*fs.PathError](err); readError && !errors.Is(err, fs.ErrNotExist) {
				f.retry = append(f.retry, name)
			}
		}
	}
}

func isArchive(name string) bool {
	name = strings.ToLower(name)
	return strings.HasSuffix(name, ".tar") || strings.HasSuffix(name, ".tar.gz") || strings.HasSuffix(name, ".tgz") || strings.HasSuffix(name, ".tar.zst")
}

func (f *archiveFolder) importFile(ctx context.Context, path, version string) error {
	if done, err := f.conn.ImageService().List(ctx, fmt.Sprintf("labels.%q==%q", archiveLabel, version)); err != nil || len(done) > 0 {
		return err
	}
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return errors.New("it is not a regular file")
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	imported, err := f.Import(ctx, file)
	for _, image := range imported {
		err = errors.Join(err, f.label(ctx, image.Name, archiveLabel, version))
		f.conn.Logger.Info("imported an image", "image", image.Name, "file", path)
	}
	return err
}

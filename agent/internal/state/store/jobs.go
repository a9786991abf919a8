package store

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"podherd/agent/internal/state"
	"podherd/internal/sorting"
)

// The bounds on the records of finished Jobs that are no longer in the manifests.
const (
	maxRemovedJobs     = 1000
	maxRemovedJobBytes = 16 << 20
)

func isJobRecord(path string) bool { return strings.HasPrefix(filepath.Base(path), "job_") }

// keepDamagedJob leaves the record in place until it is overwritten: without one the Job would run again.
func (s *Store) keepDamagedJob(path string) {
	aside := filepath.Join(s.cfg.StateDir, "damaged", filepath.Base(path))
	_ = errors.Join(os.MkdirAll(filepath.Dir(aside), 0o700), state.Remove(aside), os.Link(path, aside)) // only for people to look at
}

// MarkRemoved notes that a Job has just left the manifests, so that its record is the last to be pruned.
func (s *Store) MarkRemoved(name string) error {
	return os.Chtimes(s.workloadPath(name), time.Time{}, time.Now())
}

// PruneJobs deletes, of the Jobs that are not named, the records of those that left the manifests first.
func (s *Store) PruneJobs(current []string) (pruned int, err error) {
	paths, err := state.ReadDir(s.workloadDir())
	if err != nil {
		return 0, err
	}
	isCurrent := make(map[string]bool, len(current))
	for _, name := range current {
		isCurrent[s.workloadPath(name)] = true
	}
	type file struct {
		path    string
		size    int64
		removed time.Time
	}
	var files []file
	for _, path := range paths {
		if !isJobRecord(path) || isCurrent[path] {
			continue
		}
		if info, err := os.Lstat(path); err == nil {
			files = append(files, file{path, info.Size(), info.ModTime()})
		}
	}
	sorting.Sort(files, func(a, b file) int { return b.removed.Compare(a.removed) })
	var size int64
	for i, f := range files {
		if size += f.size; i < maxRemovedJobs && size <= maxRemovedJobBytes {
			continue
		}
		// Not synced: one that comes back is pruned again.
		if err := os.Remove(f.path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return pruned, err
		}
		pruned++
	}
	return pruned, nil
}

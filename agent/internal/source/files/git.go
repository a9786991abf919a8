package files

import (
	"os"
	"path/filepath"
	"time"
)

const (
	// maxGitWait bounds the wait for a lock that a crashed git has left.
	maxGitWait = 30 * time.Second
	// gitPollEvery is the pace meanwhile, since .git is not watched.
	gitPollEvery = 100 * time.Millisecond
)

// gitIsWriting reports whether git is updating a checkout from which objects have just been removed.
// It deletes files before it writes any, so on a slow machine a moved object is away for longer than removalDelay.
func gitIsWriting(root string, removed map[string]removedObject) bool {
	if len(removed) == 0 {
		return false
	}
	if target, err := filepath.EvalSymlinks(root); err == nil {
		root = target
	}
	seen := map[string]bool{}
	for _, o := range removed {
		for dir := filepath.Dir(filepath.Join(root, o.path)); !seen[dir]; dir = filepath.Dir(dir) {
			seen[dir] = true
			if lock, err := os.Stat(filepath.Join(dir, ".git", "index.lock")); err == nil && time.Since(lock.ModTime()).Abs() < maxGitWait {
				return true
			}
		}
	}
	return false
}

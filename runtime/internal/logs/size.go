package logs

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"podherd/runtime/internal/logs/logfile"
)

// Size returns the bytes and the number of a run's log files, rotated ones included.
func (c *Client) Size(run Run) (bytes, files int64, err error) {
	log := c.layout.log(run)
	entries, err := os.ReadDir(filepath.Dir(log))
	if errors.Is(err, fs.ErrNotExist) {
		return 0, 0, nil
	}
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), filepath.Base(log)) {
			continue
		}
		if info, err := entry.Info(); err == nil { // it may just have been rotated
			bytes, files = bytes+info.Size(), files+1
		}
	}
	return bytes, files, err
}

// RemoveRotated deletes the rotated log files of all of a container's runs. The latest file of each stays.
func (c *Client) RemoveRotated(run Run) error {
	return removeIf(filepath.Dir(c.layout.log(run)), func(path string) bool {
		return strings.Contains(filepath.Base(path), ".log.") && filepath.Ext(path) != ".tmp" // the keeper is compressing into that
	})
}

// keptOfRemovedRun is how much of each log Shorten leaves.
const keptOfRemovedRun = 4 << 20

// Shorten deletes all but the end of each log of a pod that is gone.
func (c *Client) Shorten(namespace, pod, uid string) error {
	if err := checkNames(namespace, pod, uid); err != nil {
		return fmt.Errorf("shorten logs: %w", err)
	}
	dir := c.layout.pod(namespace, pod, uid)
	names, err := fs.Glob(os.DirFS(dir), "*/*.log")
	for _, name := range names {
		err = errors.Join(err, logfile.Shorten(filepath.Join(dir, name), keptOfRemovedRun))
	}
	return err
}

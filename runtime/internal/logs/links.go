package logs

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

func (l layout) links() string { return filepath.Join(filepath.Dir(string(l)), "containers") }

// link has a name that Fluent Bit's and Fluentd's default patterns match: the pod's name ends in
// a letter or digit, and the ID is 64 hex digits. An ID of the first release is not, so its hash stands in.
func (l layout) link(run Run) string {
	id := run.ID
	if len(id) != 2*sha256.Size || strings.Trim(id, "0123456789abcdef") != "" {
		id = fmt.Sprintf("%x", sha256.Sum256([]byte(id)))
	}
	tail := "_" + run.Namespace + "_" + run.Container + "-" + id + ".log"
	pod := strings.TrimSuffix(shorten(run.Pod, tail), tail)
	return filepath.Join(l.links(), strings.TrimRight(pod, "-.")+tail)
}

// renameOldLinks gives the links that the first release made the names that they would get now.
func (l layout) renameOldLinks() error {
	entries, err := os.ReadDir(l.links())
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, entry := range entries {
		path := filepath.Join(l.links(), entry.Name())
		if run, ours := l.linkedRun(path); ours && l.link(run) != path {
			err = errors.Join(err, os.Rename(path, l.link(run)))
		}
	}
	return err
}

// linkedRun reads the names and the ID from a link into the log folder.
func (l layout) linkedRun(link string) (run Run, ours bool) {
	target, err := os.Readlink(link)
	name, isLog := strings.CutSuffix(filepath.Base(link), ".log")
	parts := strings.SplitN(name, "_", 3)
	if err != nil || !isLog || len(parts) != 3 || !strings.HasPrefix(target, string(l)+"/") {
		return Run{}, false
	}
	run = Run{Pod: parts[0], Namespace: parts[1], Container: filepath.Base(filepath.Dir(target))}
	run.ID, ours = strings.CutPrefix(parts[2], run.Container+"-")
	return run, ours
}

// unlink removes those of a pod's symlinks whose target matches.
func (l layout) unlink(pod string, match func(target string) bool) error {
	return removeIf(l.links(), func(path string) bool {
		if name, _, _ := strings.Cut(filepath.Base(path), "_"); !strings.HasPrefix(pod, name) {
			return false
		}
		target, err := os.Readlink(path)
		return err == nil && match(target)
	})
}

package logs

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"podherd/runtime/internal/logs/stream"
)

const maxFileName = 255

// layout is the log folder. It names files as the kubelet does, because log
// shippers parse those names.
type layout string

func checkNames(names ...string) error {
	for _, name := range names {
		if name == "" || name == "." || name == ".." || strings.ContainsAny(name, "/\n\x00") {
			return fmt.Errorf("%q cannot be part of a file name", name)
		}
	}
	return nil
}

// shorten shortens head so that the unique tail stays within a file name.
func shorten(head, tail string) string {
	return head[:max(0, min(len(head), maxFileName-len(tail)))] + tail
}

func (l layout) pod(namespace, pod, uid string) string {
	return filepath.Join(string(l), shorten(namespace+"_"+pod, "_"+uid))
}

func (l layout) log(run Run) string {
	return filepath.Join(l.pod(run.Namespace, run.Pod, run.UID), run.Container, strconv.Itoa(run.Number)+".log")
}

// create makes the run's log, if it is missing, and the symlink to it.
func (l layout) create(run Run) error {
	log, err := stream.CreateLog(l.log(run))
	if err == nil {
		err = log.Close()
	}
	err = errors.Join(err, os.MkdirAll(l.links(), 0o755)) //nolint:gosec // shippers list it
	if linkErr := os.Symlink(l.log(run), l.link(run)); !errors.Is(linkErr, fs.ErrExist) {
		err = errors.Join(err, linkErr)
	}
	return err
}

// prune deletes the container's logs from before the previous run.
func (l layout) prune(run Run) error {
	if run.Number < 2 {
		return nil
	}
	dir := filepath.Dir(l.log(run))
	old := func(path string) bool {
		text, _, _ := strings.Cut(filepath.Base(path), ".log")
		number, err := strconv.Atoi(text)
		return err == nil && number < run.Number-1 && filepath.Dir(path) == dir
	}
	return errors.Join(removeIf(dir, old), l.unlink(run.Pod, old))
}

func (l layout) removePod(namespace, pod, uid string) error {
	dir := l.pod(namespace, pod, uid)
	err := os.RemoveAll(dir)
	for tries := 0; errors.Is(err, syscall.ENOTEMPTY) && tries < 5; tries++ {
		err = os.RemoveAll(dir) // the keeper was rotating or compressing
	}
	return errors.Join(err, l.unlink(pod, func(target string) bool { return strings.HasPrefix(target, dir+"/") }))
}

func removeIf(dir string, match func(path string) bool) error {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, entry := range entries {
		if path := filepath.Join(dir, entry.Name()); match(path) {
			err = errors.Join(err, os.RemoveAll(path))
		}
	}
	return err
}

// PodName returns the namespace and name under which a pod has logs, or "" if it has none.
func (c *Client) PodName(uid string) (namespace, name string) {
	entries, _ := os.ReadDir(string(c.layout)) // missing until the first pod
	for _, entry := range entries {
		if names, found := strings.CutSuffix(entry.Name(), "_"+uid); found {
			namespace, name, _ = strings.Cut(names, "_")
		}
	}
	return namespace, name
}

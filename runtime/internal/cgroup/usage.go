package cgroup

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"strconv"
	"strings"
	"time"
)

// Usage is what a cgroup has used.
type Usage struct {
	CPU time.Duration // since it was made
	// Memory is the working set: all that is charged, less the file cache that is not in use.
	Memory int64
}

// Usage reads a container's counters.
func (d Driver) Usage(uid, id string) (Usage, error) { return d.usage(os.DirFS(mountPoint), uid, id) }

func (d Driver) usage(root fs.FS, uid, id string) (Usage, error) {
	return ofContainer(d, root, uid, id, d.readUsage)
}

// ofContainer reads the cgroup that a container has, whichever of its possible names that is.
func ofContainer[T any](d Driver, root fs.FS, uid, id string, read func(*counters) (T, error)) (result T, err error) {
	for _, name := range d.containerNames(id) {
		if result, err = read(newCounters(root, path.Join(d.podPath(uid), name))); !errors.Is(err, fs.ErrNotExist) {
			break
		}
	}
	return result, err
}

// counters reads each of a cgroup's files once.
type counters struct {
	root   fs.FS
	cgroup string
	texts  map[string]string
	failed error
}

func newCounters(root fs.FS, cgroup string) *counters {
	return &counters{root: root, cgroup: cgroup, texts: map[string]string{}}
}

func (c *counters) text(hierarchy, file string) string {
	name := path.Join(".", hierarchy, c.cgroup, file)
	if _, read := c.texts[name]; !read {
		text, err := fs.ReadFile(c.root, name)
		c.texts[name], c.failed = string(text), errors.Join(c.failed, err)
	}
	return c.texts[name]
}

// number returns the one after key, or with no key the file's only one.
func (c *counters) number(hierarchy, file, key string) int64 {
	for line := range strings.Lines(c.text(hierarchy, file)) {
		if rest, ok := strings.CutPrefix(line, key); ok {
			if number, err := strconv.ParseInt(strings.TrimSpace(rest), 10, 64); err == nil {
				return number
			}
		}
	}
	if c.failed == nil {
		c.failed = fmt.Errorf("%s has no number %q", path.Join(".", hierarchy, c.cgroup, file), key)
	}
	return 0
}

func (d Driver) readUsage(c *counters) (Usage, error) {
	read := c.number
	var u Usage
	if d.V2 {
		u.CPU = time.Duration(read("", "cpu.stat", "usage_usec ")) * time.Microsecond
	} else {
		u.CPU = time.Duration(read("cpuacct", "cpuacct.usage", ""))
	}
	switch {
	case !d.Memory:
	case d.V2:
		u.Memory = max(0, read("", "memory.current", "")-read("", "memory.stat", "inactive_file "))
	default:
		u.Memory = max(0, read("memory", "memory.usage_in_bytes", "")-read("memory", "memory.stat", "total_inactive_file "))
	}
	return u, c.failed
}

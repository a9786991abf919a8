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

func (d Driver) usage(root fs.FS, uid, id string) (u Usage, err error) {
	for _, name := range d.containerNames(id) {
		if u, err = d.readUsage(root, path.Join(d.podPath(uid), name)); !errors.Is(err, fs.ErrNotExist) {
			break
		}
	}
	return u, err
}

func (d Driver) readUsage(root fs.FS, cgroup string) (Usage, error) {
	var failed error
	// read returns the number after key, or with no key the file's only number.
	read := func(hierarchy, file, key string) int64 {
		name := path.Join(".", hierarchy, cgroup, file)
		text, err := fs.ReadFile(root, name)
		for line := range strings.Lines(string(text)) {
			if rest, ok := strings.CutPrefix(line, key); ok {
				if number, err := strconv.ParseInt(strings.TrimSpace(rest), 10, 64); err == nil {
					return number
				}
			}
		}
		if err == nil {
			err = fmt.Errorf("%s has no number %q", name, key)
		}
		failed = errors.Join(failed, err)
		return 0
	}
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
	return u, failed
}

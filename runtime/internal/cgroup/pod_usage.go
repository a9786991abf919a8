package cgroup

import (
	"os"
	"path"
	"strconv"
	"strings"
)

// PodMemory returns the working set of a pod or, with no uid, of all pods together.
func (d Driver) PodMemory(uid string) (int64, error) {
	cgroup := d.podPath(uid)
	if uid == "" {
		cgroup = path.Dir(cgroup)
	}
	usage, err := d.readUsage(os.DirFS(mountPoint), cgroup)
	return usage.Memory, err
}

// PodPIDs counts a pod's processes and threads.
func (d Driver) PodPIDs(uid string) (int64, error) {
	hierarchy := "pids"
	if d.V2 {
		hierarchy = ""
	}
	text, err := os.ReadFile(path.Join(mountPoint, hierarchy, d.podPath(uid), "pids.current"))
	if err != nil {
		return 0, err
	}
	return strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64)
}

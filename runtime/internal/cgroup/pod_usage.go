package cgroup

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
)

// PodMemory returns the memory of a pod or, with no uid, of all pods together. Unlike the working set it leaves
// out every cache that the kernel can drop, or a pod that only reads large files would seem to use up the node.
func (d Driver) PodMemory(uid string) (int64, error) { return d.podMemory(os.DirFS(mountPoint), uid) }

func (d Driver) podMemory(root fs.FS, uid string) (int64, error) {
	cgroup := d.podPath(uid)
	if uid == "" {
		cgroup = path.Dir(cgroup)
	}
	// On v1 the kernel's caches cannot be told from its other memory, so the parts are added up.
	dir, parts := path.Join("memory", cgroup), []string{"total_active_anon", "total_inactive_anon", "total_unevictable"}
	if d.V2 {
		dir, parts = path.Join(".", cgroup), []string{"active_anon", "inactive_anon", "unevictable", "slab_unreclaimable", "kernel_stack", "pagetables", "sock"}
	}
	text, err := fs.ReadFile(root, path.Join(dir, "memory.stat"))
	var sum int64
	for line := range strings.Lines(string(text)) {
		if key, value, _ := strings.Cut(strings.TrimSpace(line), " "); slices.Contains(parts, key) {
			bytes, err := strconv.ParseInt(value, 10, 64)
			if err != nil {
				return 0, fmt.Errorf("read %s in %s/memory.stat: %w", key, dir, err)
			}
			sum += bytes
		}
	}
	return sum, err
}

// PodPIDs counts a pod's processes and threads.
func (d Driver) PodPIDs(uid string) (int64, error) {
	hierarchy := "pids"
	if d.V2 {
		hierarchy = ""
	}
	cgroup := d.podPath(uid)
	if uid == "" {
		cgroup = d.topPath()
	}
	text, err := os.ReadFile(path.Join(mountPoint, hierarchy, cgroup, "pids.current"))
	if err != nil {
		return 0, err
	}
	return strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64)
}

package cgroup

import (
	"context"
	"fmt"
	"math"
	"os"
	"path/filepath"
)

// Grow raises those limits of a pod's cgroup that are below the given ones, and lowers none.
func (d Driver) Grow(ctx context.Context, uid string, limits Limits) error {
	quota, memory := "cpu.cfs_quota_us", "memory.limit_in_bytes"
	if d.V2 {
		quota, memory = "cpu.max", "memory.max"
	}
	read := func(controller, file string) string {
		text, _ := os.ReadFile(filepath.Join(d.dir(controller, d.podPath(uid)), file)) // a controller that is off limits nothing
		return string(text)
	}
	limits.Quota, limits.Memory = wider(read("cpu", quota), limits.Quota), wider(read("memory", memory), limits.Memory)
	return d.Create(ctx, uid, limits)
}

// wider returns the greater of a limit and the one in a cgroup's file. Zero means none.
func wider(file string, limit int64) int64 {
	var present int64
	// No limit is "max" on v2. On v1 it is -1 for CPU, and a huge number for memory.
	if _, err := fmt.Sscan(file, &present); err != nil || present <= 0 || present > math.MaxInt64/2 || limit == 0 {
		return 0
	}
	return max(present, limit)
}

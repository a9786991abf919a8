package cgroup

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
)

// LowerMemory sets the memory limit of all pods together, if there are any, to no more than that of [Driver.Node].
// It is cheap because it bypasses systemd, and so it lasts only until the cgroup's limits are next applied.
func (d Driver) LowerMemory(limit int64) error {
	if d.Node.AllPods.Memory == 0 {
		return nil
	}
	file := "memory.limit_in_bytes"
	if d.V2 {
		file = "memory.max"
	}
	err := os.WriteFile(filepath.Join(d.dir("memory", d.topPath()), file), strconv.AppendInt(nil, min(limit, d.Node.AllPods.Memory), 10), 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

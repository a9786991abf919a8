package daemon

import (
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// hardFileLimit is zero for a process that the agent cannot see.
func hardFileLimit(pid int) uint64 {
	var limit unix.Rlimit
	if pid == 0 || unix.Prlimit(pid, unix.RLIMIT_NOFILE, nil, &limit) != nil {
		return 0
	}
	return limit.Max
}

// MaxOpenFiles is the highest limit on open files that containerd can give a
// container without a privilege, or zero if that is not known.
func (c *Conn) MaxOpenFiles() uint64 {
	// The kernel refuses to set a limit above this, even one that a process already has.
	text, _ := os.ReadFile("/proc/sys/fs/nr_open")
	if most, err := strconv.ParseUint(strings.TrimSpace(string(text)), 10, 64); err == nil {
		return min(c.fileLimit.Load(), most)
	}
	return c.fileLimit.Load()
}

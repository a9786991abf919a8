package procs

import (
	"os"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"
)

// Groups returns the process groups of a session.
func Groups(session int) (groups []int) {
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		if its, _ := unix.Getsid(pid); its != session {
			continue
		}
		if group, _ := unix.Getpgid(pid); group > 1 && !slices.Contains(groups, group) {
			groups = append(groups, group)
		}
	}
	return groups
}

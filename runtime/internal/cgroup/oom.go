package cgroup

import (
	"io/fs"
	"os"
	"path"
	"strconv"
	"strings"
)

// OOMKills counts the processes of a container that the kernel has killed for lack of memory. It is 0 once the cgroup has gone.
func (d Driver) OOMKills(uid, id string) int { return d.oomKills(os.DirFS(mountPoint), uid, id) }

func (d Driver) oomKills(root fs.FS, uid, id string) int {
	hierarchy, file := "memory", "memory.oom_control"
	if d.V2 {
		hierarchy, file = "", "memory.events"
	}
	for _, name := range d.containerNames(id) {
		text, _ := fs.ReadFile(root, path.Join(".", hierarchy, d.podPath(uid), name, file)) // only one of the names exists
		for line := range strings.Lines(string(text)) {
			if number, ok := strings.CutPrefix(line, "oom_kill "); ok {
				kills, _ := strconv.Atoi(strings.TrimSpace(number))
				return kills
			}
		}
	}
	return 0
}

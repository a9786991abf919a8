package task

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// On cgroup v2, the shim of containerd 1.6 begins to watch a container's cgroup after the launch, and stops at an event that
// finds it empty. If the process has ended by then no event comes, and a thread and an inotify instance stay as long as the
// shim. In a shared one they would add up, and by default root may have only 128 instances.

// watchDelay is the time that a shim gets to begin its watch.
const watchDelay = 5 * time.Second

// wakeOOMWatch is for a container that is made. It returns what to call after the launch.
func (t *Tasks) wakeOOMWatch(id string, pid uint32) (launched func()) {
	if name, _ := t.table.lookUp(id); name == "" {
		return func() {}
	}
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", pid))
	cgroup, v2 := strings.CutPrefix(strings.TrimSpace(string(text)), "0::")
	if !v2 {
		return func() {}
	}
	return modifyLater(filepath.Join("/sys/fs/cgroup", cgroup, "cgroup.events"))
}

// modifyLater opens the file now, since systemd removes a cgroup as soon as it is empty.
func modifyLater(path string) (schedule func()) {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return func() {}
	}
	return func() {
		time.AfterFunc(watchDelay, func() {
			// inotify reports a change of the modification time alone as one of the content.
			_ = os.Chtimes(fmt.Sprint("/proc/self/fd/", fd), time.Time{}, time.Now())
			_ = unix.Close(fd)
		})
	}
}

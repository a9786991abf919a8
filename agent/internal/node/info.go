package node

import (
	"os"
	"runtime"
	"strings"
	"time"

	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"
)

// systemInfo names the machine and its system. What cannot be read is left empty.
func systemInfo() v1.NodeSystemInfo {
	read := func(path string) string {
		text, _ := os.ReadFile(path)
		return strings.TrimSpace(string(text))
	}
	info := v1.NodeSystemInfo{
		MachineID: read("/etc/machine-id"), SystemUUID: read("/sys/class/dmi/id/product_uuid"), BootID: read("/proc/sys/kernel/random/boot_id"),
		KernelVersion: read("/proc/sys/kernel/osrelease"), OperatingSystem: runtime.GOOS, Architecture: runtime.GOARCH,
	}
	for line := range strings.Lines(read("/etc/os-release")) {
		if name, ok := strings.CutPrefix(line, "PRETTY_NAME="); ok {
			info.OSImage = strings.Trim(name, "\"'\n")
		}
	}
	return info
}

// CreatedAt returns when a folder was made. If its file system does not say, a file that was written then does.
func CreatedAt(dir, firstFile string) time.Time {
	var stat unix.Statx_t
	if unix.Statx(unix.AT_FDCWD, dir, 0, unix.STATX_BTIME, &stat) == nil && stat.Mask&unix.STATX_BTIME != 0 {
		return time.Unix(stat.Btime.Sec, 0)
	} else if info, err := os.Stat(firstFile); err == nil {
		return info.ModTime().Truncate(time.Second)
	}
	return time.Now()
}

// HasSELinux reports whether the machine runs with SELinux, enforcing or not.
func HasSELinux() bool {
	_, err := os.Stat("/sys/fs/selinux/enforce")
	return err == nil
}

package node

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"

	"podherd/internal/deadline"
)

// diskTimeout bounds the wait for a filesystem that may be dead.
const diskTimeout = 2 * time.Second

// Amount is how much there is of something. A Capacity of zero means that it is not limited.
type Amount struct{ Available, Capacity int64 }

// Disk is a filesystem.
type Disk struct {
	Device        uint64
	Bytes, Inodes Amount
}

// Machine measures what is left of the node's resources.
type Machine struct{}

// Memory is in bytes. Caches that the kernel can drop count as available.
func (Machine) Memory() (Amount, error) {
	var kilobytes Amount
	text, err := os.ReadFile("/proc/meminfo")
	if err == nil {
		err = errors.Join(scanAfter(text, "MemTotal:", &kilobytes.Capacity), scanAfter(text, "MemAvailable:", &kilobytes.Available))
	}
	return Amount{kilobytes.Available << 10, kilobytes.Capacity << 10}, err
}

// PIDs counts processes and threads, against the lower of the kernel's two limits.
func (Machine) PIDs() (Amount, error) {
	var pidMax, threadsMax, used int64
	read := func(file, key string, into *int64) error {
		text, err := os.ReadFile(file)
		if err != nil {
			return err
		}
		return scanAfter(text, key, into)
	}
	err := errors.Join(read("/proc/sys/kernel/pid_max", "", &pidMax), read("/proc/sys/kernel/threads-max", "", &threadsMax), read("/proc/loadavg", "/", &used))
	limit := min(pidMax, threadsMax)
	return Amount{max(0, limit-used), limit}, err
}

func scanAfter(text []byte, key string, into *int64) error {
	_, rest, _ := strings.Cut(string(text), key)
	if _, err := fmt.Sscan(rest, into); err != nil {
		return fmt.Errorf("read the number after %q: %w", key, err)
	}
	return nil
}

// Disk measures the filesystem that holds dir, or will once dir is made. It gives up on one that does not answer.
func (Machine) Disk(dir string) (Disk, error) {
	disk, err := deadline.Call("statfs "+dir, diskTimeout, func() (Disk, error) { return measureDisk(dir) })
	if err != nil {
		return Disk{}, fmt.Errorf("measure %s: %w", dir, err)
	}
	return disk, nil
}

//nolint:unconvert // the fields are narrower on some machines
func measureDisk(dir string) (Disk, error) {
	var file unix.Stat_t
	var stat unix.Statfs_t
	err := errors.Join(unix.Stat(dir, &file), unix.Statfs(dir, &stat))
	if parent := filepath.Dir(dir); errors.Is(err, fs.ErrNotExist) && parent != dir {
		return measureDisk(parent)
	}
	block := int64(stat.Frsize)
	return Disk{uint64(file.Dev), Amount{int64(stat.Bavail) * block, int64(stat.Blocks) * block}, Amount{int64(stat.Ffree), int64(stat.Files)}}, err
}

// Reserve takes each list from what the node offers to pods.
func Reserve(node *v1.Node, lists ...v1.ResourceList) error {
	for _, list := range lists {
		for name, amount := range list {
			left := node.Status.Allocatable[name].DeepCopy()
			if left.Sub(amount); left.Sign() <= 0 && !amount.IsZero() {
				return fmt.Errorf("--system-reserved, --kube-reserved and --eviction-hard leave pods none of the node's %s, which is %s", name, node.Status.Capacity.Name(name, ""))
			}
			node.Status.Allocatable[name] = left
		}
	}
	return nil
}

// LimitMemory lowers the memory that the node offers to pods, if it is above most.
func LimitMemory(node *v1.Node, most int64) {
	node.Status.Allocatable[v1.ResourceMemory] = mebibytes(min(most, node.Status.Allocatable.Memory().Value()))
}

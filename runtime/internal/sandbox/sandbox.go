// Package sandbox makes what a pod's containers share: namespaces, /dev/shm
// and the files that name the pod. Bind mounts keep the namespaces alive, so
// there is no pause container. Read [Sandbox] first.
package sandbox

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
)

// Sandbox is a folder of mounts that last until reboot.
type Sandbox struct{ Dir string }

type namespace struct {
	name string
	kind specs.LinuxNamespaceType
	flag int
}

var namespaces = []namespace{
	{"net", specs.NetworkNamespace, unix.CLONE_NEWNET},
	{"ipc", specs.IPCNamespace, unix.CLONE_NEWIPC},
	{"uts", specs.UTSNamespace, unix.CLONE_NEWUTS},
}

// Any user of a pod may bind a low port and send a ping.
var defaultSysctls = [][2]string{
	{"net/ipv4/ip_unprivileged_port_start", "0"},
	{"net/ipv4/ping_group_range", "0 2147483647"},
}

// Shm is the pod's /dev/shm.
func (s Sandbox) Shm() string { return filepath.Join(s.Dir, "shm") }

// Namespaces lists what a container must join.
func (s Sandbox) Namespaces() []specs.LinuxNamespace {
	var all []specs.LinuxNamespace
	for _, ns := range namespaces {
		all = append(all, specs.LinuxNamespace{Type: ns.kind, Path: filepath.Join(s.Dir, ns.name)})
	}
	return all
}

// Network returns the path of the network namespace, or "" if it is gone.
func (s Sandbox) Network() string {
	if path := filepath.Join(s.Dir, "net"); pinned(path) {
		return path
	}
	return ""
}

// Exists reports whether anything of the sandbox is there.
func (s Sandbox) Exists() bool {
	_, err := os.Lstat(s.Dir)
	return err == nil
}

// Alive reports whether all its namespaces are there.
func (s Sandbox) Alive() bool {
	for _, ns := range s.Namespaces() {
		if !pinned(ns.Path) {
			return false
		}
	}
	return true
}

// pinned tells a namespace from the empty file that an unmount leaves.
func pinned(path string) bool {
	var stat unix.Statfs_t
	return unix.Statfs(path, &stat) == nil && stat.Type == unix.NSFS_MAGIC
}

// Create makes a sandbox that does not exist.
func (s Sandbox) Create(hostname string) error {
	if err := os.MkdirAll(s.Shm(), 0o700); err != nil {
		return err
	}
	if err := unix.Mount("shm", s.Shm(), "tmpfs", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, "mode=1777,size=65536k"); err != nil {
		return fmt.Errorf("mount /dev/shm: %w", err)
	}
	done := make(chan error)
	go func() {
		// Namespaces belong to a thread. It is never unlocked, so it ends with this goroutine.
		runtime.LockOSThread()
		done <- s.enterAndPin(hostname)
	}()
	return <-done
}

func (s Sandbox) enterAndPin(hostname string) error {
	for _, ns := range namespaces {
		pin := filepath.Join(s.Dir, ns.name)
		if err := unix.Unshare(ns.flag); err != nil {
			return fmt.Errorf("create %s namespace: %w", ns.kind, err)
		}
		if err := os.WriteFile(pin, nil, 0o400); err != nil {
			return err
		}
		if err := unix.Mount("/proc/thread-self/ns/"+ns.name, pin, "", unix.MS_BIND, ""); err != nil {
			return fmt.Errorf("pin %s namespace: %w", ns.kind, err)
		}
	}
	if err := unix.Sethostname([]byte(hostname)); err != nil {
		return fmt.Errorf("set hostname: %w", err)
	}
	for _, sysctl := range defaultSysctls {
		if err := os.WriteFile("/proc/sys/"+sysctl[0], []byte(sysctl[1]), 0); err != nil {
			return err
		}
	}
	if err := raiseLoopback(); err != nil {
		return fmt.Errorf("raise loopback: %w", err)
	}
	return nil
}

func raiseLoopback() error {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(socket) }()
	request, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_UP | unix.IFF_LOOPBACK | unix.IFF_RUNNING)
	return unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, request)
}

// Remove undoes as much of Create as was done.
func (s Sandbox) Remove() error {
	entries, err := os.ReadDir(s.Dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, entry := range entries {
		path := filepath.Join(s.Dir, entry.Name())
		if err := unix.Unmount(path, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW); err != nil && !errors.Is(err, unix.EINVAL) {
			return fmt.Errorf("unmount %s: %w", path, err)
		}
	}
	return os.RemoveAll(s.Dir)
}

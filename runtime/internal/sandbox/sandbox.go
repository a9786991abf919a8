// Package sandbox makes what a pod's containers share: namespaces, /dev/shm
// and the files that name the pod. Bind mounts keep the namespaces alive, so
// there is no pause container. Read [Sandbox] first, then [Store].
package sandbox

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"

	"podherd/lifecycle/podspec"
)

// Sandbox is a folder of mounts that last until reboot.
type Sandbox struct {
	Dir  string
	Spec *v1.PodSpec
	// Store may hold its mounts in the folder's place.
	Store *Store
}

type namespace struct {
	name string
	kind specs.LinuxNamespaceType
	flag int
}

// own lists the namespaces that Create makes. The others are the node's.
func (s Sandbox) own() (all []namespace) {
	if !s.Spec.HostNetwork {
		all = append(all, namespace{"net", specs.NetworkNamespace, unix.CLONE_NEWNET}, namespace{"uts", specs.UTSNamespace, unix.CLONE_NEWUTS})
	}
	if !s.Spec.HostIPC {
		all = append(all, namespace{"ipc", specs.IPCNamespace, unix.CLONE_NEWIPC})
	}
	return all
}

func (s Sandbox) sharesPIDs() bool {
	return s.Spec.ShareProcessNamespace != nil && *s.Spec.ShareProcessNamespace
}

func (s Sandbox) path(name string) string { return filepath.Join(s.Dir, name) }

// Shm is the pod's /dev/shm.
func (s Sandbox) Shm() string {
	if s.Spec.HostIPC {
		return "/dev/shm"
	}
	return s.path("shm")
}

// Pinned lists the namespaces that Create made.
func (s Sandbox) Pinned() (all []specs.LinuxNamespace) {
	for _, ns := range s.own() {
		all = append(all, specs.LinuxNamespace{Type: ns.kind, Path: s.path(ns.name)})
	}
	return all
}

// Namespaces is Pinned and the PID namespace that a container must join or make.
func (s Sandbox) Namespaces() []specs.LinuxNamespace {
	switch {
	case s.Spec.HostPID:
		return s.Pinned()
	case s.sharesPIDs():
		return append(s.Pinned(), specs.LinuxNamespace{Type: specs.PIDNamespace, Path: s.path("pid")})
	default:
		return append(s.Pinned(), specs.LinuxNamespace{Type: specs.PIDNamespace})
	}
}

// Network returns the path of the pod's own network namespace, or "" if there is none.
func (s Sandbox) Network() string {
	if path := s.find("net"); Pinned(path) {
		return path
	}
	return ""
}

// Exists reports whether anything of the sandbox is there.
func (s Sandbox) Exists() bool {
	_, err := os.Lstat(s.Dir)
	return err == nil || s.IsStored()
}

// Alive reports whether all its namespaces are there.
func (s Sandbox) Alive() bool {
	for _, ns := range s.own() {
		if !Pinned(s.find(ns.name)) {
			return false
		}
	}
	// A shared PID namespace ends with its PID 1, pinned or not, and so does a runtime's own kernel.
	if pid, err := os.ReadFile(s.path("holder")); err == nil || s.sharesPIDs() {
		pin, pinErr := os.Stat(s.path("pid"))
		live, liveErr := os.Stat("/proc/" + string(pid) + "/ns/pid")
		return pinErr == nil && liveErr == nil && os.SameFile(pin, live)
	}
	_, err := os.Lstat(s.Dir)
	return err == nil
}

// Pinned tells a namespace from the empty file that an unmount leaves.
func Pinned(path string) bool {
	var stat unix.Statfs_t
	return unix.Statfs(path, &stat) == nil && stat.Type == unix.NSFS_MAGIC
}

// Create makes a sandbox that does not exist.
func (s Sandbox) Create(hostname string) error {
	if err := os.MkdirAll(s.path("shm"), 0o700); err != nil {
		return err
	}
	if err := unix.Mount("shm", s.path("shm"), "tmpfs", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, "mode=1777,size=65536k"); err != nil {
		return fmt.Errorf("mount /dev/shm: %w", err)
	}
	return onOwnThread(func() error { return s.enterAndPin(hostname) })
}

func (s Sandbox) enterAndPin(hostname string) error {
	for _, ns := range s.own() {
		if err := unix.Unshare(ns.flag); err != nil {
			return fmt.Errorf("create %s namespace: %w", ns.kind, err)
		}
		if err := s.pin("thread-self", ns.name); err != nil {
			return err
		}
	}
	if !s.Spec.HostNetwork {
		if err := unix.Sethostname([]byte(hostname)); err != nil {
			return fmt.Errorf("set hostname %q: %w", hostname, err)
		}
		if err := setLoopbackUp(); err != nil {
			return fmt.Errorf("raise loopback: %w", err)
		}
	}
	return s.setSysctls()
}

func (s Sandbox) setSysctls() error {
	var all []v1.Sysctl
	if !s.Spec.HostNetwork { // any user of a pod may bind a low port and send a ping
		all = []v1.Sysctl{{Name: "net.ipv4.ip_unprivileged_port_start", Value: "0"}, {Name: "net.ipv4.ping_group_range", Value: "0 2147483647"}}
	}
	if s.Spec.SecurityContext != nil {
		all = append(all, s.Spec.SecurityContext.Sysctls...)
	}
	for _, sysctl := range all {
		if !podspec.OwnsSysctl(s.Spec, sysctl.Name) {
			return fmt.Errorf("sysctl %s would change the node itself", sysctl.Name)
		}
		if err := os.WriteFile(filepath.Join("/proc/sys", podspec.SysctlPath(sysctl.Name)), []byte(sysctl.Value), 0); err != nil {
			return fmt.Errorf("set sysctl %s to %q: %w", sysctl.Name, sysctl.Value, err)
		}
	}
	return nil
}

func (s Sandbox) pin(process, name string) error {
	if err := os.WriteFile(s.path(name), nil, 0o400); err != nil {
		return err
	}
	if err := unix.Mount("/proc/"+process+"/ns/"+name, s.path(name), "", unix.MS_BIND, ""); err != nil {
		return fmt.Errorf("pin %s namespace: %w", name, err)
	}
	return nil
}

// PinPIDs makes the namespace of which pid is PID 1 the one that containers share.
func (s Sandbox) PinPIDs(pid int) error {
	return errors.Join(s.pin(strconv.Itoa(pid), "pid"), os.WriteFile(s.path("holder"), []byte(strconv.Itoa(pid)), 0o600))
}

func setLoopbackUp() error {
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
	if err := s.removeFromStore(); err != nil {
		return err
	}
	entries, err := os.ReadDir(s.Dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, entry := range entries {
		path := s.path(entry.Name())
		if err := unix.Unmount(path, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW); err != nil && !errors.Is(err, unix.EINVAL) {
			return fmt.Errorf("unmount %s: %w", path, err)
		}
	}
	return os.RemoveAll(s.Dir)
}

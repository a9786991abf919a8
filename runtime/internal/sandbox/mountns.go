package sandbox

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"

	"golang.org/x/sys/unix"
)

// A mountNamespace is the file at which one is pinned. Its root is a tmpfs of its own, and it has none of the node's mounts.
type mountNamespace string

// create replaces whatever an interrupted call left.
func (m mountNamespace) create() error {
	pin := string(m)
	if err := errors.Join(m.remove(), os.WriteFile(pin, nil, 0o400)); err != nil {
		return err
	}
	// The kernel pins a mount namespace only on a mount that does not propagate.
	if err := errors.Join(unix.Mount(pin, pin, "", unix.MS_BIND, ""), unix.Mount("", pin, "", unix.MS_PRIVATE, "")); err != nil {
		return fmt.Errorf("make %s private: %w", pin, err)
	}
	// And only one with a higher number than the agent's own. Some kernels give each CPU a range of numbers.
	var err error
	for cpu := range runtime.NumCPU() {
		var made *os.File
		if err = onOwnThread(func() (err error) {
			moveToCPU(cpu)
			made, err = enterEmptyNamespace(filepath.Dir(pin))
			return err
		}); err != nil {
			return err
		}
		err = unix.Mount(fmt.Sprintf("/proc/self/fd/%d", made.Fd()), pin, "", unix.MS_BIND, "")
		if _ = made.Close(); err == nil {
			return nil
		}
	}
	return fmt.Errorf("pin a mount namespace at %s: %w", pin, err)
}

// moveToCPU binds the thread to the nth of the CPUs that it may use, if there are that many.
func moveToCPU(n int) {
	var allowed, one unix.CPUSet
	_ = unix.SchedGetaffinity(0, &allowed)
	for cpu := 0; allowed.Count() > 0; cpu++ {
		if allowed.IsSet(cpu) {
			if allowed.Clear(cpu); n == 0 {
				one.Set(cpu)
				_ = unix.SchedSetaffinity(0, &one)
				return
			}
			n--
		}
	}
}

// enterEmptyNamespace needs any folder to build the new root on. The node sees no change there.
func enterEmptyNamespace(dir string) (*os.File, error) {
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		return nil, fmt.Errorf("create a mount namespace: %w", err)
	}
	made, err := os.Open("/proc/thread-self/ns/mnt")
	if err != nil {
		return nil, err
	}
	for _, step := range []func() error{
		func() error { return unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, "") },
		func() error { return unix.Mount("sandboxes", dir, "tmpfs", 0, "mode=700") },
		func() error { return unix.Chdir(dir) },
		func() error { return unix.PivotRoot(".", ".") },
		func() error { return unix.Unmount(".", unix.MNT_DETACH) }, // the old root, which would keep the node's disks in use
	} {
		if err := step(); err != nil {
			return nil, errors.Join(fmt.Errorf("empty a mount namespace: %w", err), made.Close())
		}
	}
	return made, nil
}

// enter calls do on a thread for which "/" is the namespace's root.
func (m mountNamespace) enter(do func() error) error {
	pin, err := os.Open(string(m))
	if err != nil {
		return err
	}
	defer pin.Close()
	return onOwnThread(func() error {
		if err := unix.Unshare(unix.CLONE_FS); err != nil {
			return os.NewSyscallError("unshare", err)
		} else if err := unix.Setns(int(pin.Fd()), unix.CLONE_NEWNS); err != nil {
			return fmt.Errorf("enter %s: %w", m, err)
		}
		return do()
	})
}

func (m mountNamespace) remove() error {
	for unix.Unmount(string(m), unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW) == nil { // the pin, then the mount below it
	}
	if err := os.Remove(string(m)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// mountCopies are mounts on their way from one namespace to another, by their names in a folder.
type mountCopies map[string]*os.File

func (c mountCopies) take(dir string, names []string) error {
	for _, name := range names {
		fd, err := unix.OpenTree(unix.AT_FDCWD, filepath.Join(dir, name), unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
		if err != nil {
			return fmt.Errorf("copy the mount %s: %w", name, err)
		}
		c[name] = os.NewFile(uintptr(fd), name)
	}
	return nil
}

func (c mountCopies) mountIn(dir string) error {
	for name, tree := range c {
		if err := unix.MoveMount(int(tree.Fd()), "", unix.AT_FDCWD, filepath.Join(dir, name), unix.MOVE_MOUNT_F_EMPTY_PATH); err != nil {
			return fmt.Errorf("mount %s: %w", name, err)
		}
	}
	return nil
}

func (c mountCopies) close() {
	for _, tree := range c {
		_ = tree.Close()
	}
}

// Package cgroup gives each pod a parent cgroup, on cgroup v1 or v2, through
// systemd where that is PID 1, and limits all pods together. It also reads what a
// container has used. Calls to systemd block for a minute at most. Read [Driver] first.
package cgroup

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	mountPoint = "/sys/fs/cgroup"
	rootName   = "podherd"
	// privilegedPrefix begins the name of a privileged container's systemd scope.
	privilegedPrefix = rootName + "_privileged"
)

// Driver is how cgroups are made on this machine.
type Driver struct {
	Systemd bool
	V2      bool
	// CPU, Memory, Swap and PIDs say what the kernel can limit.
	CPU, Memory, Swap, PIDs bool
	Node                    NodeLimits
}

// Detect looks at the machine.
func Detect() Driver {
	var stat unix.Statfs_t
	_, err := os.Stat("/run/systemd/system")
	d := Driver{Systemd: err == nil, V2: unix.Statfs(mountPoint, &stat) == nil && stat.Type == unix.CGROUP2_SUPER_MAGIC}
	if d.V2 {
		text, _ := os.ReadFile(mountPoint + "/cgroup.controllers")
		controllers := strings.Fields(string(text))
		// runc ignores a swap limit of zero that the kernel has no file for.
		d.CPU, d.Memory, d.Swap = slices.Contains(controllers, "cpu"), slices.Contains(controllers, "memory"), true
		d.PIDs = slices.Contains(controllers, "pids")
		return d
	}
	has := func(file string) bool { return unix.Access(filepath.Join(mountPoint, file), unix.F_OK) == nil }
	d.CPU, d.Memory, d.Swap = has("cpu/cpu.shares"), has("memory/memory.limit_in_bytes"), has("memory/memory.memsw.limit_in_bytes")
	d.PIDs = has("pids/cgroup.procs")
	return d
}

// ContainerPath is the cgroupsPath of a container's OCI spec.
func (d Driver) ContainerPath(uid, id string, privileged bool) string {
	if d.Systemd && privileged {
		// Another prefix avoids the OOMPolicy of sharedUnits, under which systemd would
		// kill the container for an OOM in any cgroup that the container makes itself.
		return podSlice(uid) + ":" + privilegedPrefix + ":" + id
	} else if d.Systemd {
		return podSlice(uid) + ":" + rootName + ":" + id
	}
	return d.PlainPath(uid, id)
}

// PlainPath is ContainerPath for a runtime that does not go through systemd.
func (d Driver) PlainPath(uid, id string) string { return filepath.Join(d.podPath(uid), id) }

// containerNames lists what a container's cgroup may be called, below its pod's.
func (d Driver) containerNames(id string) []string {
	if d.Systemd {
		return []string{rootName + "-" + id + ".scope", privilegedPrefix + "-" + id + ".scope", id}
	}
	return []string{id}
}

// topPath is the cgroup above all pods.
func (d Driver) topPath() string { return filepath.Dir(d.podPath("")) }

// dir is the folder in which a controller has a cgroup's files.
func (d Driver) dir(controller, path string) string {
	if d.V2 {
		return filepath.Join(mountPoint, path)
	}
	return filepath.Join(mountPoint, controller, path)
}

func (d Driver) podPath(uid string) string {
	if d.Systemd {
		return filepath.Join("/", rootSlice, podSlice(uid))
	}
	return filepath.Join("/", rootName, "pod"+uid)
}

// Create makes a pod's cgroup. It refuses a limit that the kernel cannot enforce.
func (d Driver) Create(ctx context.Context, uid string, limits Limits) error {
	switch {
	case limits.Memory > 0 && !d.Memory:
		return errors.New("cannot enforce a memory limit: the kernel's memory cgroup is off; boot with cgroup_enable=memory")
	case limits.Quota > 0 && !d.CPU:
		return errors.New("cannot enforce a CPU limit: the kernel's cpu cgroup is off")
	case !d.Systemd:
		limits.PIDs = d.Node.PodPIDs
		return errors.Join(d.writeLimits(d.topPath(), d.Node.AllPods), d.writeLimits(d.podPath(uid), limits))
	}
	// The pod's file comes last, so that a systemd which has found it has found the others.
	if err := errors.Join(writeUnits(d.sharedUnits()), writeUnit(filepath.Join(unitDir, podSlice(uid)), d.sliceUnit(limits))); err != nil {
		return err
	}
	return startSlice(ctx, podSlice(uid))
}

// Remove kills whatever is left in a pod's cgroup and deletes it.
func (d Driver) Remove(ctx context.Context, uid string) error {
	if d.Systemd {
		if err := stopSlice(ctx, podSlice(uid)); err != nil {
			return err
		}
	}
	dirs, err := d.inEachHierarchy(d.podPath(uid))
	for _, dir := range dirs {
		err = errors.Join(err, removeTree(dir))
	}
	if err != nil {
		return fmt.Errorf("remove cgroup: %w", err)
	}
	return nil
}

// RemoveTop deletes the cgroup above all pods, unless another agent has pods in it.
func (d Driver) RemoveTop(ctx context.Context) error {
	dirs, err := d.inEachHierarchy(d.topPath())
	if err != nil {
		return err
	}
	for _, dir := range dirs {
		entries, err := readDir(dir)
		if err != nil || slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return strings.HasPrefix(e.Name(), "pod") }) {
			return err
		}
	}
	if d.Systemd {
		if err := errors.Join(stopSlice(ctx, rootSlice), removeDropIns()); err != nil {
			return err
		}
	}
	for _, dir := range dirs {
		_ = unix.Rmdir(dir) // fails if another agent has just used it
	}
	return nil
}

// inEachHierarchy returns the folders that a cgroup may have: one on v2, and one for each controller on v1.
func (d Driver) inEachHierarchy(path string) (dirs []string, err error) {
	if d.V2 {
		return []string{filepath.Join(mountPoint, path)}, nil
	}
	entries, err := readDir(mountPoint)
	for _, entry := range entries {
		if !entry.Type().IsRegular() {
			dirs = append(dirs, filepath.Join(mountPoint, entry.Name(), path))
		}
	}
	return dirs, err
}

// readDir returns nothing for a folder that does not exist.
func readDir(dir string) ([]fs.DirEntry, error) {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return entries, err
}

func removeTree(dir string) error {
	entries, err := readDir(dir)
	for _, entry := range entries {
		if entry.IsDir() && err == nil {
			err = removeTree(filepath.Join(dir, entry.Name()))
		}
	}
	if err != nil || len(entries) == 0 { // a cgroup that exists has files
		return err
	}
	for deadline := time.Now().Add(2 * time.Second); ; time.Sleep(10 * time.Millisecond) {
		err := os.Remove(dir)
		if err == nil || errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		if !errors.Is(err, unix.EBUSY) || time.Now().After(deadline) {
			return err
		}
		members, _ := os.ReadFile(filepath.Join(dir, "cgroup.procs"))
		for word := range strings.FieldsSeq(string(members)) {
			if pid, _ := strconv.Atoi(word); pid > 1 {
				_ = unix.Kill(pid, unix.SIGKILL)
			}
		}
	}
}

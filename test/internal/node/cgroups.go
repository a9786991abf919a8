package node

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"
)

const cgroupRoot = "/sys/fs/cgroup"

// A hierarchy is one mounted tree of cgroups.
type hierarchy struct {
	controllers string // empty for cgroup v2
	mount       string
	current     string // the folder of this process's cgroup
}

func hierarchies() ([]hierarchy, error) {
	text, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return nil, err
	}
	onlyV2 := exists(cgroupRoot + "/cgroup.controllers")
	var all []hierarchy
	for line := range strings.Lines(string(text)) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		h := hierarchy{controllers: fields[1]}
		switch {
		case h.controllers != "":
			h.mount = filepath.Join(cgroupRoot, strings.TrimPrefix(h.controllers, "name="))
		case onlyV2:
			h.mount = cgroupRoot
		default:
			h.mount = cgroupRoot + "/unified"
		}
		// Inside a container, a mount may begin at our own cgroup.
		if h.current = filepath.Join(h.mount, fields[2]); !exists(h.current) {
			h.current = h.mount
		}
		if exists(h.mount) {
			all = append(all, h)
		}
	}
	return all, nil
}

// cgroups are the node's own, one in each hierarchy.
type cgroups []struct{ folder, cameFrom string }

func newCgroups(name string) (cgroups, error) {
	all, err := hierarchies()
	if err != nil {
		return nil, err
	}
	var made cgroups
	for _, h := range all {
		parent := h.current
		if h.mount == cgroupRoot {
			// On v2, no cgroup with processes but the root can hand controllers down.
			parent = h.mount
		}
		folder := filepath.Join(parent, name)
		if err := os.Mkdir(folder, 0o755); err != nil {
			return made, err
		}
		made = append(made, cgroups{{folder, h.current}}...)
		if strings.Contains(h.controllers, "cpuset") {
			for _, file := range []string{"/cpuset.cpus", "/cpuset.mems"} {
				value, err := os.ReadFile(parent + file)
				if err := errors.Join(err, os.WriteFile(folder+file, value, 0)); err != nil {
					return made, err
				}
			}
		}
	}
	return made, nil
}

func join(folder string) error { return os.WriteFile(folder+"/cgroup.procs", []byte("0"), 0) }

func (c cgroups) enter() (err error) {
	for _, group := range c {
		err = errors.Join(err, join(group.folder))
	}
	return err
}

func (c cgroups) leave() (err error) {
	for _, group := range c {
		err = errors.Join(err, join(group.cameFrom))
	}
	return err
}

// thaw lets go of what runc had frozen when it was killed: on v1, frozen processes cannot die.
func (c cgroups) thaw() {
	for _, group := range c {
		for _, folder := range append(subfolders(group.folder), group.folder) {
			if state := folder + "/freezer.state"; exists(state) {
				_ = os.WriteFile(state, []byte("THAWED"), 0)
			}
		}
	}
}

func (c cgroups) remove() error {
	err := c.leave()
	for _, group := range c {
		err = errors.Join(err, removeCgroups(append(subfolders(group.folder), group.folder)))
	}
	return err
}

// removeCgroups waits out the moment for which a dead process still counts as a member.
func removeCgroups(folders []string) error {
	deadline := time.Now().Add(Timeout)
	for _, folder := range folders {
		err := os.Remove(folder)
		for errors.Is(err, syscall.EBUSY) && time.Now().Before(deadline) {
			time.Sleep(pollInterval)
			err = os.Remove(folder)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// subfolders lists all folders below root, children before their parents.
func subfolders(root string) []string {
	var folders []string
	_ = filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && path != root {
			folders = append(folders, path)
		}
		return nil
	})
	slices.Reverse(folders)
	return folders
}

// mountCgroups shows the node its own cgroups as if they were the whole machine's.
func mountCgroups(all []hierarchy) error {
	if all[len(all)-1].mount == cgroupRoot {
		return mountCgroupV2()
	}
	if err := mountNew("tmpfs", cgroupRoot, "mode=755"); err != nil {
		return err
	}
	for _, h := range all {
		kind := "cgroup"
		if h.controllers == "" {
			kind = "cgroup2"
		}
		if err := mountNew(kind, h.mount, h.controllers); err != nil {
			return err
		}
		if names := strings.Split(h.controllers, ","); len(names) > 1 {
			for _, name := range names {
				if err := os.Symlink(h.controllers, filepath.Join(cgroupRoot, name)); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

func mountCgroupV2() error {
	if err := mountNew("cgroup2", cgroupRoot, ""); err != nil {
		return err
	}
	// The node's root is not the real one, so it must be empty to hand controllers down.
	const leaf = cgroupRoot + "/init"
	if err := errors.Join(os.Mkdir(leaf, 0o755), join(leaf)); err != nil {
		return err
	}
	controllers, err := os.ReadFile(cgroupRoot + "/cgroup.controllers")
	for name := range strings.FieldsSeq(string(controllers)) {
		err = errors.Join(err, os.WriteFile(cgroupRoot+"/cgroup.subtree_control", []byte("+"+name), 0))
	}
	return err
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

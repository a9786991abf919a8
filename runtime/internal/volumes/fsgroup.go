package volumes

import (
	"errors"
	"fmt"
	"strconv"

	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"

	"podherd/internal/deadline"
)

// The permissions that fsGroup adds to a file.
const (
	readWrite = 0o660
	readOnly  = 0o440
)

func (s Set) fsGroup() (gid int, set bool) {
	if context := s.Pod.Spec.SecurityContext; context != nil && context.FSGroup != nil {
		return int(*context.FSGroup), true
	}
	return 0, false
}

// applyFSGroup applies fsGroup to dir and all that is in it.
func (s Set) applyFSGroup(dir string, permissions uint32, step deadline.Step) error {
	gid, set := s.fsGroup()
	if !set {
		return nil
	}
	if err := (groupAccess{uint32(gid), permissions}).apply(unix.AT_FDCWD, dir+"/.", step); err != nil {
		return fmt.Errorf("apply fsGroup: %w", err)
	}
	return nil
}

// applyClaimFSGroup is applyFSGroup under the pod's fsGroupChangePolicy. For a folder that podherd
// provides the default is OnRootMismatch, since a database refuses data that has been opened to the group.
func (s Set) applyClaimFSGroup(dir string, provided bool, step deadline.Step) error {
	gid, set := s.fsGroup()
	if !set {
		return nil
	}
	policy := v1.FSGroupChangeAlways
	if written := s.Pod.Spec.SecurityContext.FSGroupChangePolicy; written != nil {
		policy = *written
	} else if provided {
		policy = v1.FSGroupChangeOnRootMismatch
	}
	var root unix.Stat_t
	if policy == v1.FSGroupChangeOnRootMismatch && unix.Stat(dir, &root) == nil && (groupAccess{uint32(gid), readWrite}).isSet(&root) {
		return nil
	}
	return s.applyFSGroup(dir, readWrite, step)
}

type groupAccess struct{ gid, permissions uint32 }

func (g groupAccess) mode(stat *unix.Stat_t) uint32 {
	switch stat.Mode & unix.S_IFMT {
	case unix.S_IFLNK:
		return stat.Mode
	case unix.S_IFDIR:
		return stat.Mode | g.permissions | 0o110 | unix.S_ISGID
	}
	return stat.Mode | g.permissions
}

func (g groupAccess) isSet(stat *unix.Stat_t) bool {
	return stat.Gid == g.gid && stat.Mode == g.mode(stat)
}

// apply works through descriptors, since another pod may be swapping files for
// links meanwhile. A folder comes last, so a root that matches means a finished walk.
func (g groupAccess) apply(parent int, name string, step deadline.Step) error {
	if err := step(); err != nil {
		return err
	}
	fd, stat, err := openEntry(parent, name)
	if errors.Is(err, unix.ENOENT) {
		return nil
	} else if err != nil {
		return fmt.Errorf("%q: %w", name, err)
	}
	defer func() { _ = unix.Close(fd) }()
	if stat.Mode&unix.S_IFMT == unix.S_IFDIR {
		err := eachEntry(fd, ".", step, func(_ int, name string) error { return g.apply(fd, name, step) })
		if err != nil && !errors.Is(err, unix.ENOENT) {
			return err
		}
	}
	if g.isSet(&stat) {
		return nil
	}
	if err = unix.Fchownat(fd, "", -1, int(g.gid), unix.AT_EMPTY_PATH); err == nil && stat.Mode&unix.S_IFMT != unix.S_IFLNK {
		err = unix.Chmod(fdPath(fd), g.mode(&stat)&^unix.S_IFMT)
	}
	if err != nil {
		return fmt.Errorf("%q: %w", name, err)
	}
	return nil
}

// openEntry holds on to a file of any type without opening it, and to a link itself.
func openEntry(parent int, name string) (fd int, stat unix.Stat_t, err error) {
	if fd, err = unix.Openat(parent, name, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0); err != nil {
		return -1, stat, err
	}
	if err = unix.Fstat(fd, &stat); err != nil {
		return -1, stat, errors.Join(err, unix.Close(fd))
	}
	return fd, stat, nil
}

func fdPath(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }

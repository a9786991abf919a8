package volumes

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"

	"podherd/internal/deadline"
	"podherd/lifecycle/podspec"
	"podherd/runtime/internal/podconfig"
)

// No error here quotes a path, since an expanded one may hold a secret.
var errOutside = errors.New("it leads out of the volume")

func subPath(mount v1.VolumeMount, env *podconfig.Env) (string, error) {
	sub, missing, left := mount.SubPath, []string(nil), int64(unix.PathMax)
	if mount.SubPathExpr != "" {
		sub = podspec.Expand(mount.SubPathExpr, func(name string) (string, bool) {
			value, _ := env.Lookup(name)
			if value == "" {
				missing = append(missing, name)
			}
			left -= int64(len(value))
			return value, left >= 0
		})
	}
	if left < 0 {
		return "", fmt.Errorf("it is longer than %d bytes with its variables expanded", unix.PathMax)
	} else if missing != nil {
		return "", fmt.Errorf("missing value for %s", strings.Join(missing, ", "))
	} else if filepath.IsAbs(sub) || slices.Contains(strings.Split(sub, "/"), "..") {
		return "", errors.New(`it must be a relative path with no ".." in it`)
	}
	return sub, nil
}

// bindSubPath mounts a place inside the volume at target. What is mounted is
// the very file that was checked, so no container can swap it meanwhile.
func bindSubPath(volume, sub, target string, step deadline.Step) error {
	fd, stat, err := openInside(volume, sub, true)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(fd) }()
	if err := step(); err != nil { // too late: the run may have been released
		return err
	}
	if err := makeMountPoint(target, stat.Mode&unix.S_IFMT == unix.S_IFDIR); err != nil {
		return err
	}
	return os.NewSyscallError("mount", unix.Mount(fdPath(fd), target, "", unix.MS_BIND, ""))
}

// openInside resolves links, and then walks to the result without following
// any. With create, what is missing becomes folders with the volume's mode.
func openInside(volume, sub string, create bool) (int, unix.Stat_t, error) {
	volume, err := filepath.EvalSymlinks(volume)
	if err != nil {
		return -1, unix.Stat_t{}, err
	}
	resolved, err := resolve(filepath.Join(volume, sub))
	if err != nil {
		return -1, unix.Stat_t{}, err
	}
	inside, err := filepath.Rel(volume, resolved)
	if err != nil || !filepath.IsLocal(inside) {
		return -1, unix.Stat_t{}, errOutside
	}
	fd, stat, err := openEntry(unix.AT_FDCWD, volume)
	mode := stat.Mode &^ unix.S_IFMT
	for name := range strings.SplitSeq(inside, "/") {
		if err != nil || name == "." {
			break
		}
		parent := fd
		fd, stat, err = openOrMakeFolder(parent, name, create, mode)
		_ = unix.Close(parent)
	}
	return fd, stat, err
}

func openOrMakeFolder(parent int, name string, create bool, mode uint32) (int, unix.Stat_t, error) {
	fd, stat, err := openEntry(parent, name)
	made := create && errors.Is(err, unix.ENOENT)
	if made {
		if err = unix.Mkdirat(parent, name, 0o700); err == nil || errors.Is(err, unix.EEXIST) {
			made = err == nil
			fd, stat, err = openEntry(parent, name)
		}
	}
	if err != nil {
		return -1, stat, err
	}
	if kind := stat.Mode & unix.S_IFMT; kind == unix.S_IFLNK {
		err = errors.New("it has a link that leads nowhere, or that has just changed")
	} else if made && kind == unix.S_IFDIR {
		err = unix.Chmod(fdPath(fd), mode)
	}
	if err != nil {
		return -1, stat, errors.Join(err, unix.Close(fd))
	}
	return fd, stat, nil
}

// resolve follows the links in as much of path as exists.
func resolve(path string) (string, error) {
	resolved, err := filepath.EvalSymlinks(path)
	if errors.Is(err, fs.ErrNotExist) && path != "/" {
		resolved, err = resolve(filepath.Dir(path))
		return filepath.Join(resolved, filepath.Base(path)), err
	} else if named, ok := errors.AsType[*fs.PathError](err); ok {
		return "", named.Err
	}
	return resolved, err
}

package volumes

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	v1 "k8s.io/api/core/v1"

	"podherd/internal/deadline"
	"podherd/internal/projection"
	"podherd/internal/subpath"
	"podherd/lifecycle/podspec"
	"podherd/runtime/internal/podconfig"
)

// An update replaces every file and folder of a volume, and the kernel drops the
// mounts on what is deleted. So no mount is made from or into the volume that a
// pod's containers share. A run that needs one gets a copy of its own, in memory:
// of a subPath as it is now, or of the whole volume, which is then updated too.

// copyDir is where a run has the copy for its container's i-th mount.
func (s Set) copyDir(run, container string, i int) string {
	return filepath.Join(s.runDir(run), "copies", container, strconv.Itoa(i))
}

// holdsFiles is also true of such a volume as a debug pod borrows it.
func (s Set) holdsFiles(name string) bool {
	volume, err := s.owner().Named(name)
	return err == nil && projection.Of(volume) != nil
}

// owner is the Set of a debug pod's target, as far as its spec goes.
func (s Set) owner() Set {
	if s.Target != nil {
		s.Pod = s.Target
	}
	return s
}

// copyFiles makes a copy at dir with the mount points in it, and returns what to mount.
func (s Set) copyFiles(m *mounted, points []mountPoint, dir string) (source string, err error) {
	var missing error
	if err := inOwnFolder(s.Path(m.volume), func(step deadline.Step) error {
		files, err := s.presentFiles(m.volume, step)
		if err != nil {
			return err
		}
		if err := mountTmpfs(dir, 0); err != nil { // it needs no size: containers only read it
			return err
		}
		if m.sub == "." {
			return s.owner().writeLiveCopy(dir, files, points, step)
		}
		missing = subpath.Check(m.volume.Name, m.SubPath+m.SubPathExpr, m.sub, slices.Collect(maps.Keys(files)))
		return s.owner().writeFixedCopy(dir, m.sub, files, points, step)
	}); err != nil {
		return "", err
	}
	if missing != nil && s.Warn != nil {
		s.Warn(subpath.EventReason, subpath.EventMessage(m.container, missing))
	}
	if m.sub == "." {
		return dir, nil
	}
	return filepath.Join(dir, fixedCopy), nil
}

// presentFiles returns what a volume should hold, or what it does hold if a source has gone.
func (s Set) presentFiles(volume v1.Volume, step deadline.Step) (podconfig.Files, error) {
	if projected := projection.Of(volume); projected != nil {
		if files, err := s.Files(projected); err == nil {
			return files, nil
		}
	}
	root, err := os.OpenRoot(s.Path(volume))
	if err != nil {
		return nil, err
	}
	defer func() { _ = root.Close() }()
	files := podconfig.Files{}
	return files, fs.WalkDir(root.FS(), dataLink, func(name string, _ fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		info, err := root.Stat(name)
		if err != nil || !info.Mode().IsRegular() {
			return err
		}
		data, err := readInside(root.Name(), name, info.Size())
		files[strings.TrimPrefix(name, dataLink+"/")] = podconfig.File{Data: data, Mode: info.Mode().Perm(), User: int(info.Sys().(*syscall.Stat_t).Uid)}
		return errors.Join(err, step())
	})
}

// fixedCopy is the name of a subPath's file or folder in its copy.
const fixedCopy = "subPath"

func (s Set) writeFixedCopy(dir, sub string, files podconfig.Files, points []mountPoint, step deadline.Step) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer func() { _ = root.Close() }()
	for name, file := range files {
		name, selected := subpath.Selects(sub, name)
		if selected && name == "." && len(points) > 0 {
			return errFileHasMounts
		}
		if selected && !slices.ContainsFunc(points, func(p mountPoint) bool { return overlap(name, p.name) }) {
			if err := errors.Join(writeFile(root, path.Join(fixedCopy, name), file), step()); err != nil {
				return err
			}
		}
	}
	err = makeFolders(root, fixedCopy) // if nothing was selected
	for _, point := range points {
		err = errors.Join(err, mountPoint{path.Join(fixedCopy, point.name), point.folder}.make(root))
	}
	return errors.Join(err, s.applyFSGroup(dir, readOnly, step))
}

// writeLiveCopy makes the mount points first, so that they take the place of the links to their names.
func (s Set) writeLiveCopy(dir string, files podconfig.Files, points []mountPoint, step deadline.Step) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer func() { _ = root.Close() }()
	for _, point := range points {
		if strings.HasPrefix(point.name, "..") {
			return fmt.Errorf(`cannot mount at %q: names that begin with ".." are the volume's own`, point.name)
		} else if err := point.make(root); err != nil {
			return err
		}
	}
	if err := s.applyFSGroup(dir, readOnly, step); err != nil {
		return err
	}
	return s.writeFiles(root, files, inherited{}, step)
}

// liveCopies returns the folders of the copies that follow a volume, and the containers that have any copy.
func (s Set) liveCopies(volume string) (dirs []string, containers map[string]bool) {
	runs, _ := os.ReadDir(s.runDir("")) // there is none until a run needs it
	containers = map[string]bool{}
	for _, c := range append(podspec.Containers(&s.Pod.Spec), podspec.Ephemerals(&s.Pod.Spec)...) {
		for i, mount := range c.VolumeMounts {
			for _, run := range runs {
				if dir := s.copyDir(run.Name(), c.Name, i); mount.Name == volume && exists(dir) {
					containers[c.Name] = true
					if exists(filepath.Join(dir, dataLink)) {
						dirs = append(dirs, dir)
					}
				}
			}
		}
	}
	return dirs, containers
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// overlap reports whether one path is the other, or lies below it.
func overlap(a, b string) bool { return Within(a, b) || Within(b, a) }

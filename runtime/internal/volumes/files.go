package volumes

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"

	"podherd/internal/deadline"
	"podherd/internal/projection"
	"podherd/runtime/internal/podconfig"
)

// A volume's files are in a folder named after the time. dataLink leads to it,
// and each top-level name leads through dataLink. Programs that reload their
// configuration watch for exactly these names.
const (
	dataLink    = "..data"
	tmpDataLink = "..data_tmp"
)

func (s Set) setUpFiles(volume v1.Volume, dir string, step deadline.Step) (err error) {
	if onDisk(volume) {
		err = errors.Join(os.RemoveAll(dir), os.MkdirAll(dir, 0o700)) // a power cut may have left half of it
	} else {
		err = mountTmpfs(dir, s.memorySize(nil))
	}
	if err != nil {
		return err
	}
	if err := errors.Join(os.Chmod(dir, 0o777), s.applyFSGroup(dir, readOnly, step)); err != nil {
		return err
	}
	files, err := s.Files(projection.Of(volume))
	if err != nil {
		return err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer func() { _ = root.Close() }()
	return s.writeFiles(root, files, inherited{}, step)
}

// Refresh brings the files of the volumes that are set up in line with their
// sources. A volume whose source is missing keeps its files, and so, with no error, does one whose source is not known yet.
func (s Set) Refresh() error {
	var failures []error
	for _, volume := range s.used() {
		if projection.Of(volume) == nil {
			continue
		}
		err := inOwnFolder(s.Path(volume), func(step deadline.Step) error { return s.refresh(volume, step) })
		if err != nil && !errors.Is(err, podconfig.ErrNotKnown) && !errors.Is(err, fs.ErrNotExist) { // the latter: taken down meanwhile
			failures = append(failures, setUpError(volume, err))
		}
	}
	return errors.Join(failures...)
}

// refresh updates a volume, and the copies that follow it.
func (s Set) refresh(volume v1.Volume, step deadline.Step) error {
	if _, err := os.Lstat(path.Join(s.Path(volume), dataLink)); err != nil {
		return err
	}
	files, err := s.Files(projection.Of(volume))
	if err != nil {
		return err
	}
	copies, hasCopy := s.liveCopies(volume.Name)
	in, err := s.inheritedMounts(volume, hasCopy)
	if err != nil {
		return err
	}
	err = s.updateFiles(s.Path(volume), files, in, step)
	for _, dir := range copies {
		err = cmp.Or(err, s.updateFiles(dir, files, inherited{}, step))
	}
	return err
}

// updateFiles passes over a folder that is taken down meanwhile.
func (s Set) updateFiles(dir string, files podconfig.Files, in inherited, step deadline.Step) error {
	// Held open, the volume stays the target even if it is unmounted.
	root, err := os.OpenRoot(dir)
	if err == nil {
		defer func() { _ = root.Close() }()
		if _, err = root.Readlink(dataLink); err == nil {
			err = s.writeFiles(root, files, in, step)
		}
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// writeFiles must run in the volume's [inOwnFolder]. A lock on the folder itself would be one that a container can take.
func (s Set) writeFiles(root *os.Root, files podconfig.Files, in inherited, step deadline.Step) error {
	files, covered := in.writeCovered(root, files)
	current, _ := root.Readlink(dataLink) // there is none at first
	if current == "" || !hasFiles(root, current, files, in, step) {
		current = time.Now().UTC().Format("..2006_01_02_15_04_05.") + rand.Text()[:10]
		if err := s.writeVersion(root, current, files, in, step); err != nil {
			return errors.Join(err, root.RemoveAll(current))
		}
	}
	// Also when unchanged: a crash may have come before these.
	if err := updateLinks(root, ".", slices.AppendSeq(slices.Collect(maps.Keys(files)), maps.Keys(in.points))); err != nil {
		return err
	}
	return errors.Join(covered, removeVersions(root, func(version string) bool { return version == current || in.uses(version) }))
}

// hasFiles reports whether a version has these files and mount points, and no others.
func hasFiles(root *os.Root, version string, files podconfig.Files, in inherited, step deadline.Step) bool {
	count := 0
	err := fs.WalkDir(root.FS(), version, func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		inside := strings.TrimPrefix(name, version+"/")
		want, wanted := files[inside]
		switch _, isPoint := in.points[inside]; {
		case isPoint && entry.IsDir():
			count++
			return fs.SkipDir
		case entry.IsDir():
			return nil
		case !isPoint && (!wanted || !entry.Type().IsRegular() || !hasContent(root, name, want.Data)):
			return fs.ErrInvalid
		}
		count++
		return step()
	})
	return err == nil && count == len(files)+len(in.points)
}

// hasContent is also false of a file on which a container holds a lease: a new version needs no wait.
func hasContent(root *os.Root, name string, want []byte) bool {
	file, err := onlyRegular(root.OpenFile(name, os.O_RDONLY|unix.O_NONBLOCK, 0))
	if err != nil {
		return false
	}
	defer func() { _ = file.Close() }()
	data, err := io.ReadAll(io.LimitReader(file, int64(len(want))+1))
	return err == nil && bytes.Equal(data, want)
}

func (s Set) writeVersion(root *os.Root, version string, files podconfig.Files, in inherited, step deadline.Step) error {
	if err := makeFolders(root, version); err != nil {
		return err
	}
	for name, file := range files {
		if err := errors.Join(writeFile(root, path.Join(version, name), file), step()); err != nil {
			return err
		}
	}
	for point, holder := range in.points {
		name := path.Join(version, point)
		if err := errors.Join(makeFolders(root, path.Dir(name)), root.Symlink(linkText(name, path.Join(holder, point)), name)); err != nil {
			return err
		}
	}
	if err := errors.Join(s.applyFSGroup(path.Join(root.Name(), version), readOnly, step), root.RemoveAll(tmpDataLink), root.Symlink(version, tmpDataLink)); err != nil {
		return err
	}
	return root.Rename(tmpDataLink, dataLink)
}

func writeFile(root *os.Root, name string, file podconfig.File) error {
	if err := makeFolders(root, path.Dir(name)); err != nil {
		return err
	}
	return errors.Join(root.WriteFile(name, file.Data, 0o600), root.Lchown(name, file.User, -1), root.Chmod(name, file.Mode))
}

// makeFolders gives new folders their mode whatever the umask.
func makeFolders(root *os.Root, name string) error {
	if _, err := root.Stat(name); !errors.Is(err, fs.ErrNotExist) || name == "." {
		return err
	}
	if err := makeFolders(root, path.Dir(name)); err != nil {
		return err
	}
	return errors.Join(root.Mkdir(name, 0o755), root.Chmod(name, 0o755))
}

// linkText is what a link at name must say to lead to target. Both are in one volume.
func linkText(name, target string) string {
	return strings.Repeat("../", strings.Count(name, "/")) + target
}

// updateLinks gives dir a link for each of its names among files, and removes the others. Mount
// points stay, and so do the folders that lead to them, which get links of their own.
func updateLinks(root *os.Root, dir string, files []string) error {
	below := map[string][]string{}
	for _, file := range files {
		top, rest, inFolder := strings.Cut(file, "/")
		if inFolder {
			below[top] = append(below[top], rest)
		} else if below[top] == nil {
			below[top] = []string{}
		}
	}
	for top := range below {
		name := path.Join(dir, top)
		if err := root.Symlink(linkText(name, path.Join(dataLink, name)), name); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	entries, err := fs.ReadDir(root.FS(), dir)
	for _, entry := range entries {
		switch name := path.Join(dir, entry.Name()); {
		case entry.IsDir() && !isVersion(name):
			err = errors.Join(err, updateLinks(root, name, below[entry.Name()]))
		case entry.Type() == fs.ModeSymlink && name != dataLink && below[entry.Name()] == nil:
			err = errors.Join(err, root.Remove(name))
		}
	}
	return err
}

func isVersion(folder string) bool { return strings.HasPrefix(folder, "..") }

func removeVersions(root *os.Root, keep func(version string) bool) error {
	entries, err := fs.ReadDir(root.FS(), ".")
	for _, entry := range entries {
		if entry.IsDir() && isVersion(entry.Name()) && !keep(entry.Name()) {
			err = errors.Join(err, root.RemoveAll(entry.Name()))
		}
	}
	return err
}

package volumes

import (
	"bytes"
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"strings"
	"time"

	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"

	"podherd/internal/deadline"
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
	return s.writeFiles(volume, true, step)
}

// Refresh brings the files of the volumes that are set up in line with their
// sources. A volume whose source is missing keeps its files.
func (s Set) Refresh() error {
	var failures []error
	for _, volume := range s.used() {
		if podconfig.Projection(volume) == nil {
			continue
		}
		err := inOwnFolder(s.Path(volume), func(step deadline.Step) error { return s.writeFiles(volume, false, step) })
		if err != nil && !errors.Is(err, fs.ErrNotExist) { // taken down meanwhile
			failures = append(failures, setUpError(volume, err))
		}
	}
	return errors.Join(failures...)
}

// writeFiles must run in [inOwnFolder]. A lock on the folder itself would be one that a container can take.
func (s Set) writeFiles(volume v1.Volume, first bool, step deadline.Step) error {
	// Held open, the volume stays the target even if it is unmounted meanwhile.
	root, err := os.OpenRoot(s.Path(volume))
	if err != nil {
		return err
	}
	defer func() { _ = root.Close() }()
	current, err := root.Readlink(dataLink)
	if err != nil && !first {
		return err
	}
	files, err := s.Files(podconfig.Projection(volume))
	if err != nil {
		return err
	}
	if current == "" || !hasFiles(root, current, files, step) {
		current = time.Now().UTC().Format("..2006_01_02_15_04_05.") + rand.Text()[:10]
		if err := s.writeVersion(root, current, files, step); err != nil {
			return errors.Join(err, root.RemoveAll(current))
		}
	}
	return updateLinks(root, current, files) // also when unchanged: a crash may have come between the two
}

// hasFiles reports whether a version has these files and no others.
func hasFiles(root *os.Root, version string, files podconfig.Files, step deadline.Step) bool {
	count := 0
	err := fs.WalkDir(root.FS(), version, func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		want, wanted := files[strings.TrimPrefix(name, version+"/")]
		if !wanted || !hasContent(root, name, want.Data) {
			return fs.ErrInvalid
		}
		count++
		return step()
	})
	return err == nil && count == len(files)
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

func (s Set) writeVersion(root *os.Root, version string, files podconfig.Files, step deadline.Step) error {
	if err := makeFolders(root, version); err != nil {
		return err
	}
	for name, file := range files {
		name = path.Join(version, name)
		if err := makeFolders(root, path.Dir(name)); err != nil {
			return err
		}
		if err := errors.Join(root.WriteFile(name, file.Data, 0o600), root.Lchown(name, file.User, -1), root.Chmod(name, file.Mode), step()); err != nil {
			return err
		}
	}
	if err := errors.Join(s.applyFSGroup(path.Join(root.Name(), version), readOnly, step), root.RemoveAll(tmpDataLink), root.Symlink(version, tmpDataLink)); err != nil {
		return err
	}
	return root.Rename(tmpDataLink, dataLink)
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

// updateLinks adds and removes top-level links, and then deletes other versions. Mount points stay.
func updateLinks(root *os.Root, version string, files podconfig.Files) error {
	tops := map[string]bool{dataLink: true, version: true}
	for name := range files {
		top, _, _ := strings.Cut(name, "/")
		tops[top] = true
		if err := root.Symlink(dataLink+"/"+top, top); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	entries, err := fs.ReadDir(root.FS(), ".")
	for _, entry := range entries {
		if !tops[entry.Name()] && entry.Type() == fs.ModeSymlink {
			err = errors.Join(err, root.Remove(entry.Name()))
		}
	}
	for _, entry := range entries {
		if !tops[entry.Name()] && entry.IsDir() && strings.HasPrefix(entry.Name(), "..") {
			err = errors.Join(err, root.RemoveAll(entry.Name()))
		}
	}
	return err
}

// makeInnerMountPoint prepares a read-only volume for a mount of source at name inside it.
func makeInnerMountPoint(volume, name, source string) error {
	root, err := os.OpenRoot(volume)
	if err != nil {
		return err
	}
	defer func() { _ = root.Close() }()
	info, err := os.Stat(source)
	if err != nil {
		return err
	} else if info.IsDir() {
		return makeFolders(root, name)
	}
	if _, err := root.Stat(name); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return errors.Join(makeFolders(root, path.Dir(name)), root.WriteFile(name, nil, 0o644))
}

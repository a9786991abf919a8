package files

import (
	"errors"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"path/filepath"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"podherd/agent/internal/state"
)

// mount is the filesystem that holds a folder. Device numbers would not do: they can change at each mount.
type mount struct {
	Point string `json:"point"`
	Type  uint32 `json:"type"`
}

// mountsFile is a stored format.
type mountsFile struct {
	Format  int              `json:"format"`
	Folders map[string]mount `json:"folders"`
}

// mounts remembers where the folders with manifests were, so that one which is unmounted is not taken for an empty one.
type mounts struct {
	path         string
	known, saved map[string]mount // by the folder's real path; one on the root filesystem is left out
}

func loadMounts(stateDir string, log *slog.Logger) *mounts {
	m := &mounts{path: filepath.Join(stateDir, "mounts")} // not ".json", which marks a file's record
	file, err := state.ReadJSON[mountsFile](m.path)
	if err == nil {
		m.known, m.saved = file.Folders, file.Folders
	} else if !errors.Is(err, fs.ErrNotExist) {
		log.Warn("cannot tell whether the manifest folder is still mounted; it counts as it is", "file", m.path, "reason", err)
	}
	return m
}

func (m *mounts) save() error {
	if maps.Equal(m.known, m.saved) {
		return nil
	}
	err := state.WriteJSON(state.Write, m.path, mountsFile{state.Format, m.known})
	if err == nil {
		m.saved = m.known
	}
	return err
}

// mountWalk is the part of one scan that looks at mounts.
type mountWalk struct {
	before, seen map[string]mount
	points       map[string]string // the mount point of each folder that was asked about
	unmounted    bool              // a folder is
}

func (w *mountWalk) pointOf(dir string) string {
	if dir == "/" {
		return dir
	}
	if w.points[dir] == "" {
		if mounted, _ := mountinfo.Mounted(dir); mounted { // listing the folder reports any failure
			w.points[dir] = dir
		} else {
			w.points[dir] = w.pointOf(filepath.Dir(dir))
		}
	}
	return w.points[dir]
}

// enter fails for a folder that has lost its mount. Otherwise the caller reads it, and then says whether it had manifests.
func (w *mountWalk) enter(dir string, isRoot bool) (leave func(hasManifests bool) error, err error) {
	if target, err := filepath.EvalSymlinks(dir); err == nil && target != dir {
		dir, isRoot = target, true
	}
	before, now := w.before[dir], w.mountOf(dir)
	if err := state.CheckMounted(dir, before.Point, now.Point); err != nil {
		w.unmounted = true
		return nil, err
	}
	marked := before.Point != "" && now != before && os.Remove(filepath.Join(dir, state.UnmountedMarker)) == nil
	return func(hasManifests bool) error {
		if !hasManifests && before.Point != "" && !marked {
			clear(w.points) // it may have been unmounted while it was read
			// Of two mounts in one place, the upper one may have gone.
			if now = w.mountOf(dir); now.Point == before.Point && now.Type != before.Type {
				now.Point = ""
			}
			if err := state.CheckMounted(dir, before.Point, now.Point); err != nil {
				w.unmounted = true
				return err
			}
		}
		if delete(w.before, dir); hasManifests && now.Point != "/" && (isRoot || now.Point == dir) {
			w.seen[dir] = now
		}
		return nil
	}, nil
}

func (w *mountWalk) mountOf(dir string) mount {
	var disk unix.Statfs_t
	_ = unix.Statfs(dir, &disk) // listing the folder reports any failure
	return mount{w.pointOf(dir), uint32(disk.Type)}
}

// result forgets the folders that were not reached, unless they may only be out of reach.
func (w *mountWalk) result(found map[string]scanResult) map[string]mount {
	for _, seen := range found {
		if seen.failure != "" || seen.maybeFolder {
			maps.Copy(w.seen, w.before)
			break
		}
	}
	return w.seen
}

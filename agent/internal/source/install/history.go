package install

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"podherd/agent/internal/source/manifest"
	"podherd/agent/internal/state"
	"podherd/internal/apitypes"
	"podherd/internal/sorting"
)

// The bounds of the history: for one file, and for all together.
const (
	maxVersions     = 10
	maxHistoryBytes = 128 << 20
	blockSize       = 4096 // what the smallest version takes on disk
)

// version is saved as one file, named after its revision, in a folder for each manifest.
type version struct {
	Format int    `json:"format"`
	Path   string `json:"path"`
	apitypes.Version
	Data []byte `json:"data"`
}

func (f *Folder) historyOf(path string) string {
	sum := sha256.Sum256([]byte(path))
	return filepath.Join(f.HistoryDir, hex.EncodeToString(sum[:16]))
}

func (f *Folder) versionFile(path string, revision int) string {
	return filepath.Join(f.historyOf(path), fmt.Sprintf("%010d.json", revision))
}

// versions returns the oldest first, and passes over any that is damaged.
func (f *Folder) versions(path string) (all []version, err error) {
	files, err := state.ReadDir(f.historyOf(path))
	for _, file := range files {
		if !strings.HasSuffix(file, ".json") {
			continue
		}
		v, err := state.ReadJSON[version](file)
		if state.Unreadable(err) || errors.Is(err, state.ErrNewer) {
			return nil, err
		} else if err == nil {
			all = append(all, v)
		}
	}
	return all, err
}

// History lists the versions of a file, oldest first.
func (f *Folder) History(path string) (list []apitypes.Version, err error) {
	if err := checkPath(path); err != nil {
		return nil, err
	}
	now, _ := readManifest(filepath.Join(f.Dir, path)) // if it cannot be read, no version is known to be current
	all, err := f.versions(path)
	for _, v := range all {
		v.Current = bytes.Equal(v.Data, now)
		list = append(list, v.Version)
	}
	return list, err
}

// remember adds what a file was before a batch, if someone else had written that, and what it is now.
func (f *Folder) remember(t touched) error {
	all, err := f.versions(t.Path)
	if err != nil {
		return err
	}
	var last version
	if len(all) > 0 {
		last = all[len(all)-1]
	}
	path := filepath.Join(f.Dir, t.Path)
	before, errBefore := readManifest(hidden(path, "old"))
	after, errAfter := readManifest(path)
	if err := errors.Join(errBefore, errAfter); err != nil {
		return err
	}
	if len(before) > 0 && !bytes.Equal(before, last.Data) && !bytes.Equal(before, after) {
		last = newVersion(t.Path, last.Revision+1, "written by hand", "", before)
		err = f.save(last)
	}
	switch {
	case err != nil || len(after) == 0:
		return err
	case !bytes.Equal(after, last.Data):
		return f.save(newVersion(t.Path, last.Revision+1, t.Cause, t.Origin, after))
	case t.Origin != "" && t.Origin != last.Origin:
		last.Origin = t.Origin
		return f.save(last)
	}
	return nil
}

func newVersion(path string, revision int, cause, origin string, data []byte) version {
	parsed := manifest.Parse(path, data)
	return version{state.Format, path, apitypes.Version{
		Revision: revision, Time: time.Now().UTC(), Cause: cause, Origin: origin, Objects: parsed.Keys, Broken: len(parsed.Errors) > 0,
	}, data}
}

func (f *Folder) save(v version) error {
	if err := state.WriteJSON(state.Write, f.versionFile(v.Path, v.Revision), v); err != nil {
		return err
	}
	files, err := state.ReadDir(f.historyOf(v.Path))
	for _, file := range files[:max(0, len(files)-maxVersions)] {
		err = errors.Join(err, os.Remove(file))
	}
	return err
}

// pruneHistory removes the oldest versions of any file until all fit. What fails is tried after the next apply.
func (f *Folder) pruneHistory() {
	type saved struct {
		fs.FileInfo
		path string
	}
	var all []saved
	_ = filepath.Walk(f.HistoryDir, func(path string, info fs.FileInfo, err error) error {
		if err == nil && info.Mode().IsRegular() {
			all = append(all, saved{info, path})
		}
		return nil
	})
	sorting.Sort(all, func(a, b saved) int { return b.ModTime().Compare(a.ModTime()) })
	var total int64
	for _, file := range all {
		if total += max(file.Size(), blockSize); total > maxHistoryBytes {
			_ = os.Remove(file.path)
			_ = os.Remove(filepath.Dir(file.path)) // only if that was its last
		}
	}
}

package files

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"podherd/agent/internal/source/manifest"
)

// maxEntries bounds the files and subfolders of the folder, but for those that an ignore file excludes.
const maxEntries = 10_000

// scanner looks at the whole folder each time, but reads only the files that changed.
type scanner struct {
	root      string
	namespace string                // for the objects that name none, if not "default"
	cache     map[string]cachedFile // by path in the folder
	// watch is called before a folder is listed, or before one name in a folder
	// is followed. It is nil for a single scan, which also waits for no writer.
	watch func(dir, name string) (dirIsGone bool)
	// mounts is updated by each scan. It is nil for a single one.
	mounts      *mounts
	unmounted   bool                  // the last scan found a folder that is
	room        room                  // taken by the files in cache
	ignoreFiles map[string]ignoreFile // by folder
}

// hints are what the kernel reported since the last scan.
type hints struct {
	finished map[string]bool // base names that were closed after writing, or renamed into place
	lost     bool            // events were dropped
}

// walk is one scan.
type walk struct {
	*scanner
	hints
	found     map[string]scanResult
	read      map[string]cachedFile
	folders   map[fileID]string
	onMounts  mountWalk
	manifests int // found so far
	excluded  exclusions
}

type fileID struct{ device, inode uint64 }

func identify(info fs.FileInfo) fileID {
	st := info.Sys().(*syscall.Stat_t)
	return fileID{st.Dev, st.Ino}
}

func (s *scanner) scan(h hints) map[string]scanResult {
	found, again := s.scanOnce(h)
	if again {
		found, _ = s.scanOnce(h)
	}
	return found
}

// scanOnce also reports whether it has made room for a file that it had already passed.
func (s *scanner) scanOnce(h hints) (found map[string]scanResult, again bool) {
	roomBefore := s.room
	w := walk{scanner: s, hints: h, found: map[string]scanResult{}, read: map[string]cachedFile{}, folders: map[fileID]string{}}
	w.excluded.files = map[string]ignoreFile{}
	if s.mounts != nil {
		w.onMounts = mountWalk{before: maps.Clone(s.mounts.known), seen: map[string]mount{}, points: map[string]string{}}
	}
	w.follow(s.root)
	// Resolved once, so that a scan sees one folder even if a link is re-pointed meanwhile.
	if dir, err := filepath.EvalSymlinks(s.root); err != nil {
		w.unreadable(".", err)
	} else {
		w.folder(dir, ".")
	}
	s.ignoreFiles = w.excluded.files
	if w.full() {
		s.room = roomBefore
		return map[string]scanResult{".": {failure: fmt.Sprintf("the folder has more than %d entries; is it the right one? What %s lists does not count", maxEntries, manifest.IgnoreFile)}}, false
	}
	again = s.room.recount(s.cache, w.read)
	if s.cache = w.read; s.mounts != nil {
		s.mounts.known, s.unmounted = w.onMounts.result(w.found), w.onMounts.unmounted
	}
	return w.found, again
}

func (w *walk) full() bool { return len(w.found)+len(w.folders)-w.excluded.listed-1 > maxEntries }

func (w *walk) unreadable(name string, err error) {
	w.found[name] = scanResult{failure: "cannot read the folder: " + cause(err)}
}

func (w *walk) folder(dir, name string) {
	info, err := os.Stat(dir)
	if err != nil {
		w.listFailed(name, err)
		return
	}
	if first, seen := w.folders[identify(info)]; seen {
		w.found[name] = scanResult{ignored: fmt.Sprintf("the same folder as %q", first)}
		return
	}
	w.folders[identify(info)] = name
	if w.watch != nil {
		w.watch(dir, "")
	}
	if w.mounts == nil {
		w.list(dir, name)
		return
	}
	leave, err := w.onMounts.enter(dir, name == ".")
	if before := w.manifests; err == nil {
		w.list(dir, name)
		err = leave(w.manifests > before || w.found[name].failure != "")
	}
	if err != nil {
		w.manifests++ // those that are out of reach
		w.unreadable(name, err)
	}
}

func (w *walk) list(dir, name string) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		w.listFailed(name, err)
		return
	}
	if !w.useIgnoreFile(dir, name, slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return e.Name() == manifest.IgnoreFile })) {
		return
	}
	for _, entry := range entries {
		if w.full() {
			return
		} else if entry.Name() != manifest.IgnoreFile {
			w.entry(filepath.Join(dir, entry.Name()), path.Join(name, entry.Name()), entry.Type())
		}
	}
}

// listFailed handles a folder that cannot be listed. A subfolder that is gone was removed.
func (w *walk) listFailed(name string, err error) {
	if name == "." || !errors.Is(err, fs.ErrNotExist) {
		w.unreadable(name, err)
	}
}

func (w *walk) entry(file, name string, kind fs.FileMode) {
	ignored, isLink := whyIgnored(name), kind == fs.ModeSymlink
	switch {
	case w.exclude(name, kind.IsDir()):
		return
	case isHidden(name), ignored != "" && kind.IsRegular():
		w.found[name] = scanResult{ignored: ignored}
		return
	case name == "lost+found":
		return
	case isLink:
		w.follow(file)
	}
	info, err := os.Stat(file)
	switch {
	case err == nil && info.IsDir() && isLink && w.exclude(name, true):
	case err == nil && info.IsDir():
		w.folder(file, name)
	case errors.Is(err, fs.ErrNotExist) && !isLink:
		// Removed since the folder was listed.
	case errors.Is(err, fs.ErrNotExist) && ignored != "":
		w.found[name] = scanResult{ignored: brokenLink, maybeFolder: true}
	case errors.Is(err, fs.ErrNotExist):
		w.found[name] = scanResult{failure: brokenLink}
	case err != nil:
		w.found[name] = scanResult{failure: "cannot read it: " + cause(err)}
	case ignored != "":
		w.found[name] = scanResult{ignored: ignored}
	case !info.Mode().IsRegular():
		w.found[name] = scanResult{failure: notRegular}
	default:
		w.file(file, name, info)
	}
}

const (
	brokenLink = "the link's target is missing"
	notRegular = "not a regular file"
)

func (w *walk) file(file, name string, info fs.FileInfo) {
	w.manifests++
	last, finished := w.cache[name], w.finished[path.Base(name)]
	if w.room.nowFits(last.scanResult) {
		last.trusted, last.digest = false, ""
	}
	if last.trusted && last.stamp == stampOf(info) && !finished && !w.lost {
		w.read[name], w.found[name] = last, last.scanResult
		return
	}
	data, now, err := readWhole(file, w.watch != nil, finished || last.stamp == stampOf(info))
	switch {
	case errors.Is(err, fs.ErrNotExist):
		// Removed since the folder was listed.
	case errors.Is(err, errBusy):
		w.read[name], w.found[name] = cachedFile{scanResult: last.scanResult}, scanResult{busy: true}
	case err != nil:
		w.found[name] = scanResult{failure: "cannot read it: " + cause(err)}
	default:
		seen := w.room.admit(name, parseIfChanged(w.namespace, name, data, last.scanResult), last.scanResult)
		if w.watch == nil {
			seen.text = data
		}
		w.read[name], w.found[name] = cachedFile{seen, now, time.Since(now.changed()).Abs() > timestampResolution}, seen
	}
}

func isHidden(name string) bool { return strings.HasPrefix(path.Base(name), ".") }

// whyIgnored returns "" for the name of a manifest.
func whyIgnored(name string) string {
	if isHidden(name) {
		return `its name begins with "."`
	}
	switch strings.ToLower(path.Ext(name)) {
	case ".yaml", ".yml", ".json":
		return ""
	}
	return "its name does not end in .yaml, .yml or .json"
}

// follow watches each link on the way to a file, and the file itself or the
// first thing that is missing, so that a change to any of them is noticed.
func (w *walk) follow(file string) {
	if w.watch == nil {
		return
	}
	const maxLinks = 40
	dir, rest := "/", strings.Split(file, "/")
	leadsOn := func(path string) bool {
		info, err := os.Lstat(path)
		return err == nil && info.IsDir() && len(rest) > 0
	}
	for links := 0; len(rest) > 0 && links < maxLinks; {
		next := filepath.Join(dir, rest[0])
		if rest = rest[1:]; leadsOn(next) {
			dir = next
			continue
		}
		// A folder that went or came just before the watch gives no event.
		if dirIsGone := w.watch(filepath.Dir(next), filepath.Base(next)); dirIsGone || leadsOn(next) {
			dir, rest = "/", append(strings.Split(next, "/"), rest...)
			links++
			continue
		}
		target, err := os.Readlink(next)
		if err != nil {
			return
		}
		if filepath.IsAbs(target) {
			dir = "/"
		}
		rest = append(strings.Split(target, "/"), rest...)
		links++
	}
}

// cause leaves out the operation and path, which the problem gives itself.
func cause(err error) string {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return pathErr.Err.Error()
	}
	return err.Error()
}

package files

import (
	"maps"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"

	"podherd/agent/internal/source/manifest"
)

// removalDelay is how long a removed object is kept. Editors, git and rsync
// remove a file for a moment, and an object may be on its way to another file.
const removalDelay = 250 * time.Millisecond

// scanResult is what a scan found at one path.
type scanResult struct {
	digest      string // of the content; empty if it was not read
	content     manifest.Result
	text        []byte // kept only by a single scan
	ignored     string // why this is not a manifest
	excluded    bool   // ignored by a pattern, which removes its objects
	failure     string // why it cannot be read; for a folder, that goes for its files too
	maybeFolder bool   // ignored, but it may be a link to a folder that is missing for now
	busy        bool   // still being written
	// share is what the file has of the folder's limits. wants, if not nil, is what it was refused.
	share manifest.Size
	wants *manifest.Size
}

// folderState decides which version of each file is current. It has no clock and does no I/O.
type folderState struct {
	files      map[string]*entry
	removed    map[string]removedObject // by object key
	conflicted map[string]*entry        // by path: files that had a conflict and were removed within removalDelay
	declaring  map[string]*entry        // by path: files that declared Namespaces and were removed within removalDelay
	created    map[string]time.Time     // by object key
	// checkRoom, if set, is [Config.CheckRoom].
	checkRoom func() error
}

type entry struct {
	scanResult
	current    []manifest.Object  // replaced, never changed in place
	unused     []manifest.Object  // of the content that was last accepted, those that another file has; they are not saved
	namespaces []*v1.Namespace    // of the content that was last accepted; they are not saved
	accepted   bool               // the latest content is current
	changed    time.Time          // when the content last changed
	opened     time.Time          // when it was first seen busy
	conflicts  []manifest.Problem // why the content was last refused
	unsaved    string             // the conflict that lasts only until there is room, if that is the one
}

// removedObject is an object that was removed less than removalDelay ago, and is still current.
type removedObject struct {
	manifest.Object
	path   string
	since  time.Time
	gone   bool   // its whole file was removed
	digest string // of that file
}

func newFolderState() *folderState {
	return &folderState{files: map[string]*entry{}, removed: map[string]removedObject{}, conflicted: map[string]*entry{}, declaring: map[string]*entry{}, created: map[string]time.Time{}}
}

// restore puts back what was current before a restart.
func (f *folderState) restore(versions []version) {
	seen := map[string]bool{}
	for _, v := range versions {
		e := &entry{scanResult: scanResult{digest: v.digest}}
		for i, o := range v.objects {
			if !seen[o.Key()] { // a crash between two saves can leave it in both
				seen[o.Key()], f.created[o.Key()] = true, v.created[i]
				e.current = append(e.current, o)
			}
		}
		f.files[v.path] = e
	}
}

// update takes in a scan of the whole folder. A removal becomes final only
// with a scan that began after its delay had run out.
func (f *folderState) update(scan map[string]scanResult, began, now time.Time) {
	goneForGood := func(_ string, e *entry) bool { return began.Sub(e.changed) >= removalDelay }
	maps.DeleteFunc(f.conflicted, goneForGood)
	maps.DeleteFunc(f.declaring, goneForGood)
	for path, seen := range scan {
		if e := f.files[path]; e != nil && seen.excluded {
			f.removeObjects(path, e, now)
		}
		f.observe(path, seen, now)
	}
	for path, e := range f.files {
		if _, present := scan[path]; present {
			continue
		}
		if failure := folderFailure(scan, path); failure != "" && len(e.current)+len(e.namespaces) > 0 {
			f.observe(path, scanResult{failure: failure}, now)
			continue
		}
		f.removeObjects(path, e, now)
		if e.conflicts != nil {
			f.conflicted[path] = &entry{scanResult: e.scanResult, conflicts: e.conflicts, changed: now}
		}
		if len(e.namespaces) > 0 {
			f.declaring[path] = &entry{namespaces: e.namespaces, changed: now}
		}
		delete(f.files, path)
	}
	// Removing a folder takes its files first.
	for _, o := range f.removed {
		if failure := folderFailure(scan, o.path); failure != "" && o.gone {
			f.observe(o.path, scanResult{failure: failure}, now)
		}
	}
	f.acceptCandidates(now)
	transferred, pending := f.transferRemoved(), len(f.removed)
	maps.DeleteFunc(f.removed, func(_ string, o removedObject) bool { return began.Sub(o.since) >= removalDelay })
	if transferred || len(f.removed) < pending {
		f.acceptCandidates(now)
	}
	f.adoptUnused()
	f.dateObjects(now)
}

// removeObjects begins the removal of all that a file has.
func (f *folderState) removeObjects(path string, e *entry, now time.Time) {
	for _, o := range e.current {
		f.removed[o.Key()] = removedObject{Object: o, path: path, since: now, gone: true, digest: e.digest}
	}
	e.current, e.unused = nil, nil
}

func (f *folderState) observe(path string, seen scanResult, now time.Time) {
	e := f.files[path]
	if e == nil {
		e = &entry{}
		if earlier := f.conflicted[path]; earlier != nil { // if it was rewritten unchanged, its conflicts still count
			e.scanResult, e.conflicts = earlier.scanResult, earlier.conflicts
		}
		if earlier := f.declaring[path]; earlier != nil {
			e.namespaces = earlier.namespaces
			delete(f.declaring, path)
		}
		f.files[path] = e
	}
	switch {
	case seen.busy && e.busy:
		return
	case seen.busy:
		e.busy, e.opened = true, now // the file keeps its state until the writer is done
		return
	case seen.digest != e.digest || seen.digest == "":
		if seen.digest != e.digest || seen.failure != e.failure {
			e.changed = now
		}
		e.accepted, e.conflicts, e.unsaved = false, nil, ""
	}
	e.scanResult = seen
}

// folderFailure returns why a folder above path cannot be read, if one cannot.
func folderFailure(scan map[string]scanResult, path string) string {
	for path != "." {
		if end := strings.LastIndexByte(path, '/'); end > 0 {
			path = path[:end]
		} else {
			path = "."
		}
		if scan[path].failure != "" || scan[path].maybeFolder {
			return "its folder cannot be read"
		}
	}
	return ""
}

// transferRemoved hands removed objects to a file that defines them now but
// cannot be accepted: their own file, back broken or half-written, or one
// that they were just moved to.
func (f *folderState) transferRemoved() (transferred bool) {
	if len(f.removed) == 0 {
		return false
	}
	var unaccepted []string
	for _, path := range slices.Sorted(maps.Keys(f.files)) {
		if e := f.files[path]; !e.accepted && e.ignored == "" {
			unaccepted = append(unaccepted, path)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(f.removed)) {
		o := f.removed[key]
		for _, path := range unaccepted {
			e := f.files[path]
			renamed := o.gone && o.digest != "" && o.digest == e.digest
			moved := (renamed || slices.Contains(e.content.Keys, key)) && o.since.Sub(e.changed) < removalDelay
			if moved || o.gone && path == o.path {
				e.current = append(slices.Clip(e.current), o.Object)
				delete(f.removed, key)
				transferred = true
				break
			}
		}
	}
	return transferred
}

func (e *entry) candidate() bool {
	return !e.accepted && !e.busy && e.digest != "" && len(e.content.Errors) == 0
}

// deadline returns when the next removal becomes final.
func (f *folderState) deadline() (first time.Time, ok bool) {
	removedAt := func(since time.Time) {
		if end := since.Add(removalDelay); !ok || end.Before(first) {
			first, ok = end, true
		}
	}
	for _, o := range f.removed {
		removedAt(o.since)
	}
	for _, e := range f.declaring {
		removedAt(e.changed)
	}
	return first, ok
}

package files

import (
	"maps"
	"slices"
	"strings"
	"time"

	"podherd/agent/internal/source/manifest"
)

// doubt is how long an object outlasts its removal. Editors, git and rsync
// remove a file for a moment, and an object may be on its way to another file.
const doubt = 250 * time.Millisecond

// sighting is what a scan found at one path.
type sighting struct {
	digest  string // of the content; empty if it was not read
	content manifest.Result
	ignored string // why this is not a manifest
	failure string // why it cannot be read; for a folder, that hides its files too
	hides   bool   // ignored, but it may be the link to a folder that is away
	busy    bool   // still being written
}

// ledger decides which version of each file is in force. It has no clock and
// does no I/O.
type ledger struct {
	files   map[string]*entry
	leaving map[string]leaver // by object key
	rivals  map[string]*entry // by path: files that went just now, while held back by a conflict
}

type entry struct {
	sighting
	inForce   []manifest.Object  // replaced, never changed in place
	adopted   bool               // inForce is the content
	changed   time.Time          // when the content last did
	opened    time.Time          // when it was first seen busy
	conflicts []manifest.Problem // what held the content back last time
}

// leaver is an object whose removal is still in doubt.
type leaver struct {
	manifest.Object
	path   string
	since  time.Time
	gone   bool   // its whole file went
	digest string // of that file
}

func newLedger() *ledger {
	return &ledger{files: map[string]*entry{}, leaving: map[string]leaver{}, rivals: map[string]*entry{}}
}

// restore puts back what was in force before a restart.
func (l *ledger) restore(versions []version) {
	seen := map[string]bool{}
	for _, v := range versions {
		e := &entry{sighting: sighting{digest: v.digest}}
		for _, o := range v.objects {
			if !seen[o.Key()] { // a crash between two saves can leave it in both
				seen[o.Key()] = true
				e.inForce = append(e.inForce, o)
			}
		}
		l.files[v.path] = e
	}
}

// update takes in a scan of the whole folder. Only a scan that began after a
// doubt had run out can end it.
func (l *ledger) update(scan map[string]sighting, began, now time.Time) {
	maps.DeleteFunc(l.rivals, func(_ string, e *entry) bool { return began.Sub(e.changed) >= doubt })
	for path, seen := range scan {
		l.observe(path, seen, now)
	}
	for path, e := range l.files {
		if _, present := scan[path]; present {
			continue
		}
		if failure := hiddenBy(scan, path); failure != "" && len(e.inForce) > 0 {
			l.observe(path, sighting{failure: failure}, now)
			continue
		}
		for _, o := range e.inForce {
			l.leaving[o.Key()] = leaver{Object: o, path: path, since: now, gone: true, digest: e.digest}
		}
		if e.conflicts != nil {
			l.rivals[path] = &entry{sighting: e.sighting, conflicts: e.conflicts, changed: now}
		}
		delete(l.files, path)
	}
	// Removing a folder takes its files first.
	for _, o := range l.leaving {
		if failure := hiddenBy(scan, o.path); failure != "" && o.gone {
			l.observe(o.path, sighting{failure: failure}, now)
		}
	}
	l.settle(now)
	inherited, doubted := l.inherit(), len(l.leaving)
	maps.DeleteFunc(l.leaving, func(_ string, o leaver) bool { return began.Sub(o.since) >= doubt })
	if inherited || len(l.leaving) < doubted {
		l.settle(now)
	}
}

func (l *ledger) observe(path string, seen sighting, now time.Time) {
	e := l.files[path]
	if e == nil {
		e = &entry{}
		if rival := l.rivals[path]; rival != nil { // rewritten unchanged, it is still no newcomer
			e.sighting, e.conflicts = rival.sighting, rival.conflicts
		}
		l.files[path] = e
	}
	switch {
	case seen.busy && e.busy:
		return
	case seen.busy:
		e.busy, e.opened = true, now // the verdict stands until the writer is done
		return
	case seen.digest != e.digest || seen.digest == "":
		if seen.digest != e.digest || seen.failure != e.failure {
			e.changed = now
		}
		e.adopted, e.conflicts = false, nil
	}
	e.sighting = seen
}

// hiddenBy returns why a folder above path cannot be read, if one cannot.
func hiddenBy(scan map[string]sighting, path string) string {
	for path != "." {
		if end := strings.LastIndexByte(path, '/'); end > 0 {
			path = path[:end]
		} else {
			path = "."
		}
		if scan[path].failure != "" || scan[path].hides {
			return "its folder cannot be read"
		}
	}
	return ""
}

// inherit hands objects that are leaving to a file that took them over but
// cannot be put in force: their own file, back broken or half-written, or one
// that they were just moved to.
func (l *ledger) inherit() (inherited bool) {
	if len(l.leaving) == 0 {
		return false
	}
	var heirs []string
	for _, path := range slices.Sorted(maps.Keys(l.files)) {
		if e := l.files[path]; !e.adopted && e.ignored == "" {
			heirs = append(heirs, path)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(l.leaving)) {
		o := l.leaving[key]
		for _, path := range heirs {
			e := l.files[path]
			renamed := o.gone && o.digest != "" && o.digest == e.digest
			moved := (renamed || slices.Contains(e.content.Keys, key)) && o.since.Sub(e.changed) < doubt
			if moved || o.gone && path == o.path {
				e.inForce = append(slices.Clip(e.inForce), o.Object)
				delete(l.leaving, key)
				inherited = true
				break
			}
		}
	}
	return inherited
}

func (e *entry) candidate() bool {
	return !e.adopted && !e.busy && e.digest != "" && len(e.content.Errors) == 0
}

// deadline returns when the next doubt ends.
func (l *ledger) deadline() (first time.Time, ok bool) {
	for _, o := range l.leaving {
		if end := o.since.Add(doubt); !ok || end.Before(first) {
			first, ok = end, true
		}
	}
	return first, ok
}

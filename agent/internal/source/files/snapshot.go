package files

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"podherd/agent/internal/desired/catalog"
	"podherd/agent/internal/source/manifest"
	"podherd/internal/apitypes"
)

// version is what is in force from one file.
type version struct {
	path    string
	digest  string // of the file as last seen, good or not
	objects []manifest.Object
}

func (l *ledger) versions() map[string]version {
	versions := map[string]version{}
	for path, e := range l.files {
		if len(e.inForce) > 0 {
			versions[path] = version{path, e.digest, e.inForce}
		}
	}
	for _, key := range slices.Sorted(maps.Keys(l.leaving)) {
		o := l.leaving[key]
		v := versions[o.path]
		versions[o.path] = version{o.path, cmp.Or(v.digest, o.digest), append(slices.Clip(v.objects), o.Object)}
	}
	return versions
}

func (l *ledger) snapshot(now time.Time) Snapshot {
	var objects []catalog.Entry[catalog.Object]
	for _, v := range l.versions() {
		for _, o := range v.objects {
			objects = append(objects, catalog.Entry[catalog.Object]{Object: o.Value, File: v.path, Line: o.Line})
		}
	}
	s := Snapshot{Objects: catalog.New(objects)}
	for _, path := range slices.Sorted(maps.Keys(l.files)) {
		e := l.files[path]
		lingering := e.busy && now.Sub(e.opened) >= doubt
		if unread := e.digest == "" && e.failure == ""; e.busy && unread && !lingering && len(e.inForce) == 0 {
			continue // every new file passes through this
		}
		s.Files = append(s.Files, e.verdict(path, lingering))
	}
	return s
}

func (e *entry) verdict(path string, lingering bool) File {
	f := File{Path: path, Errors: slices.Concat(e.content.Errors, e.conflicts), Warnings: e.content.Warnings, Notes: slices.Clip(e.content.Notes)}
	for _, o := range e.inForce {
		f.Objects = append(f.Objects, o.Key())
	}
	for _, key := range e.content.Keys {
		if !e.adopted && !slices.Contains(f.Objects, key) {
			f.Refused = append(f.Refused, key)
		}
	}
	if e.failure != "" {
		f.Errors = append(f.Errors, manifest.Problem{File: path, Message: e.failure})
	}
	if e.ignored != "" {
		f.Notes = append(f.Notes, manifest.Problem{File: path, Message: e.ignored})
	}
	if lingering {
		f.Notes = append(f.Notes, manifest.Problem{File: path, Message: "still open for writing; it will be read when it is closed"})
	}
	switch {
	case e.adopted:
		f.State = apitypes.Accepted
	case len(e.inForce) > 0:
		f.State = apitypes.Stale
	case len(f.Errors) > 0:
		f.State = apitypes.Refused
	default:
		f.State = apitypes.Ignored
	}
	return f
}

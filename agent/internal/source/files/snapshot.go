package files

import (
	"cmp"
	"maps"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"podherd/agent/internal/desired/catalog"
	"podherd/agent/internal/source/manifest"
	"podherd/internal/apitypes"
)

// version is the current objects of one file.
type version struct {
	path    string
	digest  string // of the file as last seen, good or not
	objects []manifest.Object
	created []time.Time // of each object
}

func (f *folderState) versions() map[string]version {
	versions := map[string]version{}
	for path, e := range f.files {
		if len(e.current) > 0 {
			versions[path] = version{path: path, digest: e.digest, objects: e.current}
		}
	}
	for _, key := range slices.Sorted(maps.Keys(f.removed)) {
		o := f.removed[key]
		v := versions[o.path]
		versions[o.path] = version{path: o.path, digest: cmp.Or(v.digest, o.digest), objects: append(slices.Clip(v.objects), o.Object)}
	}
	for path, v := range versions {
		for _, o := range v.objects {
			v.created = append(v.created, f.created[o.Key()])
		}
		versions[path] = v
	}
	return versions
}

func (f *folderState) objects() catalog.Catalog {
	var objects []catalog.Entry[catalog.Object]
	for _, v := range f.versions() {
		for i, o := range v.objects {
			objects = append(objects, catalog.Entry[catalog.Object]{Object: o.Value, File: v.path, Line: o.Line, Created: v.created[i]})
		}
	}
	return catalog.New(objects)
}

func (f *folderState) namespaces() (all []*v1.Namespace) {
	files := maps.Clone(f.files)
	maps.Copy(files, f.declaring)
	for _, path := range slices.Sorted(maps.Keys(files)) {
		all = append(all, files[path].namespaces...)
	}
	return all
}

func (f *folderState) snapshot(now time.Time) Snapshot {
	s := Snapshot{Objects: f.objects(), Namespaces: f.namespaces()}
	counting := f.repeatable()
	for _, path := range slices.Sorted(maps.Keys(f.files)) {
		e := f.files[path]
		stillOpen := e.busy && now.Sub(e.opened) >= removalDelay
		if unread := e.digest == "" && e.failure == ""; e.busy && unread && !stillOpen && len(e.current) == 0 {
			continue // every new file passes through this
		}
		file := e.report(path, stillOpen)
		e.reportUnused(&file, counting)
		s.Files = append(s.Files, file)
	}
	return s
}

func (e *entry) report(path string, stillOpen bool) apitypes.ManifestFile {
	f := apitypes.ManifestFile{Path: path, Unsaved: e.unsaved, Errors: slices.Concat(e.content.Errors, e.conflicts), Warnings: e.content.Warnings, Notes: slices.Clip(e.content.Notes)}
	for _, o := range e.current {
		f.Objects = append(f.Objects, o.Key())
	}
	for _, key := range e.content.Keys {
		if !e.accepted && !slices.Contains(f.Objects, key) {
			f.Refused = append(f.Refused, key)
		}
	}
	if e.failure != "" {
		f.Errors = append(f.Errors, manifest.Problem{File: path, Message: e.failure})
	}
	if e.ignored != "" {
		f.Notes = append(f.Notes, manifest.Problem{File: path, Message: e.ignored})
	}
	if stillOpen {
		f.Notes = append(f.Notes, manifest.Problem{File: path, Message: "still open for writing; it will be read when it is closed"})
	}
	switch {
	case e.accepted:
		f.State = apitypes.Accepted
	case len(e.current) > 0:
		f.State = apitypes.Stale
	case len(f.Errors) > 0:
		f.State = apitypes.Refused
	default:
		f.State = apitypes.Ignored
	}
	return f
}

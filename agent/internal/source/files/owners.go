package files

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"podherd/agent/internal/desired/catalog"
	"podherd/agent/internal/source/manifest"
)

// location is where an object is defined.
type location struct {
	path string
	line int
}

// acceptCandidates accepts the new content of every file that takes no object away from
// its owner. Files are checked together, so two can swap their pods.
func (f *folderState) acceptCandidates(now time.Time) {
	var candidates []string
	for path, e := range f.files {
		if e.candidate() {
			candidates = append(candidates, path)
		}
	}
	slices.Sort(candidates)
	candidates = f.holdUnsaved(candidates)
	// A file that is refused keeps its old objects, which may conflict with another file.
	for before := -1; before != len(candidates) && len(candidates) > 0; {
		before = len(candidates)
		owners := f.owners(candidates)
		candidates = slices.DeleteFunc(candidates, func(path string) bool { return !f.takeOwnership(path, owners) })
	}
	for _, path := range candidates {
		for _, o := range f.files[path].current {
			f.removed[o.Key()] = removedObject{Object: o, path: path, since: now}
		}
	}
	for _, path := range candidates {
		e := f.files[path]
		e.current, e.unused, e.namespaces, e.accepted, e.conflicts = nil, nil, e.content.Namespaces, true, nil
		e.take(e.content.Objects, func(o manifest.Object) bool { return !o.Repeatable() || f.removed[o.Key()].path == path })
		for _, o := range e.current {
			delete(f.removed, o.Key())
		}
	}
}

// owners says who keeps which object if all candidates are accepted.
func (f *folderState) owners(candidates []string) map[string]location {
	kept := map[string]map[string]int{}
	for _, path := range candidates {
		kept[path] = map[string]int{}
		for _, o := range f.files[path].content.Objects {
			kept[path][o.Key()] = o.Line
		}
	}
	owners := map[string]location{}
	for path, e := range f.files {
		for _, o := range e.current {
			if lines, changing := kept[path]; !changing {
				owners[o.Key()] = location{path, o.Line}
			} else if line, keeps := lines[o.Key()]; keeps {
				owners[o.Key()] = location{path, line}
			}
		}
	}
	for key, o := range f.removed {
		if line, back := kept[o.path][key]; back {
			owners[key] = location{o.path, line}
		}
	}
	return owners
}

// takeOwnership makes a file the owner of its objects, or records why it cannot have them all.
func (f *folderState) takeOwnership(path string, owners map[string]location) bool {
	e := f.files[path]
	var conflicts []manifest.Problem
	current := map[string]catalog.Object{}
	for _, o := range e.current {
		current[o.Key()] = o.Value
	}
	for _, o := range e.content.Objects {
		if o.Repeatable() {
			continue
		}
		owner, owned := owners[o.Key()]
		// A file that was refused for this object must not get it while an editor saves the owner.
		if was, ok := f.removed[o.Key()]; ok && !owned && e.conflicts != nil {
			owner, owned = location{was.path, was.Line}, true
		}
		if owned && owner.path != path && len(conflicts) < maxConflicts {
			conflicts = append(conflicts, manifest.Problem{
				File: path, Line: o.Line, Field: "metadata.name",
				Message: fmt.Sprintf("%s is already defined in %s:%d, which keeps it; rename or remove one", o.Key(), owner.path, owner.line),
			})
		}
		if field, why := manifest.ForbiddenEdit(cmp.Or(current[o.Key()], f.removed[o.Key()].Value), o.Value); why != "" && len(conflicts) < maxConflicts {
			conflicts = append(conflicts, manifest.Problem{File: path, Line: o.Line, Field: field, Message: o.Key() + " " + why})
		}
	}
	if conflicts != nil {
		e.conflicts = conflicts
		return false
	}
	for _, o := range e.content.Objects {
		owners[o.Key()] = location{path, o.Line}
	}
	return true
}

const maxConflicts = 20

package files

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"podherd/agent/internal/desired/catalog"
	"podherd/agent/internal/source/manifest"
)

// claim is where an object is defined.
type claim struct {
	path string
	line int
}

// settle adopts the new content of every file that takes no object away from
// its owner. Files are judged together, so two can swap their pods.
func (l *ledger) settle(now time.Time) {
	var candidates []string
	for path, e := range l.files {
		if e.candidate() {
			candidates = append(candidates, path)
		}
	}
	slices.Sort(candidates)
	// A file that is held back keeps its old objects, which may hold back another.
	for before := -1; before != len(candidates) && len(candidates) > 0; {
		before = len(candidates)
		owners := l.owners(candidates)
		candidates = slices.DeleteFunc(candidates, func(path string) bool { return !l.stake(path, owners) })
	}
	for _, path := range candidates {
		for _, o := range l.files[path].inForce {
			l.leaving[o.Key()] = leaver{Object: o, path: path, since: now}
		}
	}
	for _, path := range candidates {
		e := l.files[path]
		e.inForce, e.adopted, e.conflicts = e.content.Objects, true, nil
		for _, o := range e.inForce {
			delete(l.leaving, o.Key())
		}
	}
}

// owners says who keeps which object if all candidates are adopted.
func (l *ledger) owners(candidates []string) map[string]claim {
	kept := map[string]map[string]int{}
	for _, path := range candidates {
		kept[path] = map[string]int{}
		for _, o := range l.files[path].content.Objects {
			kept[path][o.Key()] = o.Line
		}
	}
	owners := map[string]claim{}
	for path, e := range l.files {
		for _, o := range e.inForce {
			if lines, changing := kept[path]; !changing {
				owners[o.Key()] = claim{path, o.Line}
			} else if line, keeps := lines[o.Key()]; keeps {
				owners[o.Key()] = claim{path, line}
			}
		}
	}
	for key, o := range l.leaving {
		if line, back := kept[o.path][key]; back {
			owners[key] = claim{o.path, line}
		}
	}
	return owners
}

// stake claims a file's objects, or records why it cannot have them all.
func (l *ledger) stake(path string, owners map[string]claim) bool {
	e := l.files[path]
	var conflicts []manifest.Problem
	inForce := map[string]catalog.Object{}
	for _, o := range e.inForce {
		inForce[o.Key()] = o.Value
	}
	for _, o := range e.content.Objects {
		owner, owned := owners[o.Key()]
		// A rival that has been waiting must not slip in while an editor saves the owner.
		if leaver, leaving := l.leaving[o.Key()]; leaving && !owned && e.conflicts != nil {
			owner, owned = claim{leaver.path, leaver.Line}, true
		}
		if owned && owner.path != path && len(conflicts) < maxConflicts {
			conflicts = append(conflicts, manifest.Problem{
				File: path, Line: o.Line, Field: "metadata.name",
				Message: fmt.Sprintf("%s is already defined in %s:%d, which keeps it; rename or remove one", o.Key(), owner.path, owner.line),
			})
		}
		if field, why := manifest.ForbiddenEdit(cmp.Or(inForce[o.Key()], l.leaving[o.Key()].Value), o.Value); why != "" && len(conflicts) < maxConflicts {
			conflicts = append(conflicts, manifest.Problem{File: path, Line: o.Line, Field: field, Message: o.Key() + " " + why})
		}
	}
	if conflicts != nil {
		e.conflicts = conflicts
		return false
	}
	for _, o := range e.content.Objects {
		owners[o.Key()] = claim{path, o.Line}
	}
	return true
}

const maxConflicts = 20

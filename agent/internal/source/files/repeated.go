package files

import (
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"

	"podherd/agent/internal/source/manifest"
	"podherd/internal/apitypes"
	"podherd/internal/sorting"
)

// take makes the objects current that the file may have, and the others unused.
func (e *entry) take(objects []manifest.Object, mayHave func(manifest.Object) bool) {
	e.current, e.unused = slices.Clip(e.current), nil
	for _, o := range objects {
		if mayHave(o) {
			e.current = append(e.current, o)
		} else {
			e.unused = append(e.unused, o)
		}
	}
	sorting.Sort(e.current, func(a, b manifest.Object) int { return a.Line - b.Line })
}

// definition is an object, with the file that has it.
type definition struct {
	manifest.Object
	path string
}

// repeatable returns the definition that counts of each object that may have several.
func (f *folderState) repeatable() map[string]definition {
	counting := map[string]definition{}
	for path, e := range f.files {
		for _, o := range e.current {
			if o.Repeatable() {
				counting[o.Key()] = definition{o, path}
			}
		}
	}
	return counting
}

// adoptUnused gives each object that no file has to the first that defines it. A removal
// has to be final for that, so that an editor's save does not move the object.
func (f *folderState) adoptUnused() {
	counting := f.repeatable()
	for _, path := range slices.Sorted(maps.Keys(f.files)) {
		if e := f.files[path]; len(e.unused) > 0 {
			e.current = slices.Clone(e.current) // snapshots share it
			e.take(e.unused, func(o manifest.Object) bool {
				_, taken := counting[o.Key()]
				if _, leaving := f.removed[o.Key()]; taken || leaving {
					return false
				}
				counting[o.Key()] = definition{o, path}
				return true
			})
		}
	}
}

// reportUnused warns of each definition that differs from the one that counts, and notes the others.
func (e *entry) reportUnused(file *apitypes.ManifestFile, counting map[string]definition) {
	for _, o := range e.unused {
		other, found := counting[o.Key()]
		if !found || other.path == file.Path { // it is on its way here, or has arrived
			continue
		}
		file.Unused = append(file.Unused, o.Key())
		problem, source := manifest.Problem{File: file.Path, Line: o.Line, Field: "metadata.name"}, fmt.Sprintf("%s:%d", other.path, other.Line)
		if equality.Semantic.DeepEqual(o.Value, other.Value) {
			problem.Message = o.Key() + " is also in " + source
			file.Notes = append(file.Notes, problem)
		} else {
			problem.Message = o.WhyUnused(source)
			file.Warnings = append(slices.Clip(file.Warnings), problem)
		}
	}
}

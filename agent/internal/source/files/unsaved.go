package files

import (
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/api/equality"

	"podherd/agent/internal/desired/catalog"
	"podherd/agent/internal/source/manifest"
)

// holdUnsaved returns the candidates that need not wait for room on the disk.
func (f *folderState) holdUnsaved(candidates []string) []string {
	if f.checkRoom == nil || len(candidates) == 0 {
		return candidates
	}
	current := map[string]catalog.Object{}
	for _, v := range f.versions() {
		for _, o := range v.objects {
			current[o.Key()] = o.Value
		}
	}
	checkRoom := sync.OnceValue(f.checkRoom)
	return slices.DeleteFunc(candidates, func(path string) bool {
		e := f.files[path]
		if e.unsaved != "" {
			e.unsaved, e.conflicts = "", nil
		}
		if !e.replaces(current) || checkRoom() == nil {
			return false
		}
		e.unsaved = "this edit cannot be saved, and waits until it can: " + checkRoom().Error()
		e.conflicts = []manifest.Problem{{File: path, Message: e.unsaved}}
		return true
	})
}

// replaces reports whether the file's new content changes an object, or puts one in another's place.
// Content that only adds stops nothing, and content that only removes may be what frees the disk.
func (e *entry) replaces(current map[string]catalog.Object) bool {
	adds, kept := false, map[string]bool{}
	for _, o := range e.content.Objects {
		old, exists := current[o.Key()]
		if exists && !equality.Semantic.DeepEqual(old, o.Value) {
			return true
		}
		adds, kept[o.Key()] = adds || !exists, true
	}
	return adds && slices.ContainsFunc(e.current, func(o manifest.Object) bool { return !kept[o.Key()] })
}

func (f *folderState) hasUnsaved() bool {
	for _, e := range f.files {
		if e.unsaved != "" {
			return true
		}
	}
	return false
}

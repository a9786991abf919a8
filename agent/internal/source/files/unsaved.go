package files

import (
	"cmp"
	"slices"
	"sync"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/runtime"

	"podherd/agent/internal/desired/catalog"
	"podherd/agent/internal/source/manifest"
)

// holdUnsaved returns the candidates that need not wait for room on the disk.
func (f *folderState) holdUnsaved(candidates []string) []string {
	if f.checkRoom == nil || len(candidates) == 0 {
		return candidates
	}
	versions, current := f.versions(), map[string]catalog.Object{}
	for _, v := range versions {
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
		if !replaces(slices.Concat(versions[path].objects, f.renamedTo(e)), e.content.Objects, current) || checkRoom() == nil {
			return false
		}
		e.unsaved = "this edit cannot be saved, and waits until it can: " + checkRoom().Error()
		e.conflicts = []manifest.Problem{{File: path, Message: e.unsaved}}
		return true
	})
}

// renamedTo returns the objects of a file that has just gone, and had e's content.
func (f *folderState) renamedTo(e *entry) (objects []manifest.Object) {
	for _, o := range f.removed {
		if o.gone && o.digest == e.digest {
			objects = append(objects, o.Object)
		}
	}
	return objects
}

// replaces reports whether a file's new content changes an object, or puts one in another's place.
// Content that only adds stops nothing, and content that only removes may be what frees the disk.
func replaces(before, after []manifest.Object, current map[string]catalog.Object) bool {
	adds, kept := false, map[string]bool{}
	for _, o := range after {
		old, exists := current[o.Key()]
		if exists && !equality.Semantic.DeepEqual(old, o.Value) && !onlyScalesDown(old, o.Value) {
			return true
		}
		adds, kept[o.Key()] = adds || !exists, true
	}
	return adds && slices.ContainsFunc(before, func(o manifest.Object) bool { return !kept[o.Key()] })
}

func onlyScalesDown(before, after catalog.Object) bool {
	scaled := after.DeepCopyObject()
	was, is := replicasField(before), replicasField(scaled)
	if is == nil || *cmp.Or(*is, new(int32(1))) >= *cmp.Or(*was, new(int32(1))) {
		return false
	}
	*is = *was
	return equality.Semantic.DeepEqual(before, scaled)
}

// replicasField returns nil for a kind that has none.
func replicasField(object runtime.Object) **int32 {
	switch object := object.(type) {
	case *appsv1.Deployment:
		return &object.Spec.Replicas
	case *appsv1.StatefulSet:
		return &object.Spec.Replicas
	}
	return nil
}

func (f *folderState) hasUnsaved() bool {
	for _, e := range f.files {
		if e.unsaved != "" {
			return true
		}
	}
	return false
}

// Package plan says what putting some files into the manifest folder would do.
// It only computes: read [Of].
package plan

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"slices"

	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"podherd/agent/internal/desired/catalog"
	"podherd/agent/internal/desired/configsum"
	"podherd/agent/internal/source/manifest"
)

// File is the new content of a path within the folder.
type File struct {
	Path string `json:"path"`
	Data []byte `json:"data"`
}

// Change is what would become of one object.
type Change struct {
	Object string `json:"object"` // as in "pod/default/web"
	Action Action `json:"action"`
	File   string `json:"file"`
}

// Action is a kind of change. Start, Replace and Stop are for pods and workloads.
type Action string

// Update changes an object and restarts nothing.
const (
	Unchanged Action = "unchanged"
	Start     Action = "start"
	Replace   Action = "replace"
	Stop      Action = "stop"
	Create    Action = "create"
	Update    Action = "update"
	Remove    Action = "remove"
)

type entry = catalog.Entry[manifest.Value]

func keyOf(e entry) string { return manifest.Object{Value: e.Object}.Key() }

// Of lists the objects of the files, old and new, and any others that would be
// replaced. It fails if the agent would hold one of the files back.
func Of(files []File, inForce catalog.Catalog) ([]Change, error) {
	before, after, touched := map[string]entry{}, map[string]entry{}, map[string]bool{}
	for _, file := range files {
		touched[file.Path] = true
	}
	for _, e := range inForce.All() {
		if before[keyOf(e)] = e; !touched[e.File] {
			after[keyOf(e)] = e
		}
	}
	for _, file := range files {
		parsed := manifest.Parse(file.Path, file.Data)
		if len(parsed.Errors) > 0 {
			return nil, fmt.Errorf("%s", parsed.Errors[0])
		}
		for _, o := range parsed.Objects {
			if owner, taken := after[o.Key()]; taken {
				return nil, fmt.Errorf("%s:%d: %s is already defined in %s, which keeps it; apply it under that name with --name, or remove it there", file.Path, o.Line, o.Key(), owner.Source())
			}
			after[o.Key()] = entry{Object: o.Value, File: file.Path, Line: o.Line}
		}
	}

	var changes []Change
	next := catalog.New(slices.Collect(maps.Values(after)))
	for key, e := range after {
		if action := compare(before[key], e, inForce, next); touched[e.File] || action != Unchanged {
			changes = append(changes, Change{key, action, e.File})
		}
	}
	for key, e := range before {
		if _, stays := after[key]; !stays {
			changes = append(changes, Change{key, choose(podOf(e.Object) != nil, Stop, Remove), e.File})
		}
	}
	slices.SortFunc(changes, func(a, b Change) int { return cmp.Or(cmp.Compare(a.File, b.File), cmp.Compare(a.Object, b.Object)) })
	return changes, nil
}

func choose(first bool, a, b Action) Action {
	if first {
		return a
	}
	return b
}

// podOf returns nil for an object that runs nothing.
func podOf(object manifest.Value) *v1.Pod {
	pod, _ := object.(*v1.Pod)
	if template := manifest.Template(object); template != nil {
		pod = manifest.PodOf(template)
		pod.Namespace = object.GetNamespace()
	}
	return pod
}

func compare(before, after entry, inForce, next catalog.Catalog) Action {
	switch {
	case before.Object == nil:
		return choose(podOf(after.Object) != nil, Start, Create)
	case replaces(before.Object, after.Object, inForce, next):
		return Replace
	default:
		return choose(before.File == after.File && equality.Semantic.DeepEqual(before.Object, after.Object), Unchanged, Update)
	}
}

func replaces(before, after manifest.Value, inForce, next catalog.Catalog) bool {
	switch after := after.(type) {
	case *batchv1.CronJob: // its Jobs keep the template that they began with
		return false
	case *batchv1.Job:
		old, _ := before.(*batchv1.Job)
		return !manifest.SameWork(&old.Spec, &after.Spec, false)
	}
	a, b := podOf(before), podOf(after)
	if b == nil {
		return false
	}
	was, is := configsum.Of(a, inForce), configsum.Of(b, next)
	if was.Salted("") != "" && is.Salted("") != "" && !reflect.DeepEqual(was, is) {
		return true
	}
	if template := manifest.Template(after); template != nil {
		return !manifest.SameTemplate(manifest.Template(before), template)
	}
	return !manifest.SameSpec(a, b)
}

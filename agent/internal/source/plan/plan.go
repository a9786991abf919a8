// Package plan says what putting some files into the manifest folder would do.
// It only computes: read [Of].
package plan

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"

	"podherd/agent/internal/desired"
	"podherd/agent/internal/desired/catalog"
	"podherd/agent/internal/desired/configsum"
	"podherd/agent/internal/source/manifest"
	"podherd/internal/apitypes"
	"podherd/internal/sorting"
)

type entry = catalog.Entry[catalog.Object]

func keyOf(e entry) string { return manifest.Object{Value: e.Object}.Key() }

// Of lists the objects of the files, old and new, and any others that would be
// replaced. It fails if the agent would refuse one of the files.
func Of(files []apitypes.File, current catalog.Catalog) ([]apitypes.Change, error) {
	before, after, touched := map[string]entry{}, map[string]entry{}, map[string]bool{}
	for _, file := range files {
		touched[file.Path] = true
	}
	for _, e := range current.All() {
		if before[keyOf(e)] = e; !touched[e.File] {
			after[keyOf(e)] = e
		}
	}
	var unused []entry
	for _, file := range files {
		parsed := manifest.Parse(file.Path, file.Data)
		if len(parsed.Errors) > 0 {
			return nil, fmt.Errorf("%s", parsed.Errors[0])
		}
		for _, o := range parsed.Objects {
			defined := entry{Object: o.Value, File: file.Path, Line: o.Line}
			if owner, taken := after[o.Key()]; taken && o.Repeatable() {
				if before[o.Key()].File == file.Path { // which had it first, and keeps it
					after[o.Key()], defined = defined, owner
				}
				unused = append(unused, defined)
				continue
			} else if taken {
				return nil, fmt.Errorf("%s:%d: %s is already defined in %s, which keeps it; apply it under that name with --name, or remove it there", file.Path, o.Line, o.Key(), owner.Source())
			}
			if field, why := manifest.ForbiddenEdit(before[o.Key()].Object, o.Value); why != "" {
				return nil, fmt.Errorf("%s", manifest.Problem{File: file.Path, Line: o.Line, Field: field, Message: o.Key() + " " + why})
			}
			after[o.Key()] = defined
		}
	}

	var changes []apitypes.Change
	next := catalog.New(slices.Collect(maps.Values(after)))
	for key, e := range after {
		if action := compare(before[key], e, current, next); touched[e.File] || action != apitypes.Unchanged {
			changes = append(changes, apitypes.Change{Object: key, Action: action, File: e.File})
		}
	}
	for _, e := range unused {
		change := apitypes.Change{Object: keyOf(e), Action: apitypes.Unchanged, File: e.File}
		if owner := after[change.Object]; !equality.Semantic.DeepEqual(e.Object, owner.Object) {
			change.Warning = manifest.Object{Value: e.Object}.WhyUnused(owner.Source())
		}
		changes = append(changes, change)
	}
	for key, e := range before {
		if _, stays := after[key]; !stays {
			changes = append(changes, apitypes.Change{Object: key, Action: choose(podOf(e.Object) != nil, apitypes.Stop, apitypes.Remove), File: e.File})
		}
	}
	sorting.Sort(changes, func(a, b apitypes.Change) int {
		return cmp.Or(cmp.Compare(a.File, b.File), cmp.Compare(a.Object, b.Object))
	})
	return changes, nil
}

func choose(first bool, a, b apitypes.Action) apitypes.Action {
	if first {
		return a
	}
	return b
}

// podOf returns nil for an object that runs nothing.
func podOf(object catalog.Object) *v1.Pod {
	pod, _ := object.(*v1.Pod)
	if template := desired.Template(object); template != nil {
		pod = manifest.PodOf(template)
		pod.Namespace = object.GetNamespace()
	}
	return pod
}

func compare(before, after entry, current, next catalog.Catalog) apitypes.Action {
	switch {
	case before.Object == nil:
		return choose(podOf(after.Object) != nil, apitypes.Start, apitypes.Create)
	case replaces(before.Object, after.Object, current, next):
		return apitypes.Replace
	default:
		return choose(before.File == after.File && equality.Semantic.DeepEqual(before.Object, after.Object), apitypes.Unchanged, apitypes.Update)
	}
}

func replaces(before, after catalog.Object, current, next catalog.Catalog) bool {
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
	was, is := configsum.Of(a, current), configsum.Of(b, next)
	if was.Salted("") != "" && is.Salted("") != "" && !reflect.DeepEqual(was, is) {
		return true
	}
	if template := revisionOf(after); template != nil {
		return !manifest.SameTemplate(revisionOf(before), template)
	}
	return !manifest.SameSpec(a, b)
}

// revisionOf returns the template whose change starts a rollout, or nil for an
// object that has none. A StatefulSet's includes its claims and its Service.
func revisionOf(object catalog.Object) *v1.PodTemplateSpec {
	set, ok := object.(*appsv1.StatefulSet)
	if !ok {
		return desired.Template(object)
	}
	template := manifest.WithClaims(&set.Spec, "")
	template.Spec.Subdomain = set.Spec.ServiceName
	return template
}

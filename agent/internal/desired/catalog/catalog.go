// Package catalog looks up the current objects, by their Go type.
// A [Catalog] never changes and nothing here blocks. Its objects are as
// written, without defaults, and are shared: readers must not change them.
package catalog

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/google/uuid"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"podherd/internal/sorting"
)

// Object is a Kubernetes object of a kind that podherd loads, such as *v1.Pod.
type Object interface {
	metav1.Object
	runtime.Object
}

// Entry is an object and where it is written. An object whose file has not
// changed keeps its pointer from one catalog to the next.
type Entry[T Object] struct {
	Object T
	File   string
	Line   int
	// Created is when it first appeared in any file.
	Created time.Time
}

// Source is the file and line, as messages give them.
func (e Entry[T]) Source() string { return fmt.Sprintf("%s:%d", e.File, e.Line) }

// Catalog is a set of objects. The zero value is empty.
type Catalog struct {
	kinds    map[reflect.Type][]Entry[Object] // each by namespace and name
	fallback *Catalog
}

// Or returns a catalog in which [Get] looks in fallback for what c lacks. Lists are those of c alone.
func (c Catalog) Or(fallback Catalog) Catalog {
	if len(fallback.kinds) > 0 {
		c.fallback = new(fallback)
	}
	return c
}

// New takes objects of any kinds.
func New(entries []Entry[Object]) Catalog {
	c := Catalog{kinds: map[reflect.Type][]Entry[Object]{}}
	for _, e := range entries {
		kind := reflect.TypeOf(e.Object)
		c.kinds[kind] = append(c.kinds[kind], e)
	}
	for _, list := range c.kinds {
		sorting.Sort(list, func(a, b Entry[Object]) int { return compare(a, b.Object.GetNamespace(), b.Object.GetName()) })
	}
	return c
}

func compare(e Entry[Object], namespace, name string) int {
	return cmp.Or(cmp.Compare(e.Object.GetNamespace(), namespace), cmp.Compare(e.Object.GetName(), name))
}

// Get returns the zero Entry, whose Object is nil, if there is no such object.
// A kind that belongs to the whole node has the namespace "".
func Get[T Object](c Catalog, namespace, name string) Entry[T] {
	list := c.kinds[reflect.TypeFor[T]()]
	i, found := slices.BinarySearchFunc(list, name, func(e Entry[Object], name string) int { return compare(e, namespace, name) })
	if !found && c.fallback != nil {
		return Get[T](*c.fallback, namespace, name)
	} else if !found {
		return Entry[T]{}
	}
	return typed[T](list[i])
}

// List returns all objects of a kind, by namespace and name.
func List[T Object](c Catalog) []Entry[T] {
	var all []Entry[T]
	for _, e := range c.kinds[reflect.TypeFor[T]()] {
		all = append(all, typed[T](e))
	}
	return all
}

// Objects is List without the files and lines.
func Objects[T Object](c Catalog) []T {
	var all []T
	for _, e := range c.kinds[reflect.TypeFor[T]()] {
		all = append(all, typed[T](e).Object)
	}
	return all
}

// Identified is Objects, as shallow copies with a UID and a creation time that last as long as the object does.
func Identified[S any, T interface {
	*S
	Object
}](c Catalog) (all []T) {
	for _, e := range List[T](c) {
		object := T(new(*e.Object))
		Identify(object, e.Created)
		all = append(all, object)
	}
	return all
}

// Identify gives an object its creation time, and the UID that follows from that, its type and its name.
func Identify(object metav1.Object, created time.Time) {
	seed := fmt.Appendf(nil, "%s/%s/%s/%d", reflect.TypeOf(object).Elem().Name(), object.GetNamespace(), object.GetName(), created.UnixNano())
	object.SetUID(types.UID(uuid.NewSHA1(uuid.NameSpaceURL, seed).String()))
	object.SetCreationTimestamp(metav1.NewTime(created.Truncate(time.Second)))
}

func typed[T Object](e Entry[Object]) Entry[T] {
	object, _ := e.Object.(T) // it is filed under T
	return Entry[T]{Object: object, File: e.File, Line: e.Line, Created: e.Created}
}

// SourceOf returns the file and line of the object that has the type and name of obj, or "".
func (c Catalog) SourceOf(obj metav1.Object) string {
	for _, e := range c.kinds[reflect.TypeOf(obj)] {
		if compare(e, obj.GetNamespace(), obj.GetName()) == 0 {
			return e.Source()
		}
	}
	return ""
}

// All returns the objects of every kind, in no order.
func (c Catalog) All() (all []Entry[Object]) {
	for _, list := range c.kinds {
		all = append(all, list...)
	}
	return all
}

// Package schema reads the manifest fields of Kubernetes' Go types from their
// JSON tags, and finds the name that a misspelt one was meant to be. Nothing
// in it blocks. Start with [Fields].
package schema

import (
	"encoding/json"
	"reflect"
	"strings"
	"sync"
)

// Field is one key that a manifest may have at some place.
type Field struct {
	Name  string // as written in a manifest
	ID    string // the enclosing Go type and Name, as in "Container.image"
	Index []int  // for reflect.Value.FieldByIndex
	Type  reflect.Type
}

var cache sync.Map // reflect.Type to []Field

// Fields lists the fields of a struct, including those of inlined structs. It
// is empty for other types, and for scalars such as quantities. The result is
// shared and must not be changed.
func Fields(t reflect.Type) []Field {
	if t.Kind() != reflect.Struct {
		return nil
	}
	if fields, ok := cache.Load(t); ok {
		return fields.([]Field)
	}
	var fields []Field
	if !SelfDecoding(t) {
		fields = collect(t.Name(), t, nil)
	}
	cache.Store(t, fields)
	return fields
}

func collect(owner string, t reflect.Type, prefix []int) []Field {
	var fields []Field
	for f := range t.Fields() {
		name, _, _ := strings.Cut(f.Tag.Get("json"), ",")
		index := append(prefix[:len(prefix):len(prefix)], f.Index...)
		switch {
		case name == "" && f.Anonymous:
			fields = append(fields, collect(owner, f.Type, index)...)
		case name != "" && name != "-":
			fields = append(fields, Field{Name: name, ID: owner + "." + name, Index: index, Type: f.Type})
		}
	}
	return fields
}

// SelfDecoding reports whether a type reads its own JSON, as quantities and times do.
func SelfDecoding(t reflect.Type) bool {
	return reflect.PointerTo(t).Implements(reflect.TypeFor[json.Unmarshaler]())
}

// Element returns the type inside any pointers and lists.
func Element(t reflect.Type) reflect.Type {
	for t.Kind() == reflect.Pointer || t.Kind() == reflect.Slice {
		t = t.Elem()
	}
	return t
}

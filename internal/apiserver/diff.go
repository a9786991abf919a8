package apiserver

import (
	"bytes"
	"encoding/json"
	"errors"
	"reflect"
	"slices"
	"strings"
)

// members are those of a JSON object.
type members map[string]json.RawMessage

// Diff returns the strategic merge patch that turns before into after. It takes the place of apimachinery's
// strategicpatch, whose OpenAPI packages cost memory in every process. A list of plain values is always sent whole.
func Diff[T Object](before, after T) ([]byte, error) {
	old, errOld := json.Marshal(before)
	next, errNext := json.Marshal(after)
	if err := errors.Join(errOld, errNext); err != nil {
		return nil, err
	}
	return json.Marshal(diffObjects(reflect.TypeFor[T](), decode[members](old), decode[members](next)))
}

// decode returns nil for JSON of another shape.
func decode[T members | []members](text json.RawMessage) (value T) {
	if json.Unmarshal(text, &value) != nil {
		return nil
	}
	return value
}

func encode[T members | []members](value T) json.RawMessage {
	text, _ := json.Marshal(value) // it holds only valid JSON
	return text
}

func diffObjects(kind reflect.Type, before, after members) members {
	patch := members{}
	for name := range before {
		if after[name] == nil {
			patch[name] = json.RawMessage("null")
		}
	}
	for name, value := range after {
		if bytes.Equal(before[name], value) {
			continue
		}
		patch[name] = value
		field := fieldOf(kind, name)
		if old, next := decode[members](before[name]), decode[members](value); old != nil && next != nil {
			patch[name] = encode(diffObjects(field.Type, old, next))
		} else if key := field.Tag.Get("patchMergeKey"); key != "" && strings.Contains(field.Tag.Get("patchStrategy"), "merge") && before[name] != nil {
			changes, order := diffLists(field.Type.Elem(), key, decode[[]members](before[name]), decode[[]members](value))
			if patch[name], patch["$setElementOrder/"+name] = encode(changes), encode(order); len(changes) == 0 {
				delete(patch, name)
			}
		}
	}
	return patch
}

// diffLists is for a list that the server merges by key, so that the items of other writers stay.
func diffLists(kind reflect.Type, key string, before, after []members) (changes, order []members) {
	find := func(list []members, item members) int {
		return slices.IndexFunc(list, func(other members) bool { return bytes.Equal(other[key], item[key]) })
	}
	for _, item := range after {
		order = append(order, members{key: item[key]})
		if i := find(before, item); i < 0 {
			changes = append(changes, item)
		} else if change := diffObjects(kind, before[i], item); len(change) > 0 {
			change[key] = item[key]
			changes = append(changes, change)
		}
	}
	for _, item := range before {
		if find(after, item) < 0 {
			changes = append(changes, members{key: item[key], "$patch": json.RawMessage(`"delete"`)})
		}
	}
	return changes, order
}

// fieldOf describes a member of a struct or a map.
func fieldOf(kind reflect.Type, name string) reflect.StructField {
	for kind.Kind() == reflect.Pointer {
		kind = kind.Elem()
	}
	if kind.Kind() == reflect.Map {
		return reflect.StructField{Type: kind.Elem()}
	} else if kind.Kind() == reflect.Struct {
		for _, field := range reflect.VisibleFields(kind) {
			if own, _, _ := strings.Cut(field.Tag.Get("json"), ","); own == name {
				return field
			}
		}
	}
	return reflect.StructField{Type: reflect.TypeFor[members]()}
}

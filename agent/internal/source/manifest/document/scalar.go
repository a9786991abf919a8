package document

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"math"
	"reflect"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/intstr"

	"podherd/agent/internal/source/manifest/schema"
	"podherd/internal/lazy"
)

const (
	nullTag   = "!!null"
	boolTag   = "!!bool"
	intTag    = "!!int"
	floatTag  = "!!float"
	stringTag = "!!str"
	mergeTag  = "!!merge"
)

// booleans are those of YAML 1.1, which kubectl follows.
var booleans = map[string]bool{
	"true": true, "True": true, "TRUE": true, "false": false, "False": false, "FALSE": false,
	"yes": true, "Yes": true, "YES": true, "no": false, "No": false, "NO": false,
	"on": true, "On": true, "ON": true, "off": false, "Off": false, "OFF": false,
	"y": true, "Y": true, "n": false, "N": false,
}

// tag returns the type that kubectl would give a node.
func tag(node *yaml.Node) string {
	if _, ok := booleans[node.Value]; ok && node.Style == 0 {
		return boolTag
	}
	if t := node.ShortTag(); t != "!!timestamp" && t != mergeTag {
		return t
	}
	return stringTag
}

func (w *walker) scalar(node *yaml.Node, into reflect.Value, path string) {
	if node.Kind != yaml.ScalarNode || !assign(node, into) {
		w.mismatch(node, into.Type(), path)
	}
}

// A quantity with a huge exponent takes minutes to compare.
var hugeExponent = lazy.Regexp(`[eE][-+]?\d{3}`)

func assign(node *yaml.Node, into reflect.Value) bool {
	isText := tag(node) == stringTag
	switch target := into.Addr().Interface().(type) {
	case *resource.Quantity:
		text := strings.TrimSpace(node.Value)
		if n, whole := integer(node); whole {
			text = strconv.FormatInt(n, 10)
		}
		if len(text) > 64 || hugeExponent().MatchString(text) {
			return false
		}
		var err error
		*target, err = resource.ParseQuantity(text)
		return err == nil
	case *intstr.IntOrString:
		if isText {
			*target = intstr.FromString(node.Value)
			return true
		}
		return assign(node, reflect.ValueOf(&target.IntVal).Elem())
	case *[]byte:
		var err error
		*target, err = base64.StdEncoding.DecodeString(node.Value)
		return err == nil
	case json.Unmarshaler:
		return target.UnmarshalJSON([]byte(strconv.Quote(node.Value))) == nil
	}
	switch {
	case into.Kind() == reflect.String:
		into.SetString(node.Value)
		return isText
	case into.Kind() == reflect.Bool:
		value, ok := booleans[node.Value]
		into.SetBool(value)
		return ok && tag(node) == boolTag
	case into.CanInt():
		n, whole := integer(node)
		into.SetInt(n)
		return whole && !into.OverflowInt(n)
	}
	return false
}

func integer(node *yaml.Node) (int64, bool) {
	digits := strings.ReplaceAll(node.Value, "_", "")
	switch tag(node) {
	case intTag:
		n, err := strconv.ParseInt(digits, 0, 64)
		return n, err == nil
	case floatTag:
		f, err := strconv.ParseFloat(digits, 64)
		return int64(f), err == nil && f == math.Trunc(f) && math.Abs(f) < 1<<53
	}
	return 0, false
}

// mismatch says what was needed, what was found, and how to get from one to the other.
func (w *walker) mismatch(node *yaml.Node, want reflect.Type, path string) {
	secret := path == "" || strings.HasPrefix(path, "data") || strings.HasPrefix(path, "stringData")
	found := describe(node)
	if node.Kind == yaml.ScalarNode && !secret && tag(node) == stringTag {
		found += " " + strconv.Quote(shorten(node.Value))
	} else if node.Kind == yaml.ScalarNode && !secret && node.Value != "" {
		found += " " + shorten(node.Value)
	}
	w.fail(node, path, "must be %s, not %s%s", expected(want), found, suggestFix(node, want, secret))
}

func describe(node *yaml.Node) string {
	switch {
	case node.Kind == yaml.MappingNode:
		return "a map"
	case node.Kind == yaml.SequenceNode:
		return "a list"
	case tag(node) == stringTag:
		return "the string"
	case tag(node) == boolTag:
		return "the boolean"
	case tag(node) == intTag, tag(node) == floatTag:
		return "the number"
	}
	return "the tagged value"
}

func expected(t reflect.Type) string {
	switch t {
	case reflect.TypeFor[resource.Quantity]():
		return "a quantity such as 250m, 2 or 128Mi"
	case reflect.TypeFor[intstr.IntOrString]():
		return "a whole number or a name"
	case reflect.TypeFor[[]byte]():
		return "base64"
	}
	switch {
	case schema.SelfDecoding(t):
		return "a time such as 2025-01-31T12:00:00Z"
	case t.Kind() == reflect.String:
		return "a string"
	case t.Kind() == reflect.Bool:
		return "true or false"
	case t.Kind() == reflect.Slice:
		return "a list"
	case t.Kind() == reflect.Struct, t.Kind() == reflect.Map:
		return "a map"
	}
	return fmt.Sprintf("a whole number of at most %d bits", t.Bits())
}

func suggestFix(node *yaml.Node, want reflect.Type, secret bool) string {
	isMap, isText := node.Kind == yaml.MappingNode, tag(node) == stringTag
	_, notNumber := strconv.Atoi(node.Value)
	_, isBool := booleans[node.Value]
	switch kind := want.Kind(); {
	case isMap && len(node.Content) > 0 && node.Content[0].Kind == yaml.MappingNode:
		return "; " + templateHint
	case want == reflect.TypeFor[[]byte]() || schema.SelfDecoding(want):
		return ""
	case kind == reflect.String && isMap:
		return `; quote text that contains ": " or begins with "{"`
	case kind == reflect.String && node.Kind == yaml.ScalarNode && !secret && node.Style == 0:
		return fmt.Sprintf("; put it in quotes: %q", shorten(node.Value))
	case kind == reflect.String:
		return "; put it in quotes"
	case kind == reflect.Slice:
		return `; begin each item with "- ", or write [a, b]`
	case kind == reflect.Struct || kind == reflect.Map:
		if node.Kind == yaml.SequenceNode {
			return `; remove the "- "`
		}
		return `; write "key: value", with a space after the colon`
	case isText && (kind == reflect.Bool && isBool || kind != reflect.Bool && notNumber == nil):
		return "; remove the quotes"
	}
	return ""
}

// shorten keeps a user's text from flooding a message.
func shorten(text string) string {
	const limit = 100
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit], "") + "..."
}

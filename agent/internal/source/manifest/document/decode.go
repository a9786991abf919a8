package document

import (
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"podherd/agent/internal/source/manifest/schema"
)

// Lines maps field paths, as in "spec.containers[0].image", to their lines.
type Lines map[string]int

// Of returns the line of a field or, if it is not written, of what encloses it.
func (l Lines) Of(field string) int {
	for field != "" && l[field] == 0 {
		field = field[:max(0, strings.LastIndexAny(field, ".["))]
	}
	return l[field]
}

// Decode fills a struct from the document. An unknown field is an error.
// What a server writes for itself, status and managedFields, is ignored.
func Decode[T any](doc Document, into *T) (Lines, []Error) {
	return doc.decode(reflect.ValueOf(into).Elem(), true)
}

// Peek is Decode for a struct that has only some of the document's fields.
// A field of type [Document] is left for later.
func Peek[T any](doc Document, into *T) (Lines, []Error) {
	return doc.decode(reflect.ValueOf(into).Elem(), false)
}

// Exhausted reports whether the file has run past its limit on expansion, so
// that decoding more of it is pointless.
func (d Document) Exhausted() bool { return *d.budget < 0 }

// Decoded returns how many bytes have been decoded from the document's whole file so far.
func (d Document) Decoded() int { return maxExpanded - *d.budget }

func (d Document) decode(into reflect.Value, strict bool) (Lines, []Error) {
	w := walker{budget: d.budget, root: into.Type(), strict: strict, lines: Lines{"": d.Line()}}
	w.value(d.node, into, "")
	if d.Exhausted() {
		return w.lines, []Error{{Line: d.Line(), Message: fmt.Sprintf("the file comes to more than %d MiB with its aliases expanded", maxExpanded>>20)}}
	}
	return w.lines, w.errors
}

type walker struct {
	budget *int
	root   reflect.Type
	strict bool
	lines  Lines
	errors []Error
}

func (w *walker) fail(node *yaml.Node, path, format string, args ...any) {
	if len(w.errors) < maxErrors {
		w.errors = append(w.errors, Error{Line: node.Line, Field: path, Message: fmt.Sprintf(format, args...)})
	}
}

// spend charges for work before it is done, and reports whether to go on.
func (w *walker) spend(bytes int) bool {
	const overhead = 64
	if *w.budget >= 0 {
		*w.budget -= overhead + bytes
	}
	return *w.budget >= 0 && len(w.errors) < maxErrors
}

func resolve(node *yaml.Node) *yaml.Node {
	if node.Kind == yaml.AliasNode {
		return node.Alias
	}
	return node
}

func (w *walker) value(node *yaml.Node, into reflect.Value, path string) {
	node = resolve(node)
	if !w.spend(len(path)+len(node.Value)) || node.ShortTag() == nullTag {
		return
	}
	if into.Kind() == reflect.Pointer {
		w.spend(int(into.Type().Elem().Size()))
		into.Set(reflect.New(into.Type().Elem()))
		into = into.Elem()
	}
	switch t := into.Type(); {
	case t == reflect.TypeFor[Document]():
		into.Set(reflect.ValueOf(Document{node, w.budget}))
	case schema.SelfDecoding(t), t == reflect.TypeFor[[]byte]():
		w.scalar(node, into, path)
	case t.Kind() == reflect.Slice:
		w.list(node, into, path)
	case t.Kind() != reflect.Struct && t.Kind() != reflect.Map:
		w.scalar(node, into, path)
	case node.Kind != yaml.MappingNode:
		w.mismatch(node, t, path)
	case t.Kind() == reflect.Map:
		w.dictionary(node, into, path)
	default:
		w.object(node, into, path)
	}
}

func (w *walker) list(node *yaml.Node, into reflect.Value, path string) {
	if node.Kind != yaml.SequenceNode {
		w.mismatch(node, into.Type(), path)
		return
	}
	count := len(node.Content)
	if !w.spend(count * int(into.Type().Elem().Size())) {
		return
	}
	into.Set(reflect.MakeSlice(into.Type(), count, count))
	for i, item := range node.Content {
		at := path + "[" + strconv.Itoa(i) + "]"
		w.lines[at] = item.Line
		w.value(item, into.Index(i), at)
	}
}

func (w *walker) dictionary(node *yaml.Node, into reflect.Value, path string) {
	into.Set(reflect.MakeMap(into.Type()))
	for _, p := range w.pairs(node, path, 1) {
		at := path + "[" + shorten(p.key.Value) + "]"
		w.lines[at] = p.key.Line
		value := reflect.New(into.Type().Elem()).Elem()
		w.value(p.value, value, at)
		// An empty label or key of a ConfigMap is there; an empty quantity is not.
		if value.Kind() != reflect.Struct || resolve(p.value).ShortTag() != nullTag {
			into.SetMapIndex(reflect.ValueOf(p.key.Value).Convert(into.Type().Key()), value)
		}
	}
}

func (w *walker) object(node *yaml.Node, into reflect.Value, path string) {
	fields := schema.Fields(into.Type())
	for _, p := range w.pairs(node, path, 1) {
		at := join(path, p.key.Value)
		i := slices.IndexFunc(fields, func(f schema.Field) bool { return f.Name == p.key.Value })
		switch {
		case i < 0 && w.strict && len(w.errors) < maxErrors:
			w.fail(p.key, at, "unknown field%s", w.suggestField(p.key.Value, fields, path))
		case i >= 0 && at != "status" && fields[i].ID != "ObjectMeta.managedFields":
			w.lines[at] = p.key.Line
			w.value(p.value, into.FieldByIndex(fields[i].Index), at)
		}
	}
}

func join(path, key string) string {
	if path == "" {
		return shorten(key)
	}
	return path + "." + shorten(key)
}

func (w *walker) suggestField(key string, fields []schema.Field, path string) string {
	if strings.HasPrefix(key, "\u00A0") {
		return "; it is indented with no-break spaces, use ordinary ones"
	}
	names := make([]string, len(fields))
	for i, f := range fields {
		names[i] = f.Name
	}
	if name := schema.Closest(key, names); name != "" {
		return fmt.Sprintf("; did you mean %q?", name)
	}
	if parent, ok := schema.NearestParent(w.root, key, path); ok && parent == "" {
		return " here; it belongs at the top level"
	} else if ok {
		return " here; it belongs in " + parent
	}
	if len(names) <= 8 {
		return "; the fields here are " + strings.Join(names, ", ")
	}
	return ""
}

type pair struct{ key, value *yaml.Node }

// pairs lists a map's entries with merge keys applied: the map's own entries
// win, then those of earlier merges.
func (w *walker) pairs(node *yaml.Node, path string, depth int) []pair {
	var pairs []pair
	var merges []*yaml.Node
	seen, values := map[string]int{}, map[string]*yaml.Node{}
	for i := 0; i+1 < len(node.Content); i += 2 {
		key, value := resolve(node.Content[i]), node.Content[i+1]
		switch first, repeated := seen[key.Value]; {
		case !w.spend(len(key.Value)):
			return nil
		case key.Kind != yaml.ScalarNode:
			w.fail(key, path, "a key must be plain text; %s", templateHint)
		case key.ShortTag() == mergeTag && resolve(value).Kind == yaml.SequenceNode:
			w.spend(8 * len(resolve(value).Content))
			merges = append(merges, resolve(value).Content...)
		case key.ShortTag() == mergeTag:
			merges = append(merges, value)
		case repeated && path == "" && (key.Value == "apiVersion" || key.Value == "kind"):
			w.fail(key, key.Value, `duplicate key, first on line %d; put a line "---" between two objects`, first)
		case repeated && isHarmlessRepeat(path, values[key.Value], resolve(value)):
		case repeated:
			w.fail(key, join(path, key.Value), `duplicate key, first on line %d; remove one, or begin a new list item with "- "`, first)
		default:
			seen[key.Value], values[key.Value] = key.Line, resolve(value)
			pairs = append(pairs, pair{key, value})
		}
	}
	for _, merge := range merges {
		switch {
		case !w.spend(0):
			return nil
		case depth > maxDepth:
			w.fail(merge, path, "a map merges itself, or merges are %s", tooDeepMessage)
		case resolve(merge).Kind != yaml.MappingNode:
			w.fail(merge, path, `"<<" needs a map or a list of maps, as in "<<: *name"`)
		default:
			for _, p := range w.pairs(resolve(merge), path, depth+1) {
				if _, overridden := seen[p.key.Value]; !overridden && w.spend(0) {
					seen[p.key.Value] = p.key.Line
					pairs = append(pairs, p)
				}
			}
		}
	}
	return pairs
}

// isHarmlessRepeat allows what charts make by including two templates: the same label or annotation twice.
func isHarmlessRepeat(path string, first, again *yaml.Node) bool {
	field := path[strings.LastIndexByte(path, '.')+1:]
	return slices.Contains([]string{"labels", "annotations", "matchLabels", "selector"}, field) &&
		first.Kind == yaml.ScalarNode && again.Kind == yaml.ScalarNode && first.Value == again.Value
}

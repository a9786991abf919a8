// Package manifest turns the bytes of one file into checked Kubernetes
// objects. It owns the workloads' defaults, the validation rules, and the support for
// every kind and every field of a spec: honoured, without effect on one node,
// or refused by name. Each problem has a file, a line, a field and a cause.
//
// Nothing here blocks or touches the machine. Start with [Parse]; kinds.go and
// fields.go are the tables to change when podherd learns something new.
// [CheckReferences] checks several files against one another.
package manifest

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podherd/agent/internal/desired/catalog"
	"podherd/agent/internal/desired/defaults"
	"podherd/agent/internal/source/manifest/document"
	"podherd/internal/apitypes"
	"podherd/internal/sorting"
)

// MaxBytes is the size of the largest file that Parse accepts.
const MaxBytes = document.MaxBytes

// maxProblems bounds the errors of one file, its warnings and its notes.
const maxProblems = 20

// Problem is an error, a warning or a note about one place in a manifest.
type Problem = apitypes.ManifestProblem

// Object is one object as written, but with its kind and namespace filled in.
type Object struct {
	Value catalog.Object
	Line  int
}

// Key identifies the object on the node, as in "pod/default/web".
func (o Object) Key() string {
	return key(o.Value.GetObjectKind().GroupVersionKind().Kind, o.Value.GetNamespace(), o.Value.GetName())
}

// Repeatable reports whether another definition of the object is left unused, where for most kinds it refuses its file.
func (o Object) Repeatable() bool {
	return kinds[o.Value.GetObjectKind().GroupVersionKind().Kind].repeatable
}

// WhyUnused is the warning for a definition that differs from the one that counts, which is at source.
func (o Object) WhyUnused(source string) string {
	return fmt.Sprintf("%s is not used: it is already defined otherwise in %s; rename or remove one", o.Key(), source)
}

func key(kind, namespace, name string) string {
	if kinds[kind].clusterScoped {
		return strings.ToLower(kind) + "/" + name
	}
	return strings.ToLower(kind) + "/" + cmp.Or(namespace, metav1.NamespaceDefault) + "/" + name
}

// Restore reads back an object that was saved as JSON. It checks no rule, so
// that a stricter release keeps what an earlier one accepted.
func Restore(saved []byte) (catalog.Object, error) {
	var meta metav1.TypeMeta
	if err := json.Unmarshal(saved, &meta); err != nil {
		return nil, err
	}
	loader := kinds[meta.Kind].loader
	if loader == nil {
		return nil, fmt.Errorf("unknown kind %q", meta.Kind)
	}
	value := loader.empty()
	if err := json.Unmarshal(saved, value); err != nil {
		return nil, err
	}
	if value.GetName() == "" || value.GetNamespace() == "" && !kinds[meta.Kind].clusterScoped {
		return nil, fmt.Errorf("a %s has no name", meta.Kind)
	}
	return value, nil
}

// Result is what one file holds.
type Result struct {
	Objects []Object // none if there are errors: one bad document refuses its file
	// Namespaces are no Objects, since any number of files may declare the same one.
	Namespaces []*v1.Namespace
	Keys       []string // of every object that has a readable kind and name, bad ones included
	Errors     []Problem
	Warnings   []Problem
	Notes      []Problem
	Size       Size // of Objects
}

// Parse reads a file of YAML or JSON documents. The name is used in problems.
func Parse(name string, data []byte) Result { return ParseIn("", name, data) }

// ParseIn is [Parse] with a namespace for the objects that name none. Without one, they are in "default".
func ParseIn(namespace, name string, data []byte) Result {
	p := parser{file: name, defaultNamespace: namespace}
	p.parse(data)
	p.Errors = explainOtherFile(name, data, p.Errors)
	return p.Result
}

func (p *parser) parse(data []byte) {
	p.firstLine, p.fromPodman = map[string]int{}, isFromPodman(data)
	p.mayHaveHooks = bytes.Contains(data, []byte("/hook")) || bytes.Contains(data, []byte{0}) // as UTF-16 has
	documents, bad := document.Split(data)
	if bad != nil {
		p.add([]document.Error{*bad})
	} else if len(documents) == 0 {
		p.Notes = []Problem{{File: p.file, Message: "the file has only comments"}}
	}
	p.documents(documents, nil)
	if len(p.Errors) > 0 {
		p.Objects, p.Namespaces = nil, nil
	} else if len(p.Objects) > 0 {
		p.Size = Size{int64(documents[0].Decoded()), p.pods}
	}
	p.Errors, p.Warnings, p.Notes = sortAndLimit(p.Errors), sortAndLimit(p.Warnings), sortAndLimit(p.Notes)
}

func sortAndLimit(problems []Problem) []Problem {
	sorting.Sort(problems, func(a, b Problem) int { return a.Line - b.Line })
	problems = slices.Compact(problems)
	if len(problems) > maxProblems {
		last := problems[maxProblems]
		return append(slices.Clone(problems[:maxProblems]), Problem{File: last.File, Line: last.Line, Message: "more from here on are not shown"})
	}
	return problems
}

type parser struct {
	Result
	file      string
	firstLine map[string]int // by key
	pods      podTotals
	lines     document.Lines // of the object that was loaded last
	// objectLines, if it is not nil, gets those of every object.
	objectLines map[catalog.Object]document.Lines
	fromPodman  bool
	// defaultNamespace, if set, takes the place of "default".
	defaultNamespace string
	// mayHaveHooks spares most files the search for them.
	mayHaveHooks bool
	// parts, if it is not nil, gets every object, also those that do not load.
	parts []*part
}

// header is what any object says about itself.
type header struct {
	metav1.TypeMeta `json:",inline"`
	Metadata        struct {
		Name         string `json:"name"`
		GenerateName string `json:"generateName"`
		Namespace    string `json:"namespace"`
	} `json:"metadata"`
}

func (h header) title() string {
	if h.Metadata.Name == "" {
		return h.Kind
	}
	return fmt.Sprintf("%s %q", h.Kind, h.Metadata.Name)
}

// documents reads a file's documents or, given their list's type, its items.
func (p *parser) documents(documents []document.Document, list *metav1.TypeMeta) {
	for _, doc := range documents {
		if doc == (document.Document{}) {
			continue // an empty item
		}
		if doc.Exhausted() || len(p.Errors) > maxProblems {
			return
		}
		var head header
		lines, errs := document.Peek(doc, &head)
		if p.add(errs) {
			continue
		}
		if list != nil && list.Kind != "List" {
			defaults.Fill(&head.Kind, strings.TrimSuffix(list.Kind, "List"))
			defaults.Fill(&head.APIVersion, list.APIVersion)
		}
		r := &report{parser: p, lines: lines}
		if !isList(head.Kind) {
			p.object(doc, head, r)
		} else if list != nil {
			r.fail("kind", "a list cannot hold a list; move its items up")
		} else {
			p.list(doc)
		}
	}
}

func (p *parser) list(doc document.Document) {
	var list struct {
		metav1.TypeMeta `json:",inline"`
		Metadata        document.Document   `json:"metadata"`
		Items           []document.Document `json:"items"`
	}
	if _, errs := document.Decode(doc, &list); !p.add(errs) {
		p.documents(list.Items, &list.TypeMeta)
	}
}

func (p *parser) object(doc document.Document, head header, r *report) {
	this := &part{doc: doc, head: head}
	if p.parts != nil {
		p.parts = append(p.parts, this)
	}
	if p.mayHaveHooks {
		if this.hook = readHook(doc, head, p); this.hook.skipped {
			return
		} else if len(this.hook.events) > 0 && head.Metadata.Name == "" && head.Metadata.GenerateName != "" {
			// An earlier run is removed before the next, so one name serves them all.
			doc, head.Metadata.Name = doc.Copy(), strings.TrimRight(head.Metadata.GenerateName, "-.")
			doc.Set(head.Metadata.Name, "metadata", "name")
			this.doc = doc
		}
	}
	loader := loaderFor(head, r)
	if k := kinds[head.Kind]; k.declare != nil && head.APIVersion == k.apiVersion {
		k.declare(p, doc)
	} else if k.declare != nil && !strings.Contains(head.APIVersion, ".") {
		r.warn("apiVersion", "%s is skipped: its apiVersion must be %s", head.title(), k.apiVersion)
	}
	if loader == nil {
		return
	}
	namespace := cmp.Or(head.Metadata.Namespace, p.defaultNamespace, metav1.NamespaceDefault)
	id := key(head.Kind, namespace, head.Metadata.Name)
	if first, repeated := p.firstLine[id]; repeated && kinds[head.Kind].repeatable {
		if this.repeated = !this.hook.held && slices.Contains(p.Keys, id); this.repeated {
			r.warn("metadata.name", "%s is already defined on line %d, so this one is not used", id, first)
		} else if !this.hook.held {
			p.Keys, p.firstLine[id] = append(p.Keys, id), doc.Line()
		}
	} else if repeated && head.Metadata.Name != "" {
		r.fail("metadata.name", "%s is already defined on line %d; rename or remove one", id, first)
	} else if p.firstLine[id] = doc.Line(); !this.hook.held {
		p.Keys = append(p.Keys, id)
	}
	if value := loader.load(doc, p); value != nil {
		value.GetObjectKind().SetGroupVersionKind(head.GroupVersionKind())
		value.SetNamespace(namespace)
		if kinds[head.Kind].clusterScoped {
			value.SetNamespace("") // as kubectl does, since charts often give one
		}
		if this.value = value; this.hook.held || this.repeated {
			return
		}
		p.Objects = append(p.Objects, Object{Value: value, Line: doc.Line()})
		if p.objectLines != nil {
			p.objectLines[value] = p.lines
		}
	}
}

// add records errors, and reports whether there were any.
func (p *parser) add(errs []document.Error) bool {
	for _, e := range errs {
		p.Errors = append(p.Errors, Problem{File: p.file, Line: e.Line, Field: e.Field, Message: e.Message})
	}
	return len(errs) > 0
}

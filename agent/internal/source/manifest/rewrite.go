package manifest

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"podherd/agent/internal/desired/catalog"
	"podherd/agent/internal/source/manifest/document"
	"podherd/internal/apitypes"
)

// Text is a file without errors, to be changed and written again. Its comments
// stay; its lists become documents, and its aliases are expanded.
type Text struct {
	name       string
	data       []byte
	parts      []*part
	namespaces []catalog.Object
	changed    bool
}

// part is one object of a file.
type part struct {
	doc   document.Document
	head  header
	hook  hook
	value catalog.Object // nil if it is skipped
	// repeated is true if an earlier definition in the file counts in its place.
	repeated bool
}

func (p *part) key() string { return Object{Value: p.value}.Key() }

// Read fails with a file's first error.
func Read(name string, data []byte) (*Text, error) { return ReadIn("", name, data) }

// ReadIn is [Read], and writes a namespace into the objects that belong in one and name none.
func ReadIn(namespace, name string, data []byte) (*Text, error) {
	p := parser{file: name, defaultNamespace: namespace, parts: []*part{}}
	if p.parse(data); len(p.Errors) > 0 {
		return nil, errors.New(p.Errors[0].String())
	}
	t := &Text{name: name, data: data, parts: p.parts}
	for _, declared := range p.Namespaces {
		declared.APIVersion, declared.Kind = "v1", "Namespace"
		t.namespaces = append(t.namespaces, declared)
	}
	for _, part := range p.parts {
		if part.doc = part.doc.Copy(); part.head.APIVersion != "" { // the item of a list may leave these out
			part.doc.SetDefault(part.head.APIVersion, "apiVersion")
			part.doc.SetDefault(part.head.Kind, "kind")
		}
		if part.value != nil && part.head.Metadata.Namespace == "" && !slices.Contains([]string{"", metav1.NamespaceDefault}, part.value.GetNamespace()) {
			part.doc.Set(namespace, "metadata", "namespace")
			t.changed = true
		}
	}
	return t, nil
}

// Objects returns the objects that load, and the hooks that are held.
func (t *Text) Objects() (loaded, held []catalog.Object) {
	for _, p := range t.parts {
		if p.value != nil && p.hook.held {
			held = append(held, p.value)
		} else if p.value != nil && !p.repeated {
			loaded = append(loaded, p.value)
		}
	}
	return loaded, held
}

// Namespaces returns those that the file declares.
func (t *Text) Namespaces() []catalog.Object { return t.namespaces }

// Remove drops the objects that have these keys.
func (t *Text) Remove(keys []string) {
	before := len(t.parts)
	t.parts = slices.DeleteFunc(t.parts, func(p *part) bool { return p.value != nil && slices.Contains(keys, p.key()) })
	t.changed = t.changed || len(t.parts) < before
}

// HoldHooks keeps the install and upgrade hooks from loading, and returns them as they are
// to be started. A Job among them differs from all its earlier runs, so it runs again.
func (t *Text) HoldHooks() ([]apitypes.Hook, error) {
	return t.hold(func(p *part) bool { return len(p.hook.events) > 0 }, rand.Text())
}

// HandOver keeps the chosen objects from loading, and returns those that did load, to go on as they are from another file.
func (t *Text) HandOver(chosen func(key string) bool) ([]apitypes.Hook, error) {
	return t.hold(func(p *part) bool { return !p.hook.held && chosen(p.key()) }, "")
}

func (t *Text) hold(chosen func(*part) bool, run string) (hooks []apitypes.Hook, err error) {
	for _, p := range t.parts {
		if p.value == nil || !chosen(p) {
			continue
		}
		started := p.doc.Copy()
		if started.Set(hookStarted, "metadata", "annotations", HookAnnotation); run != "" && p.head.Kind == "Job" {
			started.Set(run, "spec", "template", "metadata", "annotations", "podherd/hook-run")
		}
		data, err := started.YAML()
		if err != nil {
			return nil, err
		}
		hooks = append(hooks, apitypes.Hook{Object: p.key(), Events: p.hook.events, Weight: p.hook.weight, DeletePolicies: p.hook.policies, Data: data})
		if !p.hook.held {
			p.doc.Set(hookHeld, "metadata", "annotations", HookAnnotation)
			annotations := p.value.GetAnnotations()
			if annotations == nil {
				annotations = map[string]string{}
			}
			annotations[HookAnnotation] = hookHeld
			p.value.SetAnnotations(annotations)
			p.hook.held, t.changed = true, true
		}
	}
	return hooks, nil
}

// Bytes returns the file, which is the very same if nothing was changed.
func (t *Text) Bytes() ([]byte, error) {
	if !t.changed {
		return t.data, nil
	}
	var text bytes.Buffer
	for _, p := range t.parts {
		if err := t.write(&text, p.doc); err != nil {
			return nil, fmt.Errorf("%s:%d: cannot be written again: %w", t.name, p.doc.Line(), err)
		}
	}
	if len(t.parts) == 0 {
		text.WriteString("# no objects\n")
	}
	// An encoder's mistake must not reach a pod.
	again, err := Read(t.name, text.Bytes())
	if err != nil {
		return nil, fmt.Errorf("once its namespace and hooks are filled in: %w", err)
	} else if !slices.EqualFunc(t.parts, again.parts, func(a, b *part) bool { return equality.Semantic.DeepEqual(a.value, b.value) }) {
		return nil, fmt.Errorf("%s cannot be written again with the same meaning; write it in plainer YAML, or as JSON", t.name)
	}
	return text.Bytes(), nil
}

func (t *Text) write(text *bytes.Buffer, doc document.Document) error {
	data, err := doc.YAML()
	if err != nil {
		return err
	}
	if !strings.EqualFold(path.Ext(t.name), ".json") {
		text.WriteString("---\n")
		text.Write(data)
		return nil
	}
	if data, err = yaml.YAMLToJSON(data); err != nil {
		return err
	}
	return json.Indent(text, append(data, '\n'), "", "  ")
}

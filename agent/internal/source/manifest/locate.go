package manifest

import (
	"strings"

	"podherd/agent/internal/source/manifest/document"
)

// Locate finds the pod, or the pod template, of the object that begins on a
// line of a file. It returns the lines of its fields, named as in a Pod, and
// what the file has before those names. An object that is not the named pod's,
// or its owner's, gives no lines.
func Locate(data []byte, line int, pod string) (lines map[string]int, template string) {
	documents, _ := document.Split(data)
	for len(documents) > 0 {
		doc := documents[0]
		documents = documents[1:]
		if doc == (document.Document{}) || doc.Exhausted() {
			continue
		}
		var head header
		if _, errs := document.Peek(doc, &head); len(errs) > 0 {
			continue
		}
		if isList(head.Kind) {
			var list struct {
				Items []document.Document `json:"items"`
			}
			_, _ = document.Peek(doc, &list) // a bad list has no items
			documents = append(documents, list.Items...)
			continue
		}
		loader := kinds[head.Kind].loader
		if loader == nil || doc.Line() != line || !strings.HasPrefix(pod, head.Metadata.Name[:min(len(head.Metadata.Name), 40)]) {
			continue
		}
		var p parser
		loader.load(doc, &p)
		return podLines(p.lines)
	}
	return nil, ""
}

// templatePrefix returns what an object has before the "spec" of its pods.
func templatePrefix(all document.Lines) string {
	for _, prefix := range []string{"spec.template.", "spec.jobTemplate.spec.template."} {
		if all[prefix+"spec"] > 0 {
			return prefix
		}
	}
	return ""
}

func podLines(all document.Lines) (lines map[string]int, template string) {
	template = templatePrefix(all)
	lines = map[string]int{}
	for field, line := range all {
		if own, ok := strings.CutPrefix(field, template); ok && strings.HasPrefix(own, "spec") {
			lines[own] = line
		}
	}
	return lines, template
}

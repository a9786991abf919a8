package document

import (
	"fmt"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// nodeSize is what a key, a value or a list item counts for, beside its text.
const nodeSize = 16

// aliasMeter adds up what a file's aliases stand for, without expanding any.
type aliasMeter struct {
	anchors map[*yaml.Node]int // the expanded size of each anchor so far
	added   int
}

// measure returns the expanded size of a node, or names the alias with which the file passes maxAliased.
func (m *aliasMeter) measure(node *yaml.Node) (int, *Error) {
	if node.Kind == yaml.AliasNode {
		size := m.anchors[node.Alias] // zero inside its own anchor, which decoding refuses
		if m.added += size; m.added > maxAliased {
			return 0, &Error{Line: node.Line, Message: fmt.Sprintf("the file grows by more than %d MiB with its aliases expanded; keep large values in a ConfigMap, or split the file", maxAliased>>20)}
		}
		return size, nil
	}
	total := nodeSize + len(node.Value)
	for i, child := range node.Content {
		size, bad := m.measure(child)
		if bad != nil {
			if bad.Field != "" && !strings.HasPrefix(bad.Field, "[") {
				bad.Field = "." + bad.Field
			}
			if node.Kind == yaml.MappingNode {
				bad.Field = shorten(node.Content[i-i%2].Value) + bad.Field
			} else {
				bad.Field = "[" + strconv.Itoa(i) + "]" + bad.Field
			}
			return 0, bad
		}
		total += size
	}
	if node.Anchor != "" {
		m.anchors[node] = total
	}
	return total, nil
}

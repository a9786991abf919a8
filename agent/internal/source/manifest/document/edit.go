package document

import (
	"bytes"
	"errors"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Copy returns a document that shares nothing with its file: its aliases are expanded.
func (d Document) Copy() Document { return Document{expand(d.node), d.budget} }

func expand(original *yaml.Node) *yaml.Node {
	node := *resolve(original)
	node.Anchor, node.Content = "", nil
	for _, child := range resolve(original).Content {
		node.Content = append(node.Content, expand(child))
	}
	// The encoder would change the meaning, or the look, of these.
	switch {
	case node.Kind != yaml.ScalarNode:
	case node.Tag == "!!merge":
		node.Tag = ""
	case node.Value == "" && node.ShortTag() == nullTag:
		node.Value = "null"
	case strings.Contains(node.Value, "\n") && strings.ContainsAny(node.Value[:1], " \t\n"):
		node.Style = yaml.DoubleQuotedStyle
	case node.Style&yaml.FoldedStyle != 0:
		node.Style = yaml.LiteralStyle
	}
	return &node
}

// Set gives a field of a [Document.Copy] a value, and adds the maps above it that are missing.
func (d Document) Set(value string, path ...string) {
	node := d.node
	for _, key := range path {
		if node.Kind != yaml.MappingNode {
			*node = yaml.Node{Kind: yaml.MappingNode}
		}
		next := field(node, key)
		if next == nil {
			next = new(yaml.Node)
			node.Content = append(node.Content, &yaml.Node{Kind: yaml.ScalarNode, Value: key}, next)
		}
		node = next
	}
	// Without quotes, a namespace called "no" would be false to kubectl.
	*node = yaml.Node{Kind: yaml.ScalarNode, Style: yaml.DoubleQuotedStyle, Value: value, LineComment: node.LineComment}
}

// SetDefault is Set for a field at the top that may be there already.
func (d Document) SetDefault(value, key string) {
	if written := field(d.node, key); written == nil || written.Value != value {
		d.Set(value, key)
	}
}

// field finds a key's value in a map, or else in what is merged into it.
func field(node *yaml.Node, key string) *yaml.Node {
	var merged []*yaml.Node
	for i := 0; node.Kind == yaml.MappingNode && i+1 < len(node.Content); i += 2 {
		switch name, value := node.Content[i].Value, node.Content[i+1]; {
		case name == key:
			return value
		case name == "<<" && value.Kind == yaml.SequenceNode:
			merged = append(merged, value.Content...)
		case name == "<<":
			merged = append(merged, value)
		}
	}
	for _, other := range merged {
		if value := field(other, key); value != nil {
			return value
		}
	}
	return nil
}

// YAML returns the text of a [Document.Copy], with its comments.
func (d Document) YAML() ([]byte, error) {
	var text bytes.Buffer
	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(2)
	err := errors.Join(encoder.Encode(d.node), encoder.Close())
	return text.Bytes(), err
}

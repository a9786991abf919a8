package document

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"strconv"

	"go.yaml.in/yaml/v3"

	"podherd/internal/lazy"
)

// A stray character is not quoted back unless it is punctuation: it may be part of a password.
var quotedCharacter = lazy.Regexp(`character '[^\[\]{},:"]'`)

// jsonReader builds the same tree from JSON that the YAML parser would.
type jsonReader struct {
	tokens *json.Decoder
	text   []byte
	offset int
	line   int
}

func parseJSON(text []byte) ([]*yaml.Node, *Error) {
	r := &jsonReader{tokens: json.NewDecoder(bytes.NewReader(text)), text: text, line: 1}
	r.tokens.UseNumber()
	var nodes []*yaml.Node
	for len(bytes.TrimSpace(text[r.offset:])) > 0 {
		node, err := r.value(1)
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			return nil, &Error{Line: r.line, Message: "the JSON ends before its last bracket; the file may be cut short"}
		} else if err != nil {
			return nil, &Error{Line: lineAt(text, int(r.tokens.InputOffset())), Message: "invalid JSON: " + quotedCharacter().ReplaceAllString(err.Error(), "character")}
		}
		nodes = append(nodes, node)
	}
	return nodes, nil
}

func (r *jsonReader) next() (json.Token, error) {
	token, err := r.tokens.Token()
	if err == nil {
		end := int(r.tokens.InputOffset())
		r.line += bytes.Count(r.text[r.offset:end], []byte("\n"))
		r.offset = end
	}
	return token, err
}

func (r *jsonReader) value(depth int) (*yaml.Node, error) {
	if depth > maxDepth {
		return nil, errors.New(tooDeepMessage)
	}
	token, err := r.next()
	if err != nil {
		return nil, err
	}
	node := &yaml.Node{Kind: yaml.ScalarNode, Line: r.line, Value: "null"}
	switch token := token.(type) {
	case string:
		node.Value, node.Style = token, yaml.DoubleQuotedStyle
	case json.Number:
		node.Value = token.String()
	case bool:
		node.Value = strconv.FormatBool(token)
	case json.Delim:
		node.Kind, node.Value = yaml.SequenceNode, ""
		if token == '{' {
			node.Kind = yaml.MappingNode
		}
		for r.tokens.More() {
			child, err := r.value(depth + 1)
			if err != nil {
				return nil, err
			}
			node.Content = append(node.Content, child)
		}
		_, err = r.next()
	}
	return node, err
}

// Package document reads YAML and JSON into Kubernetes' Go types, strictly,
// and remembers the line of every field. Scalars mean what they mean to
// kubectl. Time and memory are bounded by the limits below whatever the input,
// no error quotes a value under data or stringData, and nothing blocks.
// Start with [Split].
package document

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Limits on one file.
const (
	MaxBytes    = 8 << 20
	maxMarks    = 300_000  // of the punctuation that can begin a value; bounds the parser's tree
	maxDepth    = 100      // of nested lists and maps, and of merges
	maxAliased  = 4 << 20  // bytes that aliases add to the text
	maxExpanded = 64 << 20 // bytes of decoded values, aliases expanded
	maxErrors   = 20       // per document
)

// Error is a mistake at one place in a file.
type Error struct {
	Line    int
	Field   string
	Message string
}

// Document is one object of a file, not yet decoded.
type Document struct {
	node   *yaml.Node
	budget *int // what is left of maxExpanded; shared by the file's documents
}

// Line returns where the document's content begins.
func (d Document) Line() int { return d.node.Line }

// Split returns the documents of a file, leaving out empty ones. A file with
// no document must have a comment: one that is blank was probably cut short.
func Split(data []byte) ([]Document, *Error) {
	text, bad := decodeText(data)
	if bad != nil {
		return nil, bad
	}
	if countMarks(text) > maxMarks {
		return nil, &Error{Message: fmt.Sprintf("the file has more than %d keys and list items; split it", maxMarks)}
	}
	nodes, bad := parse(text)
	if bad != nil {
		return nil, bad
	}
	var documents []Document
	budget, aliases := maxExpanded, aliasMeter{anchors: map[*yaml.Node]int{}}
	for _, node := range nodes {
		if deep := tooDeep(node, 1); deep != nil {
			return nil, &Error{Line: deep.Line, Message: tooDeepMessage}
		}
		if _, bad := aliases.measure(node); bad != nil {
			return nil, bad
		}
		if node.ShortTag() != nullTag {
			documents = append(documents, Document{node, &budget})
		}
	}
	if len(documents) == 0 && !bytes.Contains(text, []byte("#")) {
		return nil, &Error{Message: "the file is empty; to stop its pods, remove it or comment them out"}
	}
	return documents, nil
}

var tooDeepMessage = fmt.Sprintf("nested more than %d levels deep", maxDepth)

func decodeText(data []byte) ([]byte, *Error) {
	if len(data) > MaxBytes {
		return nil, &Error{Message: fmt.Sprintf("the file is larger than %d MiB; split it", MaxBytes>>20)}
	}
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return nil, &Error{Message: "cannot read the text: " + err.Error()}
	}
	// Joining files with cat leaves their byte order marks at the start of lines.
	text = bytes.ReplaceAll(text, []byte("\n\uFEFF"), []byte("\n"))
	for at := 0; at < len(text); {
		r, size := utf8.DecodeRune(text[at:])
		switch {
		case r == utf8.RuneError && size == 1:
			return nil, &Error{Line: lineAt(text, at), Message: fmt.Sprintf("byte 0x%02X is not UTF-8; save the file as UTF-8", text[at])}
		case r == 0:
			return nil, &Error{Line: lineAt(text, at), Message: "found a NUL byte: the file is binary, damaged, or UTF-16 without a byte order mark; save it as UTF-8"}
		case r < ' ' && r != '\t' && r != '\n' && r != '\r', r >= 0x7F && r < 0xA0 && r != 0x85:
			return nil, &Error{Line: lineAt(text, at), Message: fmt.Sprintf("control character %U is not allowed; remove it", r)}
		}
		at += size
	}
	return text, nil
}

func lineAt(text []byte, offset int) int {
	return 1 + bytes.Count(text[:min(offset, len(text))], []byte("\n"))
}

// countMarks bounds the number of values before any is parsed.
func countMarks(text []byte) int {
	marks := 0
	for i, b := range text {
		switch b {
		case ',', '[', '{', ':', '?':
			marks++
		case '-':
			if i+1 == len(text) || text[i+1] <= ' ' || text[i+1] >= utf8.RuneSelf {
				marks++
			}
		}
	}
	return marks
}

func parse(text []byte) ([]*yaml.Node, *Error) {
	if !bytes.HasPrefix(bytes.TrimSpace(text), []byte("{")) {
		return parseYAML(text)
	}
	// YAML parsers reject some JSON, such as escaped emoji, and "{" can also begin YAML.
	nodes, badJSON := parseJSON(text)
	if badJSON == nil {
		return nodes, nil
	}
	nodes, badYAML := parseYAML(text)
	if badYAML != nil && !bytes.Contains(text, []byte("\n---")) && !bytes.HasPrefix(text, []byte("{{")) {
		return nil, badJSON
	}
	return nodes, badYAML
}

func parseYAML(text []byte) ([]*yaml.Node, *Error) {
	var nodes []*yaml.Node
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	for {
		var root yaml.Node
		if err := decoder.Decode(&root); errors.Is(err, io.EOF) {
			return nodes, nil
		} else if err != nil {
			return nil, explain(text, err)
		}
		nodes = append(nodes, root.Content...)
	}
}

func tooDeep(node *yaml.Node, depth int) *yaml.Node {
	if depth > maxDepth {
		return node
	}
	for _, child := range node.Content {
		if deep := tooDeep(child, depth+1); deep != nil {
			return deep
		}
	}
	return nil
}

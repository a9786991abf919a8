package output

import (
	"encoding/json"
	"io"
	"strings"

	yamlnodes "go.yaml.in/yaml/v3"
	"sigs.k8s.io/yaml"

	"podherd/internal/escape"
)

// Document writes "json" or "yaml".
func Document[T any](w io.Writer, format string, document T) error {
	var encoded strings.Builder
	out := json.NewEncoder(&encoded)
	out.SetIndent("", "    ")
	out.SetEscapeHTML(false)
	err := out.Encode(document)
	text := encoded.String()
	if err == nil && format == "json" {
		text = escape.JSON(text)
	} else if err == nil {
		text, err = toYAML(text)
	}
	if err == nil {
		_, err = io.WriteString(w, text)
	}
	return err
}

func toYAML(fromJSON string) (string, error) {
	// This reads the JSON as YAML, which allows no raw control character.
	text, err := yaml.JSONToYAML([]byte(escape.YAML(fromJSON)))
	if err != nil || !strings.ContainsFunc(string(text), escape.IsHidden) {
		return string(text), err
	}
	var root yamlnodes.Node
	if err := yamlnodes.Unmarshal(text, &root); err != nil {
		return "", err
	}
	quoteHidden(&root)
	var quoted strings.Builder
	out := yamlnodes.NewEncoder(&quoted)
	out.SetIndent(2)
	out.CompactSeqIndent()
	if err := out.Encode(&root); err != nil {
		return "", err
	}
	err = out.Close()
	return escape.YAML(quoted.String()), err
}

// quoteHidden gives double quotes, YAML's only place for an escape, to each string that needs one.
func quoteHidden(node *yamlnodes.Node) {
	if strings.ContainsFunc(node.Value, escape.IsHidden) {
		node.Style = yamlnodes.DoubleQuotedStyle
	}
	for _, child := range node.Content {
		quoteHidden(child)
	}
}

// List writes a document that holds several objects. Its items are never null.
func List[T any](w io.Writer, format, apiVersion, kind string, items []T) error {
	return Document(w, format, struct {
		APIVersion string `json:"apiVersion"`
		Kind       string `json:"kind"`
		Items      []T    `json:"items"`
	}{apiVersion, kind, append([]T{}, items...)})
}

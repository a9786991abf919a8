// Package output prints tables as kubectl does, with every cell escaped, and
// JSON and YAML. It blocks only on its writer. Read [Table] first.
package output

import (
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"unicode/utf8"

	"sigs.k8s.io/yaml"

	"podherd/internal/escape"
)

// Table aligns rows as kubectl does. Columns never narrow again, so the rows of
// a watch line up with those already printed. The zero value is ready to use.
type Table struct {
	rows   [][]string
	widths []int
}

// Add queues a row.
func (t *Table) Add(cells ...string) {
	row := make([]string, len(cells))
	for i, cell := range cells {
		if i == len(t.widths) {
			t.widths = append(t.widths, 0)
		}
		row[i] = escape.Line(cell)
		t.widths[i] = max(t.widths[i], utf8.RuneCountInString(row[i]))
	}
	t.rows = append(t.rows, row)
}

// Flush writes the queued rows.
func (t *Table) Flush(w io.Writer) error {
	const gap = 3
	var text strings.Builder
	for _, row := range t.rows {
		var line strings.Builder
		for i, cell := range row {
			fmt.Fprintf(&line, "%-*s", t.widths[i]+gap, cell)
		}
		text.WriteString(strings.TrimRight(line.String(), " ") + "\n")
	}
	t.rows = nil
	_, err := io.WriteString(w, text.String())
	return err
}

// Document writes "json" or "yaml".
func Document[T any](w io.Writer, format string, document T) error {
	if format == "json" {
		out := json.NewEncoder(w)
		out.SetIndent("", "    ")
		out.SetEscapeHTML(false)
		return out.Encode(document)
	}
	text, err := yaml.Marshal(document)
	if err == nil {
		_, err = w.Write(text)
	}
	return err
}

// List writes a document that holds several objects. Its items are never null.
func List[T any](w io.Writer, format, apiVersion, kind string, items []T) error {
	return Document(w, format, struct {
		APIVersion string `json:"apiVersion"`
		Kind       string `json:"kind"`
		Items      []T    `json:"items"`
	}{apiVersion, kind, append([]T{}, items...)})
}

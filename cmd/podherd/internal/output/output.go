// Package output prints tables as kubectl does, and JSON and YAML, all with
// invisible characters escaped. It blocks only on its writer. Read [Table] first.
package output

import (
	"fmt"
	"io"
	"strings"
	"unicode/utf8"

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

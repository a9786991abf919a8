// Package report turns the samples of test/bench into tables and a plot. It is
// plain functions: nothing here blocks or needs root. Read Table first.
package report

import (
	"math"
	"strconv"
	"strings"
	"unicode/utf8"
)

// A Table is rows of cells, of which the first is the header.
type Table [][]string

// Add appends a row of figures. Cells beyond them stay empty.
func (t *Table) Add(label string, values ...float64) {
	row := []string{label}
	for _, value := range values {
		row = append(row, format(value))
	}
	*t = append(*t, row)
}

// String returns Markdown that also lines up in a terminal: labels to the left, figures to the right.
func (t Table) String() string {
	widths := make([]int, len(t[0]))
	for _, row := range t {
		for i, cell := range row {
			widths[i] = max(widths[i], utf8.RuneCountInString(cell))
		}
	}
	var out strings.Builder
	for number, row := range t {
		rule := ""
		for i, width := range widths {
			cell := ""
			if i < len(row) {
				cell = row[i]
			}
			padding := strings.Repeat(" ", width-utf8.RuneCountInString(cell))
			if i == 0 {
				out.WriteString("| " + cell + padding + " ")
				rule += "|" + strings.Repeat("-", width+2)
			} else {
				out.WriteString("| " + padding + cell + " ")
				rule += "|" + strings.Repeat("-", width+1) + ":"
			}
		}
		out.WriteString("|\n")
		if number == 0 {
			out.WriteString(rule + "|\n")
		}
	}
	return out.String()
}

// format keeps about three digits, and every digit before the point.
func format(value float64) string {
	decimals := 0
	switch size := math.Abs(value); {
	case value == math.Trunc(value):
	case size < 9.995:
		decimals = 2
	case size < 99.95:
		decimals = 1
	}
	return strconv.FormatFloat(value, 'f', decimals, 64)
}

// Package escape makes text safe to print on a terminal: whatever a container,
// a registry or a file said, it cannot move the cursor, change colours or forge
// a line. It only computes.
package escape

import (
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Line returns text on one line, with invisible characters and invalid bytes
// spelt as in Go source.
func Line(text string) string {
	var safe strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		if unicode.IsGraphic(r) && (r != utf8.RuneError || size > 1) {
			safe.WriteString(text[:size])
		} else {
			safe.WriteString(strings.Trim(strconv.Quote(text[:size]), `"`))
		}
		text = text[size:]
	}
	return safe.String()
}

// Lines splits text into at least one line, and escapes each.
func Lines(text string) []string {
	lines := strings.Split(strings.TrimRight(text, "\n"), "\n")
	for i, line := range lines {
		lines[i] = Line(line)
	}
	return lines
}

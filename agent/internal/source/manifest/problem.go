package manifest

import (
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Problem is an error, a warning or a note about one place in a manifest.
type Problem struct {
	File    string `json:"file"`
	Line    int    `json:"line,omitempty"`  // from 1; 0 when it concerns the whole file
	Field   string `json:"field,omitempty"` // as in spec.containers[0].image
	Message string `json:"message"`
}

// String returns "file:line: field: message" on one line that is safe to
// print on a terminal.
func (p Problem) String() string {
	place := p.File
	if p.Line > 0 {
		place += ":" + strconv.Itoa(p.Line)
	}
	var parts []string
	for _, part := range []string{place, p.Field, p.Message} {
		if part != "" {
			parts = append(parts, printable(part))
		}
	}
	return strings.Join(parts, ": ")
}

func printable(text string) string {
	if utf8.ValidString(text) && !strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) }) {
		return text
	}
	quoted := strconv.Quote(text)
	return strings.ReplaceAll(quoted[1:len(quoted)-1], `\"`, `"`)
}

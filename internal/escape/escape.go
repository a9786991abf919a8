// Package escape makes text safe to print on a terminal: whatever a container,
// a registry or a file said, it cannot move the cursor, change colours or forge
// a line. It only computes.
package escape

import (
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"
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

// IsHidden reports whether a character is invisible, and yet not one that every encoder of JSON or YAML escapes.
func IsHidden(r rune) bool { return r >= unicode.MaxASCII && !unicode.IsGraphic(r) }

// JSON returns the same document with each hidden character escaped.
func JSON(document string) string {
	return spell(document, func(r rune) string {
		if high, low := utf16.EncodeRune(r); high != unicode.ReplacementChar {
			return fmt.Sprintf(`\u%04x\u%04x`, high, low)
		}
		return fmt.Sprintf(`\u%04x`, r)
	})
}

// YAML is [JSON] for a document whose hidden characters are all within double quotes.
func YAML(document string) string {
	return spell(document, func(r rune) string { return strings.Trim(strconv.QuoteRuneToASCII(r), "'") })
}

func spell(text string, escaped func(rune) string) string {
	if !strings.ContainsFunc(text, IsHidden) {
		return text
	}
	var safe strings.Builder
	for _, r := range text {
		if IsHidden(r) {
			safe.WriteString(escaped(r))
		} else {
			safe.WriteRune(r)
		}
	}
	return safe.String()
}

package escape_test

import (
	"slices"
	"testing"

	"podherd/internal/escape"
)

func TestLine(t *testing.T) {
	for text, want := range map[string]string{
		`plain "é" \n 日本 ` + "\ufffd": `plain "é" \n 日本 ` + "\ufffd",
		"\x1b[2J\a\u009b":             `\x1b[2J\a\u009b`,
		"one\r\nforged\tline":         `one\r\nforged\tline`,
		"\u202eright to left":         `\u202eright to left`,
		"cut \xe6\x97":                `cut \xe6\x97`,
	} {
		if got := escape.Line(text); got != want || escape.Line(got) != got {
			t.Errorf("%q gives %q and then %q, want %q", text, got, escape.Line(got), want)
		}
	}
}

func TestLines(t *testing.T) {
	for text, want := range map[string][]string{"": {""}, "a\n\nb\r\n\n": {"a", "", `b\r`}} {
		if got := escape.Lines(text); !slices.Equal(got, want) {
			t.Errorf("%q gives %q, want %q", text, got, want)
		}
	}
}

package podspec_test

import (
	"regexp"
	"strings"
	"testing"

	"podherd/lifecycle/podspec"
)

// FuzzExpand compares Expand with its rule, written as a regular expression.
func FuzzExpand(f *testing.F) {
	for _, text := range []string{"", "x$(A)y$(B)", "$$(A) $$$(A)", "$(A $$", "$()", "$(x$(A))", "$\xff$(\n)$"} {
		f.Add(text, "A", "$(A)$$")
	}
	reference := regexp.MustCompile(`\$\$|\$\([^)]*\)`)
	f.Fuzz(func(t *testing.T, text, name, value string) {
		lookup := func(asked string) (string, bool) { return value, asked == name }
		want := reference.ReplaceAllStringFunc(text, func(match string) string {
			switch match {
			case "$$":
				return "$"
			case "$(" + name + ")":
				return value
			}
			return match
		})
		if got := podspec.Expand(text, lookup); got != want {
			t.Errorf("Expand(%q) with %q=%q is %q, want %q", text, name, value, got, want)
		}
		if got := podspec.Expand(strings.ReplaceAll(text, "$", "$$"), lookup); got != text {
			t.Errorf("%q, escaped and expanded, is %q", text, got)
		}
	})
}

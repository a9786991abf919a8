package describe

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podherd/internal/escape"
)

const (
	none       = "<none>"
	timeLayout = "Mon, 02 Jan 2006 15:04:05 -0700"
)

// sheet gathers indented lines of tab-separated cells. All text enters through
// row, which escapes it.
type sheet struct {
	text   *strings.Builder
	indent string
}

func (s sheet) row(cells ...string) {
	safe := make([]string, len(cells))
	for i, cell := range cells {
		safe[i] = escape.Line(cell)
	}
	s.text.WriteString(s.indent + strings.Join(safe, "\t") + "\n")
}

func (s sheet) inner() sheet { return sheet{s.text, s.indent + "  "} }

// section writes a heading and returns the sheet for what stands under it.
func (s sheet) section(name string) sheet {
	s.row(name + ":")
	return s.inner()
}

// field writes a name and its values, one below the other.
func (s sheet) field(name string, values ...string) {
	if len(values) == 0 {
		values = []string{none}
	}
	label := name + ":"
	for _, value := range values {
		for _, line := range escape.Lines(value) {
			s.row(label, line)
			label = ""
		}
	}
}

// optional is field for a value that is left out when empty.
func (s sheet) optional(name, value string) {
	if value != "" {
		s.field(name, value)
	}
}

func (s sheet) time(name string, at *metav1.Time) {
	if !at.IsZero() {
		s.field(name, at.Local().Format(timeLayout))
	}
}

// block writes lines under a heading, if there are any.
func (s sheet) block(name string, texts []string) {
	if len(texts) == 0 {
		return
	}
	under := s.section(name)
	for _, text := range texts {
		for _, line := range escape.Lines(text) {
			under.row(line)
		}
	}
}

func (s sheet) writeTo(w io.Writer) error {
	aligned := tabwriter.NewWriter(w, 0, 8, 2, ' ', 0)
	if _, err := io.WriteString(aligned, s.text.String()); err != nil {
		return err
	}
	return aligned.Flush()
}

func pairs(m map[string]string, between string) []string {
	var lines []string
	for _, key := range slices.Sorted(maps.Keys(m)) {
		lines = append(lines, key+between+m[key])
	}
	return lines
}

func each[T any](items []T, show func(T) string) []string {
	texts := make([]string, len(items))
	for i, item := range items {
		texts[i] = show(item)
	}
	return texts
}

// text returns what p points to, or "" for nil.
func text[T any](p *T) string {
	if p == nil {
		return ""
	}
	return fmt.Sprint(*p)
}

func isSet(flag *bool) string { return cmp.Or(text(flag), "false") }

func title(flag bool) string {
	if flag {
		return "True"
	}
	return "False"
}

package describe

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podherd/internal/apitypes"
	"podherd/internal/escape"
)

const (
	none       = "<none>"
	timeLayout = "Mon, 02 Jan 2006 15:04:05 -0700"
)

// writer gathers indented lines of tab-separated cells. All text enters through
// row, which escapes it.
type writer struct {
	text   *strings.Builder
	indent string
}

func newWriter() writer { return writer{text: &strings.Builder{}} }

func (w writer) row(cells ...string) {
	safe := make([]string, len(cells))
	for i, cell := range cells {
		safe[i] = escape.Line(cell)
	}
	w.text.WriteString(w.indent + strings.Join(safe, "\t") + "\n")
}

func (w writer) indented() writer { return writer{w.text, w.indent + "  "} }

// section writes a heading and returns the writer for what is under it.
func (w writer) section(name string) writer {
	w.row(name + ":")
	return w.indented()
}

// field writes a name and its values, one below the other.
func (w writer) field(name string, values ...string) {
	if len(values) == 0 {
		values = []string{none}
	}
	label := name + ":"
	for _, value := range values {
		for _, line := range escape.Lines(value) {
			w.row(label, line)
			label = ""
		}
	}
}

// optional is field for a value that is left out when empty.
func (w writer) optional(name, value string) {
	if value != "" {
		w.field(name, value)
	}
}

func (w writer) time(name string, at *metav1.Time) {
	if !at.IsZero() {
		w.field(name, at.Local().Format(timeLayout))
	}
}

// block writes lines under a heading, if there are any.
func (w writer) block(name string, texts []string) {
	if len(texts) == 0 {
		return
	}
	under := w.section(name)
	for _, text := range texts {
		for _, line := range escape.Lines(text) {
			under.row(line)
		}
	}
}

// labelsAndAnnotations leaves out the source, which has a line of its own, and kubectl's copy of the object.
func (w writer) labelsAndAnnotations(object metav1.Object) {
	annotations := maps.Clone(object.GetAnnotations())
	delete(annotations, apitypes.SourceAnnotation)
	delete(annotations, v1.LastAppliedConfigAnnotation)
	w.field("Labels", pairs(object.GetLabels(), "=")...)
	w.field("Annotations", pairs(annotations, ": ")...)
}

func (w writer) flush(out io.Writer) error {
	aligned := tabwriter.NewWriter(out, 0, 8, 2, ' ', 0)
	if _, err := io.WriteString(aligned, w.text.String()); err != nil {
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

// valueOf formats what p points to, or "" for nil.
func valueOf[T any](p *T) string {
	if p == nil {
		return ""
	}
	return fmt.Sprint(*p)
}

func orFalse(flag *bool) string { return cmp.Or(valueOf(flag), "false") }

func trueOrFalse(flag bool) string {
	if flag {
		return "True"
	}
	return "False"
}

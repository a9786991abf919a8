// Package why says in plain words what is wrong with a pod, a workload, a Service,
// an Ingress or a file, what shows it, and what to change. It claims only what the evidence
// holds. Its functions are pure. Read [Report] first, then [Pod].
package why

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"podherd/internal/apitypes"
	"podherd/internal/escape"
	"podherd/internal/sorting"
)

// Report is a diagnosis, and also the JSON output.
type Report struct {
	Subject string `json:"subject"`          // as in "pod/web"
	Source  string `json:"source,omitempty"` // file and line
	// Well says that no finding, here or in a part, is a problem.
	Well bool `json:"well"`
	// Summary completes a sentence that begins with the subject.
	Summary  string    `json:"summary"`
	Findings []Finding `json:"findings"`
	// Parts are the pods of a workload, or the objects of a file.
	Parts []Report `json:"parts,omitempty"`
}

// Severity says whether a finding is what is wrong now.
type Severity string

// The severities.
const (
	Problem Severity = "Problem"
	Warning Severity = "Warning" // it is over, or has yet to happen
)

// Finding is one cause.
type Finding struct {
	Severity  Severity `json:"severity"`
	Reason    string   `json:"reason"` // a fixed word, for programs
	Container string   `json:"container,omitempty"`
	Cause     string   `json:"cause"`
	Evidence  []string `json:"evidence,omitempty"`
	Output    []string `json:"output,omitempty"` // the container's last
	Changes   []Change `json:"changes,omitempty"`
}

// Change is something to do, and where if that is in a manifest.
type Change struct {
	File   string `json:"file,omitempty"`
	Line   int    `json:"line,omitempty"`
	Field  string `json:"field,omitempty"`
	Advice string `json:"advice"`
}

// finish puts problems first and works out Well.
func (r Report) finish() Report {
	r.Findings = append([]Finding{}, r.Findings...)
	sorting.Sort(r.Findings, func(a, b Finding) int { return strings.Compare(string(a.Severity), string(b.Severity)) })
	r.Well = !slices.ContainsFunc(r.Findings, func(f Finding) bool { return f.Severity == Problem }) &&
		!slices.ContainsFunc(r.Parts, func(part Report) bool { return !part.Well })
	return r
}

// Text writes the report for a terminal.
func (r Report) Text(w io.Writer) error {
	var text strings.Builder
	r.write(&text)
	_, err := io.WriteString(w, text.String())
	return err
}

func (r Report) write(w *strings.Builder) {
	subject := r.Subject
	if r.Source != "" {
		subject += " (" + r.Source + ")"
	}
	w.WriteString(escape.Line(subject + " " + r.Summary + "."))
	if r.hasNoFindings() {
		w.WriteString(" Nothing is wrong.")
	}
	w.WriteString("\n")
	for _, f := range r.Findings {
		f.write(w)
	}
	for i, part := range r.Parts {
		w.WriteString("\n")
		if same := slices.IndexFunc(r.Parts[:i], part.hasSameFindings); same >= 0 {
			fmt.Fprintln(w, escape.Line(fmt.Sprintf("%s %s, for the same reason as %s.", part.Subject, part.Summary, r.Parts[same].Subject)))
		} else {
			part.write(w)
		}
	}
}

func (r Report) hasNoFindings() bool {
	return len(r.Findings) == 0 && !slices.ContainsFunc(r.Parts, func(part Report) bool { return !part.hasNoFindings() })
}

// hasSameFindings is true of replicas with one fault, which need telling only once.
func (r Report) hasSameFindings(other Report) bool {
	return len(r.Findings) > 0 && len(r.Parts)+len(other.Parts) == 0 && r.Source == other.Source &&
		slices.EqualFunc(r.Findings, other.Findings, func(a, b Finding) bool {
			return a.Severity == b.Severity && a.Reason == b.Reason && a.Container == b.Container && slices.Equal(a.Output, b.Output) &&
				(a.Reason != apitypes.ReasonWaitingForCluster || a.Cause == b.Cause) // that has several causes
		})
}

func (f Finding) write(w *strings.Builder) {
	const indent, width = 10, 100
	section := func(label string, lines []string) {
		for _, line := range lines {
			fmt.Fprintln(w, strings.TrimRight(fmt.Sprintf("%-*s%s", indent, label, line), " "))
			label = ""
		}
	}
	w.WriteString("\n")
	label := "Cause:"
	if f.Severity == Warning {
		label = "Warning:"
	}
	section(label, wrap(f.Cause, width-indent, ""))
	var evidence, lines, changes []string
	for _, line := range f.Evidence {
		evidence = append(evidence, wrap(line, width-indent, "  ")...)
	}
	for _, line := range f.Output {
		lines = append(lines, "| "+escape.Line(line))
	}
	for _, c := range f.Changes {
		if c.File == "" && c.Field == "" {
			changes = append(changes, wrap(c.Advice, width-indent, "")...)
			continue
		}
		place := cmp.Or(c.File, "with kubectl")
		if c.Line > 0 {
			place += fmt.Sprint(":", c.Line)
		}
		changes = append(changes, escape.Line(strings.TrimSuffix(place+": "+c.Field, ": ")))
		for _, line := range wrap(c.Advice, width-indent-2, "") {
			changes = append(changes, "  "+line)
		}
	}
	section("Evidence:", evidence)
	section("Output:", lines)
	section("Change:", changes)
}

// wrap escapes text and breaks it between words.
func wrap(text string, width int, hang string) (lines []string) {
	line := ""
	for i, word := range strings.Split(escape.Line(strings.TrimSpace(text)), " ") {
		switch {
		case i == 0:
			line = word
		case len(line)+1+len(word) > width:
			lines, line = append(lines, line), hang+word
		default:
			line += " " + word
		}
	}
	return append(lines, line)
}

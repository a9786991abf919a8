package manifest

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"podherd/agent/internal/source/manifest/document"
	"podherd/agent/internal/source/manifest/schema"
)

// report collects the problems of one document, and finds their lines.
type report struct {
	parser *parser
	lines  document.Lines
}

func (r *report) fail(field, format string, args ...any) {
	r.record(&r.parser.Errors, field, format, args)
}

// warn says what will not happen although the user may count on it. What
// merely makes no difference on one node is a note.
func (r *report) warn(field, format string, args ...any) {
	r.record(&r.parser.Warnings, field, format, args)
}

func (r *report) note(field, format string, args ...any) {
	r.record(&r.parser.Notes, field, format, args)
}

func (r *report) record(list *[]Problem, field, format string, args []any) {
	if len(*list) <= maxProblems {
		*list = append(*list, Problem{File: r.parser.file, Line: r.lines.Of(field), Field: truncate(field), Message: truncate(fmt.Sprintf(format, args...))})
	}
}

// truncate cuts the middle out of a text that quotes a long value.
func truncate(text string) string {
	const keep = 200
	if len(text) <= 2*keep {
		return text
	}
	return strings.ToValidUTF8(text[:keep]+"..."+text[len(text)-keep:], "")
}

func item(list string, i int) string { return list + "[" + strconv.Itoa(i) + "]" }

// require reports whether a value is there, and fails if not.
func (r *report) require(field, value string) bool {
	if value == "" {
		r.fail(field, "is required")
	}
	return value != ""
}

// nameRule is Kubernetes' check of one kind of name, with a plainer message than its own.
type nameRule struct {
	validate func(string) []string
	rule     string
}

func (r *report) name(field, value string, s nameRule) {
	if r.require(field, value) && len(s.validate(value)) > 0 {
		r.fail(field, "%q is not valid: use %s", value, s.rule)
	}
}

func (r *report) optionalName(field, value string, s nameRule) {
	if value != "" {
		r.name(field, value, s)
	}
}

// unique fails if a value was met before, and remembers where it is otherwise.
func (r *report) unique(seen map[string]string, field, value string) {
	if first, repeated := seen[value]; repeated && value != "" {
		r.fail(field, "%q is already used by %s on line %d", value, first, r.lines.Of(first))
	} else {
		seen[value] = field
	}
}

func between[T int32 | int64](r *report, field string, value, low, high T) {
	if value < low || value > high {
		r.fail(field, "must be from %d to %d, not %d", low, high, value)
	}
}

// oneOf checks a value against its choices. A nil value was left out.
func oneOf[T ~string](r *report, field string, value *T, choices ...string) {
	if value == nil || slices.Contains(choices, string(*value)) {
		return
	}
	list := strings.Join(slices.DeleteFunc(slices.Clone(choices), func(c string) bool { return c == "" }), ", ")
	if *value == "" {
		r.fail(field, "is required: one of %s", list)
	} else {
		r.fail(field, "must be one of %s, not %q%s", list, *value, suggestion(string(*value), choices))
	}
}

func suggestion(word string, choices []string) string {
	if closest := schema.Closest(word, choices); closest != "" {
		return fmt.Sprintf("; did you mean %q?", closest)
	}
	return ""
}

func notNegative[T int32 | int64](r *report, path string, value *T) {
	if value != nil {
		between(r, path, *value, 0, math.MaxInt32)
	}
}

func atMost(r *report, path string, count, limit int, unit string) {
	if count > limit {
		r.fail(path, "may have at most %d %s, not %d", limit, unit, count)
	}
}

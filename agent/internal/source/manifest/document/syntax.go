package document

import (
	"bytes"
	"io"
	"regexp"
	"sort"
	"strings"

	"go.yaml.in/yaml/v3"

	"podherd/internal/lazy"
)

var parserPrefix = lazy.Regexp(`^yaml: (line \d+: )?`)

const templateHint = "this looks like a template; render it first, for example with helm template"

// pasteMistakes come from copying out of a web page. The parser may fail only a line or two later.
var pasteMistakes = []struct {
	pattern *regexp.Regexp
	cause   string
}{
	{regexp.MustCompile("(?m)^```"), "a Markdown code fence; remove the lines of backticks"},
	{regexp.MustCompile(`(?m)^[ -]*[\w./-]+:\x{A0}`), "a no-break space follows the colon; use an ordinary space"},
	{regexp.MustCompile(`(?m)^//`), `"//" does not begin a comment; YAML has "#", and JSON has none`},
}

// explain turns a parser's complaint into the line to look at and a likely fix.
func explain(text []byte, err error) *Error {
	cause := parserPrefix().ReplaceAllString(err.Error(), "")
	number, line := firstFailingLine(text, err)
	for _, mistake := range pasteMistakes {
		if at := mistake.pattern.FindIndex(text); at != nil && lineAt(text, at[0]) <= number && lineAt(text, at[0]) >= number-2 {
			return &Error{Line: lineAt(text, at[0]), Message: "invalid YAML: " + mistake.cause}
		}
	}
	indent := line[:len(line)-len(strings.TrimLeft(line, " \t\u00A0-"))]
	switch {
	case strings.Contains(cause, "exceeded max depth"):
		return &Error{Line: number, Message: tooDeepMessage}
	case strings.Contains(indent, "\t"):
		cause = "a tab is used for indentation; use spaces"
	case strings.Contains(indent, "\u00A0"):
		cause = "a no-break space is used for indentation; use ordinary spaces"
	case strings.HasPrefix(line, "<<<<<<<"), strings.HasPrefix(line, "======="), strings.HasPrefix(line, ">>>>>>>"):
		cause = "a merge conflict marker; resolve the conflict"
	case strings.Contains(line, "{{"):
		cause += "; " + templateHint
	case strings.Contains(cause, "unknown anchor"): // the parser would quote it, and it may be a password
		cause = "an alias names no earlier anchor; quote a value that begins with *"
	case strings.Contains(cause, "mapping values are not allowed"):
		cause += `; check the indentation and the colon on the line above, and quote a value that contains ": "`
	case strings.Contains(cause, "expected key"), strings.Contains(cause, "expected '-'"):
		cause += "; check the indentation and the quotes"
	case strings.Contains(cause, "expected ':'"):
		cause += "; a key needs a colon and a space after it"
	case strings.Contains(cause, "unknown escape"):
		cause += `; use single quotes, or write \\ for a backslash`
	case strings.Contains(cause, "cannot start any token"):
		cause += "; quote the value"
	case strings.Contains(cause, "expected ','"), strings.Contains(cause, "end of stream"), strings.Contains(cause, "node content"):
		cause += "; look for a bracket or quote that is not closed"
	}
	return &Error{Line: number, Message: "invalid YAML: " + cause}
}

// firstFailingLine finds the first line at which the text fails in this way. The parser
// itself names the start of the enclosing block, which can be far above.
func firstFailingLine(text []byte, err error) (number int, line string) {
	// Fed a line at a time, the parser stops a little past the mistake.
	reader := &lineReader{rest: text}
	_ = firstError(reader) // only how far it read counts
	end := len(text) - len(reader.rest)

	// Each try parses the text again, so a large file gets a small window.
	starts := []int{end}
	for window := 4 << 20 / (end + 1); end > 0 && len(starts) <= max(1, min(window, 64)); {
		end = bytes.LastIndexByte(text[:end-1], '\n') + 1
		starts = append(starts, end)
	}
	if len(starts) == 1 {
		return 1, ""
	}
	same := sort.Search(len(starts)-2, func(i int) bool {
		shorter := firstError(bytes.NewReader(text[:starts[i+1]]))
		return shorter.Error() != err.Error()
	})
	return lineAt(text, starts[same+1]), string(text[starts[same+1]:starts[same]])
}

// firstError returns io.EOF for valid YAML.
func firstError(text io.Reader) error {
	decoder := yaml.NewDecoder(text)
	for {
		if err := decoder.Decode(new(yaml.Node)); err != nil {
			return err
		}
	}
}

type lineReader struct{ rest []byte }

func (r *lineReader) Read(p []byte) (int, error) {
	if len(r.rest) == 0 {
		return 0, io.EOF
	}
	chunk := r.rest[:min(len(p), len(r.rest))]
	if end := bytes.IndexByte(chunk, '\n'); end >= 0 {
		chunk = chunk[:end+1]
	}
	r.rest = r.rest[len(chunk):]
	return copy(p, chunk), nil
}

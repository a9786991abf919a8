package sshtunnel

import (
	"fmt"
	"io"
	"strings"

	"podherd/internal/escape"
)

const (
	// answerMark tells the remote shell's answers from ssh's log, and from what the account's start-up files print.
	answerMark = "podherd-answer:"
	maxKept    = 64 << 10
)

// output reads ssh's standard output. What comes before the first answer is shown to the user.
// After that, ssh only logs failures that [Tunnel.Diagnose] explains better.
type output struct {
	answers     chan string
	beforeLogin strings.Builder // may be read once ssh has ended
	show        io.Writer       // or nil
	loggedIn    bool
	unfinished  string
}

func newOutput(show io.Writer) *output { return &output{answers: make(chan string, 1), show: show} }

func (o *output) Write(p []byte) (int, error) {
	lines := strings.Split(o.unfinished+string(p), "\n")
	last := lines[len(lines)-1]
	o.unfinished = last[max(0, len(last)-maxKept):]
	for _, line := range lines[:len(lines)-1] {
		o.line(strings.TrimSuffix(line, "\r"))
	}
	return len(p), nil
}

func (o *output) line(line string) {
	if _, answer, isAnswer := strings.Cut(line, answerMark); isAnswer {
		o.loggedIn = true
		select {
		case o.answers <- answer:
		default: // nobody asked
		}
	} else if !o.loggedIn && o.show != nil {
		_, _ = fmt.Fprintln(o.show, escape.Line(line))
		if o.beforeLogin.Len() < maxKept {
			o.beforeLogin.WriteString(line + "\n")
		}
	}
}

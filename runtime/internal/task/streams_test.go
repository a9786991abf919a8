package task

import (
	"strings"
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"
)

func TestATerminalHasOneType(t *testing.T) {
	for _, c := range []struct {
		tty       bool
		env, want string
	}{
		{false, "A=1", "A=1"},
		{true, "TERMINFO=/t", "TERMINFO=/t TERM=xterm"},
		{true, "TERM=vt100 A=1", "TERM=vt100 A=1"},
		{true, "TERM=", "TERM="},
	} {
		process := &specs.Process{Env: strings.Fields(c.env)}
		Streams{TTY: c.tty}.setTerminal(t.Context(), process)
		if got := strings.Join(process.Env, " "); got != c.want {
			t.Errorf("%s with tty %v: got %s, want %s", c.env, c.tty, got, c.want)
		}
	}
}

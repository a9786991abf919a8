package progress

import (
	"bufio"
	"io"
	"os"
	"strings"
	"testing"
)

func TestTheBarShowsOnlyOnATerminal(t *testing.T) {
	t.Setenv("TERM", "xterm")
	// This end of a pseudo-terminal echoes what is written to it.
	terminal, err := os.OpenFile("/dev/ptmx", os.O_RDWR, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer terminal.Close()
	fromPipe, pipe, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer fromPipe.Close()
	defer pipe.Close()
	for _, c := range []struct {
		to, from *os.File
		shown    bool
	}{{terminal, terminal, true}, {pipe, fromPipe, false}} {
		bar := New(c.to)
		_, _ = io.Copy(io.Discard, bar.Reader(strings.NewReader(strings.Repeat("x", 1024)), 2048))
		bar.Close()
		_, _ = c.to.WriteString("$")
		got, err := bufio.NewReader(c.from).ReadString('$')
		if err != nil || strings.Contains(got, "[============            ]  50%  1.0KiB of 2.0KiB") != c.shown || !c.shown && got != "$" {
			t.Errorf("%s got %q, %v", c.to.Name(), got, err)
		}
	}
}

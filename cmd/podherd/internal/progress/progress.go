// Package progress draws a bar of bytes on a terminal, and nothing anywhere
// else. It blocks only on the terminal. Read [Bar] first.
package progress

import (
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"time"

	"golang.org/x/term"
)

const (
	redrawEvery = 100 * time.Millisecond
	clearLine   = "\r\x1b[K"
)

// Bar is one line that is drawn over and over. It is safe for concurrent use.
type Bar struct {
	mu       sync.Mutex
	terminal *os.File // nil if there is none, and after Close
	drawn    time.Time
}

// New returns a bar that shows only if w is a terminal.
func New(w io.Writer) *Bar {
	if file, ok := w.(*os.File); ok && term.IsTerminal(int(file.Fd())) && os.Getenv("TERM") != "dumb" {
		return &Bar{terminal: file}
	}
	return &Bar{}
}

// Set shows how far things are. A total of 0 is not known.
func (b *Bar) Set(done, total int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.terminal != nil && time.Since(b.drawn) >= redrawEvery {
		b.drawn = time.Now()
		fmt.Fprint(b.terminal, clearLine, line(done, total))
	}
}

// Close wipes the bar.
func (b *Bar) Close() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.terminal != nil && !b.drawn.IsZero() {
		fmt.Fprint(b.terminal, clearLine)
	}
	b.terminal = nil
}

func line(done, total int64) string {
	if total <= 0 {
		return Size(done)
	}
	const width = 24
	share := min(float64(done)/float64(total), 1)
	return fmt.Sprintf("[%-*s] %3d%%  %s of %s", width, strings.Repeat("=", int(share*width)), int(share*100), Size(done), Size(total))
}

// Size formats a number of bytes, as in 1.5MiB.
func Size(bytes int64) string {
	if bytes < 1024 {
		return fmt.Sprintf("%dB", bytes)
	}
	size, units := float64(bytes)/1024, "KMGT"
	for ; size >= 1024 && len(units) > 1; size /= 1024 {
		units = units[1:]
	}
	return fmt.Sprintf("%.1f%ciB", size, units[0])
}

// Reader moves the bar as r is read.
func (b *Bar) Reader(r io.Reader, total int64) io.Reader {
	return &reader{bar: b, from: r, total: total}
}

type reader struct {
	bar         *Bar
	from        io.Reader
	done, total int64
}

func (r *reader) Read(p []byte) (int, error) {
	n, err := r.from.Read(p)
	r.done += int64(n)
	r.bar.Set(r.done, r.total)
	return n, err
}

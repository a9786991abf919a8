package session

import (
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"golang.org/x/term"

	"podherd/cmd/podherd/internal/client"
)

// makeTerminalRaw makes the terminal raw, and reports its size now and at each
// change. A signal that ends podherd puts the terminal back first.
func makeTerminalRaw(fd int) (_ <-chan client.TerminalSize, restore func(), _ error) {
	before, err := term.MakeRaw(fd)
	if err != nil {
		return nil, nil, fmt.Errorf("set up the terminal: %w", err)
	}
	restore = func() { _ = term.Restore(fd, before) } // fails if the terminal has gone
	resized, ended := make(chan os.Signal, 1), make(chan os.Signal, 1)
	signal.Notify(resized, syscall.SIGWINCH)
	signal.Notify(ended, syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP)
	go func() {
		sig, _ := (<-ended).(syscall.Signal)
		restore()
		os.Exit(128 + int(sig))
	}()
	sizes := make(chan client.TerminalSize)
	go func() {
		for ; ; <-resized {
			if width, height, err := term.GetSize(fd); err == nil {
				sizes <- client.TerminalSize{Width: uint16(width), Height: uint16(height)}
			}
		}
	}()
	return sizes, restore, nil
}

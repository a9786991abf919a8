package task

import (
	"context"
	"errors"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	tasksapi "github.com/containerd/containerd/api/services/tasks/v1"
	"github.com/opencontainers/runtime-spec/specs-go"

	"podherd/runtime/internal/daemon"
)

const (
	// sizeTimeout is how long a launch waits to hear the terminal's size.
	sizeTimeout = 500 * time.Millisecond
	// trailingOutputTimeout is how long, in all, output is waited for after the exit.
	// Time spent on a slow client does not count, so such a client loses nothing.
	trailingOutputTimeout = 2 * time.Second
)

// Streams connects a process to a client. Any of them may be nil.
type Streams struct {
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	TTY            bool
	// Resize blocks until the terminal has a new size. It returns false when there will be no more.
	Resize func(context.Context) (width, height uint16, ok bool)
}

// A terminal always has an input, since its end is what makes the shim close the terminal.
func (s Streams) hasInput() bool { return s.Stdin != nil || s.TTY }

// setTerminal gives the process its terminal, of the right size from the first instant.
func (s Streams) setTerminal(ctx context.Context, process *specs.Process) {
	if process.Terminal = s.TTY; !s.TTY {
		return
	}
	// Not every OCI runtime drops the first of two entries, and getenv would find that one.
	if !slices.ContainsFunc(process.Env, func(entry string) bool { return strings.HasPrefix(entry, "TERM=") }) {
		process.Env = append(process.Env, "TERM=xterm")
	}
	if s.Resize != nil {
		ctx, cancel := context.WithTimeout(ctx, sizeTimeout)
		defer cancel()
		if width, height, ok := s.Resize(ctx); ok {
			process.ConsoleSize = &specs.Box{Width: uint(width), Height: uint(height)}
		}
	}
}

// stream carries the streams of a launched process until it has exited and
// its output is delivered, or ctx ends. It returns without waiting for a call
// to the client that blocks. What the client does not take is read and dropped
// until out is closed, so that the shim never blocks on it.
func (e execution) stream(ctx context.Context, s Streams, out *output, stdin string) (code int, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var exited atomic.Bool
	var delivering sync.WaitGroup
	for i, client := range []io.Writer{s.Stdout, s.Stderr} {
		fifo := out.streams[i].fifo
		delivering.Add(1)
		go func() {
			if client != nil {
				copyOutput(client, fifo, &exited)
			}
			delivering.Done()
			discard(fifo)
		}()
	}
	if s.hasInput() {
		go e.copyStdin(ctx, s, stdin)
	}
	if s.TTY && s.Resize != nil {
		go e.resize(ctx, s)
	}
	if err := e.Conn.Retry(ctx, func() (err error) {
		code, err = e.wait(ctx)
		return err
	}); err != nil {
		return 0, err
	}
	exited.Store(true)
	delivered := make(chan struct{})
	go func() {
		delivering.Wait()
		close(delivered)
	}()
	select {
	case <-delivered:
		return code, nil
	case <-ctx.Done():
		return 0, context.Cause(ctx)
	}
}

func copyOutput(client io.Writer, fifo *os.File, exited *atomic.Bool) {
	buffer := make([]byte, 32<<10)
	const step = trailingOutputTimeout / 4
	for timeout := trailingOutputTimeout; timeout > 0; {
		trailing, began := exited.Load(), time.Now()
		_ = fifo.SetReadDeadline(began.Add(step)) // the read reports a closed file
		n, err := fifo.Read(buffer)
		if trailing {
			timeout -= min(time.Since(began), step) // a stall of the agent's own is not the end
		}
		if err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
			return
		}
		if n > 0 {
			if _, err := client.Write(buffer[:n]); err != nil {
				return
			}
		}
	}
}

func discard(fifo *os.File) {
	_ = fifo.SetReadDeadline(time.Time{})
	_, _ = io.Copy(io.Discard, fifo)
}

// copyStdin copies the client's input, and ends the process's own when that ends.
func (e execution) copyStdin(ctx context.Context, s Streams, path string) {
	if s.Stdin != nil {
		defer func() { _, _ = io.Copy(io.Discard, s.Stdin) }() // unread input would stall the client's other streams
	}
	// The shim opens its end in the background. What was written and closed before that would be lost.
	fifo, err := os.OpenFile(path, os.O_WRONLY|syscall.O_NONBLOCK, 0)
	for errors.Is(err, syscall.ENXIO) && daemon.Sleep(ctx, 2*time.Millisecond) == nil {
		fifo, err = os.OpenFile(path, os.O_WRONLY|syscall.O_NONBLOCK, 0)
	}
	if err != nil {
		return
	}
	context.AfterFunc(ctx, func() { _ = fifo.Close() })
	// The shim gives up its own write end now, so the input ends even if the agent dies.
	_ = e.Conn.Retry(ctx, func() error {
		_, err := e.Conn.TaskService().CloseIO(ctx, &tasksapi.CloseIORequest{ContainerID: e.container, ExecID: e.id, Stdin: true})
		return err
	})
	if s.Stdin != nil {
		_, _ = io.Copy(fifo, s.Stdin)
	}
	if !s.TTY { // on a terminal this would hang up, and cut off the output
		_ = fifo.Close()
	}
}

func (e execution) resize(ctx context.Context, s Streams) {
	for {
		width, height, ok := s.Resize(ctx)
		if !ok {
			return
		}
		// It fails if the process has just ended.
		_, _ = e.Conn.TaskService().ResizePty(ctx, &tasksapi.ResizePtyRequest{ContainerID: e.container, ExecID: e.id, Width: uint32(width), Height: uint32(height)})
	}
}

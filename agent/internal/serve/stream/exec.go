package stream

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"time"

	"k8s.io/cri-streaming/pkg/streaming/remotecommand"
	"k8s.io/utils/exec"

	"podherd/runtime"
)

// Options say which streams the client will open.
type Options = remotecommand.Options

// Process runs to its end, or until ctx ends, and returns its exit code.
type Process func(ctx context.Context, streams runtime.Streams) (int, error)

// Exec upgrades the connection and connects the process to it. An idleLimit of zero is none.
// It fails only on a request that cannot be upgraded, which the caller must then answer with 400.
func Exec(w http.ResponseWriter, r *http.Request, idleLimit time.Duration, opts Options, process Process) error {
	return serveProcess(w, r, idleLimit, opts, process, func(e executor, r *http.Request) {
		remotecommand.ServeExec(e.session, r, e, "", "", "", nil, &opts, noIdleTimeout, streamCreationTimeout, remotecommand.SupportedStreamingProtocols)
	})
}

// Attach is [Exec] for a process that runs already, and whose exit code the client is not told.
func Attach(w http.ResponseWriter, r *http.Request, idleLimit time.Duration, opts Options, attach func(context.Context, runtime.Streams) error) error {
	process := func(ctx context.Context, streams runtime.Streams) (int, error) { return 0, attach(ctx, streams) }
	return serveProcess(w, r, idleLimit, opts, process, func(e executor, r *http.Request) {
		remotecommand.ServeAttach(e.session, r, e, "", "", "", &opts, noIdleTimeout, streamCreationTimeout, remotecommand.SupportedStreamingProtocols)
	})
}

func serveProcess(w http.ResponseWriter, r *http.Request, idleLimit time.Duration, opts Options, process Process, serve func(executor, *http.Request)) error {
	if err := checkUpgrade(r, execProtocols); err != nil {
		return err
	}
	s := newSession(w, r, idleLimit)
	defer s.close()
	s.unfinished.Store(1)
	serve(executor{s, opts, process}, r.WithContext(s.ctx))
	return nil
}

type executor struct {
	*session
	opts    Options
	process Process
}

// AttachContainer is how the library calls the Process of an attach.
func (e executor) AttachContainer(ctx context.Context, _, _, _ string, in io.Reader, out, errOut io.WriteCloser, tty bool, sizes <-chan remotecommand.TerminalSize) error {
	return e.ExecInContainer(ctx, "", "", "", nil, in, out, errOut, tty, sizes, 0)
}

// ExecInContainer is how the library calls a Process. A WebSocket has all streams, whichever the client asked for.
func (e executor) ExecInContainer(ctx context.Context, _, _, _ string, _ []string, in io.Reader, out, errOut io.WriteCloser, tty bool, sizes <-chan remotecommand.TerminalSize, _ time.Duration) error {
	defer e.unfinished.Add(-1)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	streams := runtime.Streams{TTY: tty}
	if e.opts.Stdin {
		streams.Stdin = in
	}
	if e.opts.Stdout {
		streams.Stdout = output{out, e.session}
	}
	if e.opts.Stderr {
		streams.Stderr = output{errOut, e.session}
	}
	if first := cmp.Or(streams.Stdout, streams.Stderr); first != nil {
		go e.sendHeartbeats(ctx, first)
	}
	if sizes != nil && !tty {
		go func() {
			for range sizes { // an unread size would stall the input
			}
		}()
	} else if sizes != nil {
		streams.Resize = func(ctx context.Context) (width, height uint16, ok bool) {
			select {
			case size, ok := <-sizes:
				return size.Width, size.Height, ok
			case <-ctx.Done():
				return 0, 0, false
			}
		}
	}
	code, err := e.process(ctx, streams)
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case err == nil && code != 0:
		return exec.CodeExitError{Err: fmt.Errorf("exit code %d", code), Code: code}
	}
	return err
}

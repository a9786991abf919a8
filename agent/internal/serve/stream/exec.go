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

// Exec upgrades the connection and connects the process to it.
func Exec(w http.ResponseWriter, r *http.Request, opts Options, process Process) {
	s := newSession(w, r)
	defer s.close()
	remotecommand.ServeExec(s, r.WithContext(s.ctx), process, "", "", "", nil, &opts, noIdleTimeout, streamCreationTimeout, remotecommand.SupportedStreamingProtocols)
}

// ExecInContainer is how the library calls a Process.
func (p Process) ExecInContainer(ctx context.Context, _, _, _ string, _ []string, in io.Reader, out, errOut io.WriteCloser, tty bool, sizes <-chan remotecommand.TerminalSize, _ time.Duration) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if output := cmp.Or(out, errOut); output != nil {
		go sendHeartbeats(ctx, output)
	}
	streams := runtime.Streams{Stdin: in, Stdout: out, Stderr: errOut, TTY: tty}
	if sizes != nil {
		streams.Resize = func(ctx context.Context) (width, height uint16, ok bool) {
			select {
			case size, ok := <-sizes:
				return size.Width, size.Height, ok
			case <-ctx.Done():
				return 0, 0, false
			}
		}
	}
	code, err := p(ctx, streams)
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case err == nil && code != 0:
		return exec.CodeExitError{Err: fmt.Errorf("exit code %d", code), Code: code}
	}
	return err
}

package runtime

import (
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"

	"podherd/runtime/internal/task"
)

// sessionTimeout is how long Close waits for sessions to be cleaned up. The next Runtime does what is left.
const sessionTimeout = 5 * time.Second

var errClosing = errors.New("the agent is stopping")

// Streams connects a process to a client. Any of them may be nil. A call on
// one may still be blocked when the session returns: the caller then makes it fail.
type Streams struct {
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	// TTY gives the process a terminal, all of whose output goes to Stdout.
	TTY bool
	// Resize blocks until the terminal has a new size. It returns false when there will be no more.
	Resize func(context.Context) (width, height uint16, ok bool)
}

// Exec runs a command in a container for a client, and returns its exit code.
// If ctx ends, the command and all that it started in its session are killed.
func (r *Runtime) Exec(ctx context.Context, run Run, args []string, streams Streams) (int, error) {
	return r.sessions.run(ctx, func(ctx context.Context, ended func(int, error)) {
		r.tasks.Exec(ctx, run.id(), args, task.Streams(streams), ended)
	})
}

// Dial connects to a TCP port of the pod's own localhost.
func (r *Runtime) Dial(ctx context.Context, pod *v1.Pod, port uint16) (*net.TCPConn, error) {
	s := r.sandbox(pod)
	if !s.Alive() {
		return nil, ErrSandboxLost
	}
	return s.Dial(ctx, port)
}

// SocketTable reads one of the kernel's lists of the sockets in a pod's network: "tcp", "tcp6", "udp" or "udp6".
func (r *Runtime) SocketTable(pod *v1.Pod, name string) ([]byte, error) {
	s := r.sandbox(pod)
	if !s.Alive() {
		return nil, ErrSandboxLost
	}
	return s.SocketTable(name)
}

// sessions are the processes that run for clients. Each cleans up after
// itself in the background, so that no caller waits for containerd.
type sessions struct {
	mu      sync.Mutex // orders a new session against close
	running sync.WaitGroup
	// open ends when close begins, and cleanup when it gives up.
	open, cleanup             context.Context
	cancelOpen, cancelCleanup context.CancelFunc
}

func newSessions() *sessions {
	s := new(sessions)
	s.open, s.cancelOpen = context.WithCancel(context.Background())
	s.cleanup, s.cancelCleanup = context.WithCancel(context.Background())
	return s
}

// run returns when body calls ended, or ctx ends.
func (s *sessions) run(ctx context.Context, body func(ctx context.Context, ended func(int, error))) (int, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(s.open, func() { cancel(errClosing) })()
	type result struct {
		code int
		err  error
	}
	results := make(chan result, 1)
	s.mu.Lock()
	if s.open.Err() == nil {
		s.running.Go(func() { body(ctx, func(code int, err error) { results <- result{code, err} }) })
	}
	s.mu.Unlock()
	select {
	case r := <-results:
		return r.code, r.err
	case <-ctx.Done():
		return 0, context.Cause(ctx)
	}
}

func (s *sessions) close() {
	s.mu.Lock()
	s.cancelOpen()
	s.mu.Unlock()
	go func() {
		s.running.Wait()
		s.cancelCleanup()
	}()
	defer time.AfterFunc(sessionTimeout, s.cancelCleanup).Stop()
	<-s.cleanup.Done()
}

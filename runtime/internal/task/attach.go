package task

import (
	"context"
	"io"
	"os"
	"syscall"

	tasksapi "github.com/containerd/containerd/api/services/tasks/v1"
)

// Feed copies a client's input to a container's own process, and returns when either that or ctx has ended,
// unless a read from the client blocks. It drops what the process no longer takes.
func (t *Tasks) Feed(ctx context.Context, id string, input io.Reader) {
	if fifo, err := os.OpenFile(stdinPath(t.dir(id)), os.O_WRONLY|syscall.O_NONBLOCK, 0); err == nil {
		stop := context.AfterFunc(ctx, func() { _ = fifo.Close() })
		_, _ = io.Copy(fifo, input)
		stop()
		_ = fifo.Close()
	}
	_, _ = io.Copy(io.Discard, input) // unread input would stall the client's other streams
}

// EndInput has a container's own process read the end of its input, once no client feeds it.
func (t *Tasks) EndInput(id string) {
	ctx, cancel := context.WithTimeout(t.ctx, execTimeout)
	defer cancel()
	// It fails if the process has ended.
	_ = t.Conn.Retry(ctx, func() error {
		_, err := t.Conn.TaskService().CloseIO(ctx, &tasksapi.CloseIORequest{ContainerID: id, Stdin: true})
		return err
	})
}

// FollowSize gives the terminal of a container's own process each size that a client reports.
func (t *Tasks) FollowSize(ctx context.Context, id string, s Streams) {
	execution{Tasks: t, container: id}.resize(ctx, s)
}

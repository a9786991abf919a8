package runtime

import (
	"context"
	"errors"
	"io"
	"io/fs"

	"podherd/runtime/internal/task"
)

// Attach connects a client to a run's own process, whose output from now on it gets. It returns when that
// output ends, or ctx does. The end of the client's input closes the process's input if the container has
// stdinOnce and no terminal. Otherwise it ends the session, and the process goes on.
func (r *Runtime) Attach(ctx context.Context, run Run, streams Streams) error {
	if err := run.check(reasonConfigError); err != nil {
		return err
	}
	_, err := r.sessions.run(ctx, func(ctx context.Context, ended func(int, error)) { ended(0, r.attach(ctx, run, streams)) })
	return err
}

func (r *Runtime) attach(ctx context.Context, run Run, streams Streams) error {
	tap, outputEnded, err := r.logs.Tap(run.log()) // first, or the answer to early input could be missed
	if errors.Is(err, fs.ErrNotExist) {
		return errors.New("the container is not running")
	} else if err != nil {
		return err
	}
	defer tap.Close()
	over, end := context.WithCancel(ctx)
	defer end()
	go func() {
		select {
		case <-outputEnded:
			end()
		case <-over.Done():
		}
	}()
	if streams.Resize != nil {
		go r.tasks.FollowSize(over, run.id(), task.Streams(streams))
	}
	if c := run.container(); streams.Stdin != nil {
		go func() {
			r.tasks.Feed(over, run.id(), streams.Stdin)
			if c.Stdin && c.StdinOnce && !c.TTY {
				r.tasks.EndInput(run.id())
			} else if c.Stdin {
				end()
			}
		}()
	}
	return tap.Copy(ctx, [2]io.Writer{streams.Stdout, streams.Stderr}, over.Done())
}

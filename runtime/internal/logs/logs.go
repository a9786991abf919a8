// Package logs carries containers' output into log files, and reads it back.
//
// A keeper process, which outlives the agent and containerd, drains each run's
// FIFOs. The agent's Client makes the FIFOs, keeps a keeper running and reads
// logs straight from disk. Killing either process loses and repeats nothing,
// and a full disk drops and counts lines rather than block a container.
//
// A run goes through Prepare, Attach, WaitEnd and Remove. Calls for one run
// must not overlap, WaitEnd and Read excepted. Only those two and Shutdown
// ever wait for the keeper. Read Client first.
package logs

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"time"

	"podherd/runtime/internal/logs/keeper"
	"podherd/runtime/internal/logs/logfile"
	"podherd/runtime/internal/logs/stream"
)

// Run is one start of one container.
type Run = stream.Run

// Query selects part of a log.
type Query = logfile.Query

// Pipes are the FIFOs that a task writes to.
type Pipes struct{ Stdout, Stderr string }

// Config is what Open needs.
type Config struct {
	// MaxSize and MaxFiles are those of [stream.Spec], for new runs.
	MaxSize  int64
	MaxFiles int

	Dir     string   // for FIFOs and bookkeeping; the package's own, and emptied by a reboot
	LogDir  string   // for log files; symlinks go to its sibling "containers"
	Command []string // runs Keep on the argument that is appended to it
	Logger  *slog.Logger
	// Dropped, if set, is called with newly dropped lines: about once a second
	// per run while that lasts. It must not block.
	Dropped func(run Run, lines int64)
}

// Keep is the body of the keeper process for dir. It fails if there is one.
func Keep(ctx context.Context, dir string, ended keeper.Ended, log *slog.Logger) error {
	// Started as /proc/self/exe, the process would be "exe" in top.
	_ = os.WriteFile("/proc/self/comm", []byte("podherd-logs"), 0)
	return keeper.Run(ctx, dir, ended, log)
}

// Client is the agent's side of the logs.
type Client struct {
	cfg           Config
	layout        layout
	toSend        *keeper.NameSet
	keeperProcess keeperProcess // owned by supervise until stopped is closed
	stop          context.CancelFunc
	stopped       chan struct{}

	mu   sync.Mutex
	runs map[string]*activeRun // by folder name
}

// Open loads the runs in cfg.Dir, and adopts their keeper or starts one.
func Open(cfg Config) (*Client, error) {
	if len(cfg.Command) == 0 {
		return nil, errors.New("open logs: no command to start the keeper with")
	}
	dir, dirErr := filepath.Abs(cfg.Dir)
	logDir, logDirErr := filepath.Abs(cfg.LogDir)
	cfg.Dir = dir
	c := &Client{
		cfg: cfg, layout: layout(logDir), toSend: keeper.NewNameSet(), keeperProcess: keeperProcess{dir: dir, command: cfg.Command},
		stopped: make(chan struct{}), runs: map[string]*activeRun{},
	}
	err := errors.Join(dirErr, logDirErr, os.MkdirAll(dir, 0o700))
	if err == nil {
		err = c.load()
	}
	if err == nil {
		err = c.keeperProcess.ensure()
	}
	if err != nil {
		c.releaseAll()
		return nil, fmt.Errorf("open logs: %w", err)
	}
	if err := c.layout.renameOldLinks(); err != nil {
		cfg.Logger.Warn("log shippers may miss some containers", "reason", err)
	}
	ctx, stop := context.WithCancel(context.Background())
	c.stop = stop
	go func() {
		defer close(c.stopped)
		c.supervise(ctx)
	}()
	return c, nil
}

// Prepare returns FIFOs that have a reader, for a task that is about to be
// made. It deletes the container's logs from before the previous run. Trouble
// with the log disk does not fail it.
func (c *Client) Prepare(run Run) (Pipes, error) {
	pipes, err := c.PreparePipes(run)
	if err != nil {
		return Pipes{}, err
	}
	if err := errors.Join(c.layout.prune(run), c.layout.create(run)); err != nil {
		c.cfg.Logger.Warn("cannot set up a log file", "pod", run.Namespace+"/"+run.Pod, "container", run.Container, "reason", err)
	}
	return pipes, nil
}

// PreparePipes is Prepare for a run that may never be launched: it leaves the log folder as it is.
func (c *Client) PreparePipes(run Run) (Pipes, error) {
	if err := checkNames(run.Namespace, run.Pod, run.UID, run.Container, run.ID); err != nil {
		return Pipes{}, fmt.Errorf("prepare log: %w", err)
	}
	active := c.current(run)
	if active != nil && active.ended.Err() != nil { // an earlier task used these FIFOs up
		if err := c.Remove(run); err != nil {
			return Pipes{}, err
		}
		active = nil
	}
	if active == nil {
		folder, err := stream.Create(c.cfg.Dir, stream.Spec{Run: run, Log: c.layout.log(run), MaxSize: c.cfg.MaxSize, MaxFiles: c.cfg.MaxFiles})
		if err == nil {
			active, err = c.register(folder, run, stream.State{})
		}
		if err != nil {
			return Pipes{}, fmt.Errorf("prepare log: %w", err)
		}
	}
	return Pipes{Stdout: active.folder.FIFO(0), Stderr: active.folder.FIFO(1)}, nil
}

// Discard undoes PreparePipes for a run that has no task and was never launched.
func (c *Client) Discard(run Run) error {
	if active := c.current(run); active != nil {
		return c.discard(active)
	}
	return nil
}

// Attach has the keeper read the run's FIFOs from now on, taking end of file
// as final: call it once the task exists. It does not wait for the keeper.
func (c *Client) Attach(_ context.Context, run Run) error {
	active := c.current(run)
	if active == nil {
		return fmt.Errorf("attach log of %s: %w", run.ID, os.ErrNotExist)
	}
	if err := active.folder.MarkAttached(); err != nil {
		return fmt.Errorf("attach log: %w", err)
	}
	c.toSend.Add(active.folder.Name())
	return nil
}

// WaitEnd returns when all of the run's output is in its log, or ctx ends.
func (c *Client) WaitEnd(ctx context.Context, run Run) { c.wait(ctx, sameRun(run)) }

func (c *Client) wait(ctx context.Context, match func(*activeRun) bool) {
	for _, active := range c.matching(match) {
		select {
		case <-active.ended.Done():
		case <-ctx.Done():
		case <-c.stopped:
		}
	}
}

// Remove deletes the run's FIFOs as soon as they are drained. Its log stays.
func (c *Client) Remove(run Run) error {
	active := c.current(run)
	if active == nil {
		return nil
	}
	// Even a task that could not be made may have written something.
	if err := errors.Join(active.folder.MarkAttached(), active.folder.MarkRemoved()); errors.Is(err, os.ErrNotExist) {
		return c.discard(active)
	} else if err != nil {
		return fmt.Errorf("remove log stream: %w", err)
	}
	active.removed.Store(true)
	c.toSend.Add(active.folder.Name())
	return c.discardIfDone(active)
}

// RemovePod deletes a pod's logs, symlinks and any FIFOs that are left.
func (c *Client) RemovePod(namespace, pod, uid string) error {
	err := checkNames(namespace, pod, uid)
	if err == nil {
		for _, active := range c.matching(func(r *activeRun) bool { return r.run.UID == uid }) {
			err = errors.Join(err, c.discard(active))
		}
		err = errors.Join(err, c.layout.removePod(namespace, pod, uid))
	}
	if err != nil {
		return fmt.Errorf("remove logs: %w", err)
	}
	return nil
}

// Read prints a run's log as plain text, in bounded memory. It needs neither
// the keeper nor run.ID. If there is no such log the error is fs.ErrNotExist.
func (c *Client) Read(ctx context.Context, run Run, q Query, w io.Writer) error {
	if err := checkNames(run.Namespace, run.Pod, run.UID, run.Container); err != nil {
		return fmt.Errorf("read log: %w", err)
	}
	var ended <-chan struct{}
	for _, active := range c.matching(sameRun(run)) {
		if ended == nil || !active.removed.Load() {
			ended = active.ended.Done()
		}
	}
	return logfile.Read(ctx, c.layout.log(run), q, ended, w)
}

// Tap begins to read a run's raw output. ended is closed once there will be no more.
// If the run has no output any more the error is fs.ErrNotExist.
func (c *Client) Tap(run Run) (tap *stream.Tap, ended <-chan struct{}, err error) {
	active := c.current(run)
	if active == nil {
		return nil, nil, os.ErrNotExist
	}
	tap, err = active.folder.Tap()
	return tap, active.ended.Done(), err
}

// Close disconnects from the keeper, which goes on while any run has output.
func (c *Client) Close() error {
	c.stop()
	<-c.stopped
	c.releaseAll()
	return nil
}

// Shutdown is Close for a node with no containers left: it lets the keeper
// write their last output, ends it and waits for that.
func (c *Client) Shutdown() error {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	c.wait(ctx, allRuns)
	if err := errors.Join(c.Close(), c.keeperProcess.end()); err != nil {
		return fmt.Errorf("end the log keeper: %w", err)
	}
	if folders, err := stream.List(c.cfg.Dir); len(folders) > 0 || err != nil && !errors.Is(err, os.ErrNotExist) {
		return err // the next keeper resumes them
	}
	return os.RemoveAll(c.cfg.Dir)
}

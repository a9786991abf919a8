package logs

import (
	"context"
	"errors"
	"io/fs"
	"sync/atomic"
	"syscall"

	"podherd/runtime/internal/logs/stream"
)

// activeRun is a run that has a stream folder.
type activeRun struct {
	run    Run
	folder stream.Folder
	// readers never read. They let the shim open the FIFOs, and keep the
	// output of a container that exits while the keeper is dead.
	readers []int
	removed atomic.Bool
	ended   context.Context // done once all output is in the log
	end     func()
}

func allRuns(*activeRun) bool { return true }

func sameRun(run Run) func(*activeRun) bool {
	return func(r *activeRun) bool {
		return r.run.UID == run.UID && r.run.Container == run.Container && r.run.Number == run.Number
	}
}

func (c *Client) matching(match func(*activeRun) bool) (found []*activeRun) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, active := range c.runs {
		if match(active) {
			found = append(found, active)
		}
	}
	return found
}

// current skips the folders of failed attempts that are still draining.
func (c *Client) current(run Run) *activeRun {
	for _, active := range c.matching(sameRun(run)) {
		if !active.removed.Load() {
			return active
		}
	}
	return nil
}

// load opens the folders that an earlier agent left.
func (c *Client) load() error {
	folders, err := stream.List(c.cfg.Dir)
	if err != nil {
		return err
	}
	for _, folder := range folders {
		spec, specErr := folder.Spec()
		state, stateErr := folder.State()
		if err = errors.Join(specErr, stateErr); err == nil {
			_, err = c.register(folder, spec.Run, state)
		}
		var errno syscall.Errno
		if errors.As(err, &errno) && errno != syscall.ENOENT {
			return err // the folder may be intact
		} else if err == nil {
			continue
		}
		// A kill while a folder is made or deleted leaves part of it, and no output is in that.
		if failed := folder.Delete(); failed != nil || !errors.Is(err, fs.ErrNotExist) {
			c.cfg.Logger.Warn("deleting a damaged log stream", "container", folder.Name(), "reason", errors.Join(err, failed))
		}
	}
	return nil
}

func (c *Client) register(folder stream.Folder, run Run, state stream.State) (*activeRun, error) {
	active := &activeRun{run: run, folder: folder}
	active.ended, active.end = context.WithCancel(context.Background())
	active.removed.Store(state.Removed)
	if state.Progress.Ended {
		active.end()
	}
	for output := range stream.Names {
		fd, err := folder.OpenFIFO(output)
		if err != nil {
			active.closeReaders()
			return nil, err
		}
		active.readers = append(active.readers, fd)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.runs[folder.Name()] = active
	return active, nil
}

func (r *activeRun) closeReaders() {
	for _, fd := range r.readers {
		_ = syscall.Close(fd)
	}
}

// refresh acts on what the keeper has recorded in a run's folder.
func (c *Client) refresh(active *activeRun) {
	state, err := active.folder.State()
	if lines := state.Progress.Dropped - state.Reported; lines > 0 {
		err = active.folder.MarkReported(state.Progress.Dropped)
		if c.cfg.Dropped != nil {
			c.cfg.Dropped(active.run, lines)
		}
	}
	if state.Progress.Ended {
		active.end()
		err = errors.Join(err, c.discardIfDone(active))
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		c.cfg.Logger.Warn("cannot update a log stream", "container", active.folder.Name(), "reason", err)
	}
}

func (c *Client) discardIfDone(active *activeRun) error {
	if active.ended.Err() != nil && active.removed.Load() {
		return c.discard(active)
	}
	return nil
}

func (c *Client) discard(active *activeRun) error {
	err := active.folder.Delete()
	c.release(active)
	active.end()
	c.toSend.Add(active.folder.Name())
	return err
}

// release forgets a run and leaves its folder as it is.
func (c *Client) release(active *activeRun) {
	c.mu.Lock()
	_, held := c.runs[active.folder.Name()]
	delete(c.runs, active.folder.Name())
	c.mu.Unlock()
	if held {
		active.closeReaders()
	}
}

func (c *Client) releaseAll() {
	for _, active := range c.matching(allRuns) {
		c.release(active)
	}
}

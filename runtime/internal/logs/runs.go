package logs

import (
	"errors"
	"io/fs"
	"sync"
	"sync/atomic"
	"syscall"

	"podherd/runtime/internal/logs/stream"
)

// liveRun is a run that has a stream folder.
type liveRun struct {
	run    Run
	folder stream.Folder
	// readers never read. They let the shim open the FIFOs, and keep the
	// output of a container that exits while the keeper is dead.
	readers []int
	removed atomic.Bool
	ended   chan struct{}
	end     func() // closes ended, once
}

func anyRun(*liveRun) bool { return true }

func sameRun(run Run) func(*liveRun) bool {
	return func(r *liveRun) bool {
		return r.run.UID == run.UID && r.run.Container == run.Container && r.run.Number == run.Number
	}
}

func (c *Client) matching(match func(*liveRun) bool) (found []*liveRun) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, live := range c.runs {
		if match(live) {
			found = append(found, live)
		}
	}
	return found
}

// current passes over the folders of failed attempts that are still draining.
func (c *Client) current(run Run) *liveRun {
	for _, live := range c.matching(sameRun(run)) {
		if !live.removed.Load() {
			return live
		}
	}
	return nil
}

// load takes up the folders that an earlier agent left.
func (c *Client) load() error {
	folders, err := stream.List(c.cfg.Dir)
	if err != nil {
		return err
	}
	for _, folder := range folders {
		spec, specErr := folder.Spec()
		state, stateErr := folder.State()
		if err = errors.Join(specErr, stateErr); err == nil {
			_, err = c.hold(folder, spec.Run, state)
		}
		var errno syscall.Errno
		if errors.As(err, &errno) && errno != syscall.ENOENT {
			return err // the folder may be sound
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

func (c *Client) hold(folder stream.Folder, run Run, state stream.State) (*liveRun, error) {
	live := &liveRun{run: run, folder: folder, ended: make(chan struct{})}
	live.end = sync.OnceFunc(func() { close(live.ended) })
	live.removed.Store(state.Removed)
	if state.Progress.Ended {
		live.end()
	}
	for output := range stream.Names {
		fd, err := folder.OpenFIFO(output)
		if err != nil {
			live.closeReaders()
			return nil, err
		}
		live.readers = append(live.readers, fd)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.runs[folder.Name()] = live
	return live, nil
}

func (r *liveRun) hasEnded() bool {
	select {
	case <-r.ended:
		return true
	default:
		return false
	}
}

func (r *liveRun) closeReaders() {
	for _, fd := range r.readers {
		_ = syscall.Close(fd)
	}
}

// refresh acts on what the keeper has noted in a run's folder.
func (c *Client) refresh(live *liveRun) {
	state, err := live.folder.State()
	if lines := state.Progress.Dropped - state.Reported; lines > 0 {
		err = live.folder.MarkReported(state.Progress.Dropped)
		if c.cfg.Dropped != nil {
			c.cfg.Dropped(live.run, lines)
		}
	}
	if state.Progress.Ended {
		live.end()
		err = errors.Join(err, c.discardIfDone(live))
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		c.cfg.Logger.Warn("cannot update a log stream", "container", live.folder.Name(), "reason", err)
	}
}

func (c *Client) discardIfDone(live *liveRun) error {
	if live.hasEnded() && live.removed.Load() {
		return c.discard(live)
	}
	return nil
}

func (c *Client) discard(live *liveRun) error {
	err := live.folder.Delete()
	c.release(live)
	live.end()
	c.outbox.Add(live.folder.Name())
	return err
}

// release forgets a run and leaves its folder as it is.
func (c *Client) release(live *liveRun) {
	c.mu.Lock()
	_, held := c.runs[live.folder.Name()]
	delete(c.runs, live.folder.Name())
	c.mu.Unlock()
	if held {
		live.closeReaders()
	}
}

func (c *Client) releaseAll() {
	for _, live := range c.matching(anyRun) {
		c.release(live)
	}
}

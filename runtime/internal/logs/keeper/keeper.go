// Package keeper is the process that copies every container's output on the
// node into log files, and the means to find and talk to it.
//
// All state is in the stream folders. The socket only carries notifications, one
// folder name a line in either direction, that mean "this one changed". Both
// sides read every folder when they connect, so a lost one does no harm.
//
// One goroutine polls all FIFOs and owns all copiers. It blocks only on the
// disk, never on the agent or on compression. Read Run first.
package keeper

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"podherd/runtime/internal/logs/logfile"
	"podherd/runtime/internal/logs/stream"
)

const (
	retryPeriod = time.Second     // of whatever failed for lack of space or files
	flushPeriod = retryPeriod / 2 // an unfinished line is logged after one to two of these
	idleTimeout = 5 * time.Second // with no output to keep and no agent
	allFolders  = "."             // as a notification: read all folders
)

type keeper struct {
	dir              string
	log              *slog.Logger
	epollFD, wakeFD  int
	received, toSend *NameSet
	agents           atomic.Int32

	// Owned by the loop.
	shared   stream.Shared
	copiers  map[string]*stream.Copier
	sources  map[int]source  // by FIFO descriptor
	failed   map[string]bool // folders to try again
	dropping map[string]bool // folders with dropped lines that their log does not mention yet
	// unfinished are the folders with output that waits for its newline.
	unfinished map[string]bool
	unattended unattended
}

type source struct {
	name   string
	output int
}

// Run keeps the logs of the streams in dir until ctx ends, or until it has
// had neither a stream nor an agent for a while.
func Run(ctx context.Context, dir string, ended Ended, log *slog.Logger) error {
	lock, err := Lock(dir)
	if err != nil {
		return err
	}
	defer func() { _ = lock.Close() }()
	k := &keeper{
		dir: dir, log: log, received: NewNameSet(), toSend: NewNameSet(),
		copiers: map[string]*stream.Copier{}, sources: map[int]source{}, failed: map[string]bool{}, dropping: map[string]bool{},
		unfinished: map[string]bool{},
	}
	k.unattended = unattended{ended: ended, returned: k.wake, calls: map[string]*call{}}
	if k.epollFD, err = unix.EpollCreate1(unix.EPOLL_CLOEXEC); err != nil {
		return os.NewSyscallError("epoll_create1", err)
	}
	defer func() { _ = unix.Close(k.epollFD) }()
	if k.wakeFD, err = unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK); err != nil {
		return os.NewSyscallError("eventfd", err)
	}
	defer func() { _ = unix.Close(k.wakeFD) }()
	if err := k.watch(k.wakeFD); err != nil {
		return err
	}
	listener, err := listen(dir)
	if err != nil {
		return err
	}

	var background sync.WaitGroup
	defer background.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	rotated := NewNameSet()
	k.shared.Rotated = rotated.Add
	background.Go(func() { k.compress(ctx, rotated) })
	background.Go(func() { k.serve(ctx, listener) })
	background.Go(func() {
		<-ctx.Done()
		_ = listener.Close()
		k.wake()
	})
	return k.loop(ctx)
}

func (k *keeper) loop(ctx context.Context) error {
	defer func() {
		for name := range k.copiers {
			k.release(name)
		}
		k.unattended.cancel()
		k.unattended.running.Wait()
	}()
	k.syncFolder(allFolders)
	events := make([]unix.EpollEvent, 64)
	lastRetry, lastFlush, lastNeeded := time.Now(), time.Now(), time.Now()
	for ctx.Err() == nil && time.Since(lastNeeded) < idleTimeout {
		timeout := -1
		if len(k.unfinished) > 0 {
			timeout = int(max(0, flushPeriod-time.Since(lastFlush)).Milliseconds()) + 1
		} else if len(k.failed) > 0 || len(k.dropping) > 0 || !k.isNeeded() {
			timeout = int(retryPeriod.Milliseconds())
		}
		n, err := unix.EpollWait(k.epollFD, events, timeout)
		if err != nil && !errors.Is(err, unix.EINTR) {
			return os.NewSyscallError("epoll_wait", err)
		}
		for _, event := range events[:max(n, 0)] {
			k.handle(int(event.Fd))
		}
		if time.Since(lastFlush) >= flushPeriod {
			k.flush()
			lastFlush = time.Now()
		}
		if time.Since(lastRetry) >= retryPeriod {
			k.retry()
			lastRetry = time.Now()
		}
		if timeout < 0 || k.isNeeded() {
			lastNeeded = time.Now()
		}
	}
	return nil
}

func (k *keeper) isNeeded() bool {
	return len(k.copiers)+len(k.failed) > 0 || k.agents.Load() > 0 || k.unattended.isBusy()
}

func (k *keeper) handle(fd int) {
	if fd == k.wakeFD {
		var count [8]byte
		_, _ = unix.Read(k.wakeFD, count[:])
		if k.agents.Load() > 0 {
			k.unattended.cancel()
		}
		for name := range k.received.take() {
			k.syncFolder(name)
		}
		return
	}
	from, ok := k.sources[fd]
	if !ok {
		return
	}
	copier := k.copiers[from.name]
	copier.Step(from.output)
	if copier.FD(from.output) < 0 {
		delete(k.sources, fd)
	}
	k.track(from.name, copier)
	if copier.Ended {
		k.release(from.name)
		k.toSend.Add(from.name)
		if k.agents.Load() == 0 {
			k.syncFolder(from.name)
		}
	}
}

// track notes what a copier has left to do without more output.
func (k *keeper) track(name string, copier *stream.Copier) {
	if copier.HasUnfinished() {
		k.unfinished[name] = true
	} else {
		delete(k.unfinished, name)
	}
	if copier.Unlogged > 0 && !k.dropping[name] {
		k.dropping[name] = true
		if copier.Unlogged == copier.Dropped { // once: this goes to a file that nothing rotates
			k.log.Warn("dropping log lines", "container", name, "reason", copier.DropCause)
		}
	}
}

func (k *keeper) flush() {
	for name := range k.unfinished {
		k.copiers[name].FlushStale()
		k.track(name, k.copiers[name])
	}
}

func (k *keeper) retry() {
	for name := range k.failed {
		k.syncFolder(name)
	}
	for name := range k.dropping {
		copier := k.copiers[name]
		if copier.LogDrops(); copier.Unlogged == 0 {
			delete(k.dropping, name)
		}
		k.toSend.Add(name)
	}
}

// syncFolder starts or stops the copier of a folder, as its state asks.
func (k *keeper) syncFolder(name string) {
	err := k.reconcile(name)
	if err == nil || errors.Is(err, fs.ErrNotExist) {
		delete(k.failed, name)
	} else if !k.failed[name] {
		k.failed[name] = true
		k.log.Error("cannot read container output", "container", name, "reason", err)
	}
}

func (k *keeper) reconcile(name string) error {
	if name == allFolders {
		for name := range k.copiers {
			k.syncFolder(name)
		}
		folders, err := stream.List(k.dir)
		for _, folder := range folders {
			k.syncFolder(folder.Name())
		}
		return err
	}
	folder := stream.Folder(filepath.Join(k.dir, name))
	state, err := folder.State()
	if errors.Is(err, fs.ErrNotExist) {
		k.release(name)
	}
	if state.Progress.Ended && !state.Removed && k.agents.Load() == 0 {
		return k.unattended.start(folder)
	}
	if err != nil || !state.Attached || state.Progress.Ended || k.copiers[name] != nil {
		return err
	}
	copier, err := stream.Resume(folder, state.Progress, &k.shared)
	if err != nil {
		return err
	}
	k.copiers[name] = copier
	for output := range stream.Names {
		k.sources[copier.FD(output)] = source{name, output}
		if err := k.watch(copier.FD(output)); err != nil {
			k.release(name)
			return err
		}
	}
	k.track(name, copier)
	return nil
}

func (k *keeper) release(name string) {
	if copier := k.copiers[name]; copier != nil {
		for output := range stream.Names {
			delete(k.sources, copier.FD(output))
		}
		copier.Close()
		delete(k.copiers, name)
		delete(k.unfinished, name)
		delete(k.dropping, name)
	}
}

// watch is level-triggered, so a flood gets one chunk in each round, like any other output.
func (k *keeper) watch(fd int) error {
	event := unix.EpollEvent{Events: unix.EPOLLIN, Fd: int32(fd)} //nolint:gosec // a descriptor
	return os.NewSyscallError("epoll_ctl", unix.EpollCtl(k.epollFD, unix.EPOLL_CTL_ADD, fd, &event))
}

func (k *keeper) wake() { _, _ = unix.Write(k.wakeFD, []byte{1, 0, 0, 0, 0, 0, 0, 0}) }

// serve talks to one agent at a time.
func (k *keeper) serve(ctx context.Context, listener net.Listener) {
	notify := func(name string) bool {
		if isNotification(name) {
			k.received.Add(name)
			k.wake()
		}
		return true
	}
	for ctx.Err() == nil {
		conn, err := listener.Accept()
		if err != nil {
			select {
			case <-ctx.Done():
			case <-time.After(retryPeriod):
			}
			continue
		}
		k.agents.Add(1)
		notify(allFolders)
		_, _ = fmt.Fprintln(conn, VersionLine) // Exchange notices a broken connection
		Exchange(ctx, conn, k.toSend, notify)
		k.agents.Add(-1)
		notify(allFolders)
	}
}

func (k *keeper) compress(ctx context.Context, logs *NameSet) {
	logs.each(ctx, func(path string) {
		if err := logfile.Compress(ctx, path); err != nil && ctx.Err() == nil {
			k.log.Warn("cannot compress a rotated log", "reason", err)
		}
	})
}

// Package keeper is the process that drains every container's output on the
// node, and the means to find and talk to it.
//
// All state is in the stream folders. The socket only carries hints, one
// folder name a line in either direction, that mean "this one changed". Both
// sides look at every folder when they connect, so a lost hint costs nothing.
//
// One goroutine polls all FIFOs and owns all pumps. It blocks only on the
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
	retryPeriod = time.Second     // of whatever failed for want of space or files
	patience    = 5 * time.Second // with no output to keep and no agent
	everything  = "."             // as a hint: look at all folders
)

type keeper struct {
	dir           string
	log           *slog.Logger
	poller, alarm int
	inbox, outbox *Mailbox
	agents        atomic.Int32

	// Owned by the loop.
	shared  stream.Shared
	pumps   map[string]*stream.Pump
	sources map[int]source  // by FIFO descriptor
	failed  map[string]bool // names to look at again
	behind  map[string]bool // names of pumps with drops to note
}

type source struct {
	name   string
	output int
}

// Run keeps the logs of the streams in dir until ctx ends, or until it has
// had neither a stream nor an agent for a while.
func Run(ctx context.Context, dir string, log *slog.Logger) error {
	lock, err := Lock(dir)
	if err != nil {
		return err
	}
	defer func() { _ = lock.Close() }()
	k := &keeper{
		dir: dir, log: log, inbox: NewMailbox(), outbox: NewMailbox(),
		pumps: map[string]*stream.Pump{}, sources: map[int]source{}, failed: map[string]bool{}, behind: map[string]bool{},
	}
	if k.poller, err = unix.EpollCreate1(unix.EPOLL_CLOEXEC); err != nil {
		return os.NewSyscallError("epoll_create1", err)
	}
	defer func() { _ = unix.Close(k.poller) }()
	if k.alarm, err = unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK); err != nil {
		return os.NewSyscallError("eventfd", err)
	}
	defer func() { _ = unix.Close(k.alarm) }()
	if err := k.watch(k.alarm); err != nil {
		return err
	}
	listener, err := listen(dir)
	if err != nil {
		return err
	}

	var helpers sync.WaitGroup
	defer helpers.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	rotated := NewMailbox()
	k.shared.Rotated = rotated.Add
	helpers.Go(func() { k.compress(ctx, rotated) })
	helpers.Go(func() { k.serve(ctx, listener) })
	helpers.Go(func() {
		<-ctx.Done()
		_ = listener.Close()
		k.wake()
	})
	return k.loop(ctx)
}

func (k *keeper) loop(ctx context.Context) error {
	defer func() {
		for name := range k.pumps {
			k.release(name)
		}
	}()
	k.look(everything)
	events := make([]unix.EpollEvent, 64)
	retried, needed := time.Now(), time.Now()
	for ctx.Err() == nil && time.Since(needed) < patience {
		timeout := -1
		if len(k.failed) > 0 || len(k.behind) > 0 || !k.needed() {
			timeout = int(retryPeriod.Milliseconds())
		}
		n, err := unix.EpollWait(k.poller, events, timeout)
		if err != nil && !errors.Is(err, unix.EINTR) {
			return os.NewSyscallError("epoll_wait", err)
		}
		for _, event := range events[:max(n, 0)] {
			k.handle(int(event.Fd))
		}
		if time.Since(retried) >= retryPeriod {
			k.retry()
			retried = time.Now()
		}
		if timeout < 0 || k.needed() {
			needed = time.Now()
		}
	}
	return nil
}

func (k *keeper) needed() bool { return len(k.pumps)+len(k.failed) > 0 || k.agents.Load() > 0 }

func (k *keeper) handle(fd int) {
	if fd == k.alarm {
		var count [8]byte
		_, _ = unix.Read(k.alarm, count[:])
		for name := range k.inbox.take() {
			k.look(name)
		}
		return
	}
	from, ok := k.sources[fd]
	if !ok {
		return
	}
	pump := k.pumps[from.name]
	pump.Step(from.output)
	if pump.FD(from.output) < 0 {
		delete(k.sources, fd)
	}
	if pump.Unnoted > 0 && !k.behind[from.name] {
		k.behind[from.name] = true
		if pump.Unnoted == pump.Dropped { // once: this goes to a file that nothing rotates
			k.log.Warn("dropping log lines", "container", from.name, "reason", pump.Cause)
		}
	}
	if pump.Ended {
		k.release(from.name)
		k.outbox.Add(from.name)
	}
}

func (k *keeper) retry() {
	for name := range k.failed {
		k.look(name)
	}
	for name := range k.behind {
		pump := k.pumps[name]
		if pump.NoteDrops(); pump.Unnoted == 0 {
			delete(k.behind, name)
		}
		k.outbox.Add(name)
	}
}

// look starts or stops the pump of a folder, as its state asks.
func (k *keeper) look(name string) {
	err := k.reconcile(name)
	if err == nil || errors.Is(err, fs.ErrNotExist) {
		delete(k.failed, name)
	} else if !k.failed[name] {
		k.failed[name] = true
		k.log.Error("cannot read container output", "container", name, "reason", err)
	}
}

func (k *keeper) reconcile(name string) error {
	if name == everything {
		for name := range k.pumps {
			k.look(name)
		}
		folders, err := stream.List(k.dir)
		for _, folder := range folders {
			k.look(folder.Name())
		}
		return err
	}
	folder := stream.Folder(filepath.Join(k.dir, name))
	state, err := folder.State()
	if errors.Is(err, fs.ErrNotExist) {
		k.release(name)
	}
	if err != nil || !state.Attached || state.Progress.Ended || k.pumps[name] != nil {
		return err
	}
	pump, err := stream.Resume(folder, state.Progress, &k.shared)
	if err != nil {
		return err
	}
	k.pumps[name] = pump
	for output := range stream.Names {
		k.sources[pump.FD(output)] = source{name, output}
		if err := k.watch(pump.FD(output)); err != nil {
			k.release(name)
			return err
		}
	}
	if pump.Unnoted > 0 {
		k.behind[name] = true
	}
	return nil
}

func (k *keeper) release(name string) {
	if pump := k.pumps[name]; pump != nil {
		for output := range stream.Names {
			delete(k.sources, pump.FD(output))
		}
		pump.Close()
		delete(k.pumps, name)
		delete(k.behind, name)
	}
}

// watch is level-triggered, so a flood gets one chunk a turn like any other.
func (k *keeper) watch(fd int) error {
	event := unix.EpollEvent{Events: unix.EPOLLIN, Fd: int32(fd)} //nolint:gosec // a descriptor
	return os.NewSyscallError("epoll_ctl", unix.EpollCtl(k.poller, unix.EPOLL_CTL_ADD, fd, &event))
}

func (k *keeper) wake() { _, _ = unix.Write(k.alarm, []byte{1, 0, 0, 0, 0, 0, 0, 0}) }

// serve talks to one agent at a time.
func (k *keeper) serve(ctx context.Context, listener net.Listener) {
	hint := func(name string) bool {
		k.inbox.Add(name)
		k.wake()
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
		hint(everything)
		_, _ = fmt.Fprintln(conn, Greeting) // Exchange notices a broken connection
		Exchange(ctx, conn, k.outbox, hint)
		k.agents.Add(-1)
		hint(everything)
	}
}

func (k *keeper) compress(ctx context.Context, logs *Mailbox) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-logs.ready:
		}
		for path := range logs.take() {
			if err := logfile.Compress(ctx, path); err != nil && ctx.Err() == nil {
				k.log.Warn("cannot compress a rotated log", "reason", err)
			}
		}
	}
}

package keeper

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"path/filepath"
	"sync"

	"golang.org/x/sys/unix"
)

// VersionLine is the keeper's first line on a connection. Its number must change
// whenever an agent could not work with the previous release's keeper, or needs more
// of it. The new keeper must then be able to resume the old one's folders.
const VersionLine = "podherd log-keeper 2"

// NameSet is a set of folder names that another goroutine or process should read. Adding
// to it never blocks, even if that side hangs.
type NameSet struct {
	mu    sync.Mutex
	names map[string]bool
	ready chan struct{}
}

// NewNameSet returns an empty set.
func NewNameSet() *NameSet {
	return &NameSet{names: map[string]bool{}, ready: make(chan struct{}, 1)}
}

// Add puts a name in the set.
func (s *NameSet) Add(name string) {
	s.mu.Lock()
	s.names[name] = true
	s.mu.Unlock()
	select {
	case s.ready <- struct{}{}:
	default:
	}
}

func (s *NameSet) take() map[string]bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	names := maps.Clone(s.names)
	clear(s.names)
	return names
}

// each calls do with the names as they are added, until ctx ends.
func (s *NameSet) each(ctx context.Context, do func(name string)) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-s.ready:
		}
		for name := range s.take() {
			do(name)
		}
	}
}

// Exchange sends the names in toSend and hands each line that arrives to
// receive, until that returns false, conn breaks or ctx ends. It closes conn.
func Exchange(ctx context.Context, conn net.Conn, toSend *NameSet, receive func(line string) bool) {
	var sender sync.WaitGroup
	defer sender.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	sender.Go(func() {
		<-ctx.Done()
		_ = conn.Close()
	})
	sender.Go(func() {
		toSend.each(ctx, func(name string) {
			if _, err := fmt.Fprintln(conn, name); err != nil {
				cancel()
			}
		})
	})
	for lines := bufio.NewScanner(conn); lines.Scan(); {
		if !receive(lines.Text()) {
			return
		}
	}
}

// isNotification refuses what could name a folder elsewhere, or one folder in a second way.
func isNotification(line string) bool { return filepath.IsLocal(line) && line == filepath.Base(line) }

// withSocket calls use with a name for dir's socket that fits a socket address,
// however long dir is.
func withSocket(dir string, use func(*net.UnixAddr) error) error {
	folder, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer func() { _ = folder.Close() }()
	return use(&net.UnixAddr{Net: "unix", Name: fmt.Sprintf("/proc/self/fd/%d/keeper.sock", folder.Fd())})
}

// Dial connects to dir's keeper.
func Dial(dir string) (conn *net.UnixConn, err error) {
	err = withSocket(dir, func(address *net.UnixAddr) (err error) {
		conn, err = net.DialUnix("unix", nil, address)
		return err
	})
	return conn, err
}

func listen(dir string) (listener *net.UnixListener, err error) {
	err = withSocket(dir, func(address *net.UnixAddr) (err error) {
		_ = os.Remove(address.Name) // a dead keeper's
		if listener, err = net.ListenUnix("unix", address); err == nil {
			listener.SetUnlinkOnClose(false) // the name is valid only in here
		}
		return err
	})
	return listener, err
}

func openLock(dir string) (*os.File, error) {
	return os.OpenFile(filepath.Join(dir, "keeper.lock"), os.O_RDWR|os.O_CREATE, 0o600)
}

// Lock makes this process dir's keeper until the file is closed.
func Lock(dir string) (*os.File, error) {
	file, err := openLock(dir)
	if err != nil {
		return nil, err
	}
	if err := unix.FcntlFlock(file.Fd(), unix.F_SETLK, &unix.Flock_t{Type: unix.F_WRLCK}); err != nil {
		return nil, errors.Join(fmt.Errorf("another log keeper has %s: %w", dir, err), file.Close())
	}
	return file, nil
}

// PID asks the kernel who holds dir's lock, so the answer is never stale. It
// is 0 if nobody does. The keeper itself must not ask: that would unlock it.
func PID(dir string) (int, error) {
	file, err := openLock(dir)
	if err != nil {
		return 0, err
	}
	defer func() { _ = file.Close() }()
	lock := unix.Flock_t{Type: unix.F_WRLCK}
	if err := unix.FcntlFlock(file.Fd(), unix.F_GETLK, &lock); err != nil || lock.Type == unix.F_UNLCK {
		return 0, os.NewSyscallError("fcntl", err)
	}
	return max(0, int(lock.Pid)), nil
}

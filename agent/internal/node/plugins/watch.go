package plugins

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const (
	watchMask = unix.IN_CREATE | unix.IN_DELETE | unix.IN_MOVED_FROM | unix.IN_MOVED_TO | unix.IN_DELETE_SELF | unix.IN_MOVE_SELF | unix.IN_ONLYDIR
	// rewatchPeriod is the pause after the folder could not be watched.
	rewatchPeriod = 10 * time.Second
)

// errRemoved ends the work on a socket that has gone.
var errRemoved = errors.New("the socket was removed")

// socket tells a socket from an earlier one at its path, whose inode it may have been given.
type socket struct {
	path  string
	inode uint64
	made  unix.Timespec
}

// Watch registers the sockets in a folder and below it, until ctx ends. It passes over names that begin with a dot.
func Watch(ctx context.Context, cfg Config) {
	w := &watcher{cfg: cfg, known: map[socket]context.CancelCauseFunc{}}
	defer w.sockets.Wait()
	for reported := ""; ; {
		if err := w.watch(ctx); ctx.Err() == nil && err.Error() != reported {
			reported = err.Error()
			cfg.Failed(cfg.Dir, err)
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(rewatchPeriod):
		}
	}
}

type watcher struct {
	cfg     Config
	known   map[socket]context.CancelCauseFunc
	sockets sync.WaitGroup
}

// watch returns only with an error.
func (w *watcher) watch(ctx context.Context) error {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return os.NewSyscallError("inotify_init1", err)
	}
	events := os.NewFile(uintptr(fd), "inotify")
	defer func() { _ = events.Close() }()
	defer context.AfterFunc(ctx, func() { _ = events.SetReadDeadline(time.Now()) })()
	for buffer := make([]byte, 1024); ; {
		found, err := scan(w.cfg.Dir, fd)
		if err != nil {
			return err
		}
		w.follow(ctx, found)
		if _, err := events.Read(buffer); err != nil {
			return err
		}
	}
}

// scan watches each folder before it reads it.
func scan(dir string, inotify int) (map[socket]bool, error) {
	if err := os.MkdirAll(dir, 0o750); err != nil {
		return nil, err
	}
	found := map[socket]bool{}
	return found, fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		var stat unix.Stat_t
		switch path := filepath.Join(dir, name); {
		case err != nil:
		case name != "." && strings.HasPrefix(entry.Name(), "."):
			if entry.IsDir() {
				return fs.SkipDir
			}
		case entry.IsDir():
			_, err = unix.InotifyAddWatch(inotify, path, watchMask)
		case unix.Stat(path, &stat) == nil && stat.Mode&unix.S_IFMT == unix.S_IFSOCK:
			found[socket{path, stat.Ino, stat.Mtim}] = true
		}
		if errors.Is(err, fs.ErrNotExist) && name != "." { // an event follows
			return nil
		}
		return err
	})
}

func (w *watcher) follow(ctx context.Context, found map[socket]bool) {
	for s, end := range w.known {
		if !found[s] {
			end(errRemoved)
			delete(w.known, s)
		}
	}
	for s := range found {
		if w.known[s] == nil {
			var present context.Context
			present, w.known[s] = context.WithCancelCause(ctx)
			w.sockets.Go(func() { w.serve(present, s.path) })
		}
	}
}

func (w *watcher) serve(present context.Context, path string) {
	deregister := w.cfg.keepTrying(present, path)
	if <-present.Done(); deregister != nil && errors.Is(context.Cause(present), errRemoved) {
		deregister()
	}
}

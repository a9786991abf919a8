package sandbox

import (
	"context"
	"encoding/binary"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// settleTime lets a program finish that empties or removes a file before it writes it.
	settleTime = 200 * time.Millisecond
	// recheckEvery catches what inotify cannot see: a mount on top of a file.
	recheckEvery = 30 * time.Second
	// retryEvery is the pace without inotify, or after a failure.
	retryEvery = 2 * time.Second
)

// WatchFiles calls check at once, and whenever one of the files may have changed, until ctx
// ends. They may be missing, be links, and be replaced. A check that reports false is soon repeated.
func WatchFiles(ctx context.Context, paths []string, check func() (done bool)) {
	w := fileWatch{names: map[watchedName]bool{}}
	var err error
	if w.fd, err = unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK); err == nil {
		w.events = os.NewFile(uintptr(w.fd), "inotify")
		defer func() { _ = w.events.Close() }()
		defer context.AfterFunc(ctx, func() { _ = w.events.SetReadDeadline(time.Now()) })()
	}
	for ctx.Err() == nil {
		clear(w.names)
		w.incomplete = w.events == nil
		for _, path := range paths {
			w.follow(path)
		}
		pause := retryEvery
		if check() && !w.incomplete {
			pause = settleTime
			w.await(ctx)
		}
		select {
		case <-ctx.Done():
		case <-time.After(pause):
		}
	}
}

type fileWatch struct {
	fd         int
	events     *os.File // nil without inotify
	names      map[watchedName]bool
	incomplete bool // a change could go unnoticed
}

// watchedName is a name in a watched folder or, if empty, the watched file or folder itself.
type watchedName struct {
	watch int
	name  string
}

func (w *fileWatch) add(path, name string, mask uint32) {
	watch, err := unix.InotifyAddWatch(w.fd, path, mask|unix.IN_DELETE_SELF|unix.IN_MOVE_SELF)
	w.names[watchedName{watch, name}], w.names[watchedName{watch, ""}] = true, true
	w.incomplete = w.incomplete || err != nil && !errors.Is(err, unix.ENOENT)
}

// follow watches each link on the way to a file, and the file or the first thing that is missing.
func (w *fileWatch) follow(file string) {
	const maxLinks = 40
	dir, rest := "/", strings.Split(file, "/")
	for links := 0; len(rest) > 0 && links < maxLinks; {
		next := filepath.Join(dir, rest[0])
		rest = rest[1:]
		isFolder := func() bool {
			info, err := os.Lstat(next)
			return err == nil && info.IsDir()
		}
		if !isFolder() {
			w.add(dir, filepath.Base(next), unix.IN_CREATE|unix.IN_DELETE|unix.IN_MOVED_FROM|unix.IN_MOVED_TO)
		}
		if isFolder() { // asked again: it may have been made just before the watch
			dir = next
			continue
		}
		target, err := os.Readlink(next)
		if err != nil {
			w.add(next, "", unix.IN_MODIFY) // its folder hears nothing of a file that is a mount
			return
		}
		if filepath.IsAbs(target) {
			dir = "/"
		}
		rest = append(strings.Split(target, "/"), rest...)
		links++
	}
}

// await returns at an event that matters, or when it is time to look anyway.
func (w *fileWatch) await(ctx context.Context) {
	_ = w.events.SetReadDeadline(time.Now().Add(recheckEvery)) // fails only if it is closed
	buffer := make([]byte, 4096)
	for ctx.Err() == nil {
		size, err := w.events.Read(buffer)
		if err != nil {
			return
		}
		for rest := buffer[:size]; len(rest) >= unix.SizeofInotifyEvent; {
			watch, end := int(int32(binary.NativeEndian.Uint32(rest))), unix.SizeofInotifyEvent+int(binary.NativeEndian.Uint32(rest[12:]))
			if overflow := watch < 0; overflow || w.names[watchedName{watch, unix.ByteSliceToString(rest[unix.SizeofInotifyEvent:end])}] {
				return
			}
			rest = rest[end:]
		}
	}
}

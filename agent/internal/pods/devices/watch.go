package devices

import (
	"bytes"
	"context"
	"encoding/binary"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// within is true of a folder itself too.
func within(path, dir string) bool { return strings.HasPrefix(filepath.Clean(path)+"/", dir+"/") }

// pathWatch waits until one of some files or folders comes or goes, or a file in such a folder changes.
// fsnotify would also wake for each write to /dev/null.
type pathWatch struct {
	fd     int
	events *os.File
	// names are those that matter in each watched folder. An empty one stands for all.
	names map[int][]string
}

func newPathWatch() (*pathWatch, error) {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return nil, os.NewSyscallError("inotify_init1", err)
	}
	return &pathWatch{fd, os.NewFile(uintptr(fd), "inotify"), map[int][]string{}}, nil
}

func (w *pathWatch) close() { _ = w.events.Close() }

// add goes down from the nearest folder that exists, so that it misses none that is made meanwhile.
func (w *pathWatch) add(path string) error { return w.addName(filepath.Clean(path), "") }

func (w *pathWatch) addName(dir, name string) error {
	mask := uint32(unix.IN_CREATE | unix.IN_DELETE | unix.IN_MOVE | unix.IN_DELETE_SELF | unix.IN_MOVE_SELF | unix.IN_ONLYDIR | unix.IN_MASK_ADD)
	if name == "" {
		mask |= unix.IN_CLOSE_WRITE
	}
	noFolder := func(err error) bool { return err == unix.ENOENT || err == unix.ENOTDIR } //nolint:errorlint // it is never wrapped
	watch, err := unix.InotifyAddWatch(w.fd, dir, mask)
	if noFolder(err) && dir != filepath.Dir(dir) {
		if err := w.addName(filepath.Dir(dir), filepath.Base(dir)); err != nil {
			return err
		}
		watch, err = unix.InotifyAddWatch(w.fd, dir, mask)
	}
	if err == nil {
		w.names[watch] = append(w.names[watch], name)
	} else if !noFolder(err) {
		return &os.PathError{Op: "watch", Path: dir, Err: err}
	}
	return nil
}

// wait also returns when ctx ends, or events were lost.
func (w *pathWatch) wait(ctx context.Context) {
	defer context.AfterFunc(ctx, func() { _ = w.events.SetReadDeadline(time.Now()) })()
	for buffer := make([]byte, 1024); ; {
		n, err := w.events.Read(buffer)
		if err != nil {
			return
		}
		for rest := buffer[:n]; len(rest) > 0; {
			var e unix.InotifyEvent
			size, _ := binary.Decode(rest, binary.NativeEndian, &e) // the kernel returns whole events
			name := string(bytes.TrimRight(rest[size:size+int(e.Len)], "\x00"))
			if names := w.names[int(e.Wd)]; name == "" || slices.Contains(names, "") || slices.Contains(names, name) {
				return
			}
			rest = rest[size+int(e.Len):]
		}
	}
}

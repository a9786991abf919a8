package images

import (
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// watcher reports through inotify that a folder may have changed, so that an idle node need not poll.
type watcher struct {
	changed chan struct{}
	fd      int
	events  *os.File // nil without inotify
}

func newWatcher() *watcher {
	w := &watcher{changed: make(chan struct{}, 1)}
	var err error
	if w.fd, err = unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK); err != nil {
		return w
	}
	w.events = os.NewFile(uintptr(w.fd), "inotify")
	go func() {
		for buffer := make([]byte, unix.SizeofInotifyEvent+unix.NAME_MAX+1); ; {
			if _, err := w.events.Read(buffer); err != nil {
				return
			}
			select {
			case w.changed <- struct{}{}:
			default:
			}
		}
	}()
	return w
}

// watch follows dir or, while that is missing, the nearest folder above it. It reports whether it can.
func (w *watcher) watch(dir string) bool {
	const mask = unix.IN_CREATE | unix.IN_CLOSE_WRITE | unix.IN_MOVE | unix.IN_DELETE | unix.IN_ATTRIB | unix.IN_DELETE_SELF | unix.IN_MOVE_SELF
	for ; w.events != nil; dir = filepath.Dir(dir) {
		if _, err := unix.InotifyAddWatch(w.fd, dir, mask); !os.IsNotExist(err) || dir == filepath.Dir(dir) {
			return err == nil
		}
	}
	return false
}

func (w *watcher) close() { _ = w.events.Close() }

package images

import (
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// bell rings when something may have happened in a folder, so that an idle node need not keep looking.
type bell struct {
	rung   chan struct{}
	fd     int
	events *os.File // nil without inotify
}

func newBell() *bell {
	b := &bell{rung: make(chan struct{}, 1)}
	var err error
	if b.fd, err = unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK); err != nil {
		return b
	}
	b.events = os.NewFile(uintptr(b.fd), "inotify")
	go func() {
		for buffer := make([]byte, unix.SizeofInotifyEvent+unix.NAME_MAX+1); ; {
			if _, err := b.events.Read(buffer); err != nil {
				return
			}
			select {
			case b.rung <- struct{}{}:
			default:
			}
		}
	}()
	return b
}

// watch follows dir or, while that is missing, the nearest folder above it. It reports whether it can.
func (b *bell) watch(dir string) bool {
	const mask = unix.IN_CREATE | unix.IN_CLOSE_WRITE | unix.IN_MOVE | unix.IN_DELETE | unix.IN_ATTRIB | unix.IN_DELETE_SELF | unix.IN_MOVE_SELF
	for ; b.events != nil; dir = filepath.Dir(dir) {
		if _, err := unix.InotifyAddWatch(b.fd, dir, mask); !os.IsNotExist(err) || dir == filepath.Dir(dir) {
			return err == nil
		}
	}
	return false
}

func (b *bell) close() { _ = b.events.Close() }

package files

import (
	"encoding/binary"
	"errors"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// Writes themselves are left out: a file matters once it is closed.
const watchMask = unix.IN_CLOSE_WRITE | unix.IN_CREATE | unix.IN_DELETE | unix.IN_MOVED_FROM | unix.IN_MOVED_TO |
	unix.IN_ATTRIB | unix.IN_DELETE_SELF | unix.IN_MOVE_SELF | unix.IN_ONLYDIR

type event struct {
	watch int
	mask  uint32
	name  string
}

// watchedName is one name in a watched folder or, with no name, all of them.
type watchedName struct {
	watch int
	name  string
}

// notifier says when the folder is worth another scan. Each scan renews the
// watches that it needs, and the rest are dropped.
type notifier struct {
	events  chan []event
	fd      int
	file    *os.File // nil without inotify
	reader  sync.WaitGroup
	wanted  map[watchedName]bool
	watches map[int]bool
	err     error // why a change could go unnoticed
}

func newNotifier() *notifier {
	n := &notifier{events: make(chan []event, 16), wanted: map[watchedName]bool{}}
	if n.fd, n.err = unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK); n.err == nil {
		n.file = os.NewFile(uintptr(n.fd), "inotify")
		n.reader.Go(n.read)
	}
	return n
}

func (n *notifier) read() {
	defer close(n.events)
	buffer := make([]byte, 16<<10)
	for {
		size, err := n.file.Read(buffer)
		if err != nil {
			return
		}
		var events []event
		for rest := buffer[:size]; len(rest) >= unix.SizeofInotifyEvent; {
			end := unix.SizeofInotifyEvent + int(binary.NativeEndian.Uint32(rest[12:]))
			events = append(events, event{
				watch: int(int32(binary.NativeEndian.Uint32(rest))),
				mask:  binary.NativeEndian.Uint32(rest[4:]),
				name:  unix.ByteSliceToString(rest[unix.SizeofInotifyEvent:end]),
			})
			rest = rest[end:]
		}
		n.events <- events
	}
}

func (n *notifier) close() {
	if n.file == nil {
		return
	}
	n.file.Close()
	for range n.events { // unblocks the reader
	}
	n.reader.Wait()
}

// renew runs a scan, which calls watch for everything that it depends on.
func (n *notifier) renew(scan func()) {
	if n.file == nil {
		scan()
		return
	}
	old := n.watches
	n.wanted, n.watches, n.err = map[watchedName]bool{}, map[int]bool{}, nil
	scan()
	for watch := range old {
		if !n.watches[watch] {
			_, _ = unix.InotifyRmWatch(n.fd, uint32(watch)) // fails if its folder is gone
		}
	}
}

func (n *notifier) watch(dir, name string) (dirIsGone bool) {
	if n.file == nil {
		return false
	}
	watch, err := unix.InotifyAddWatch(n.fd, dir, watchMask)
	if err == nil {
		n.wanted[watchedName{watch, name}], n.watches[watch] = true, true
	} else if errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.ENOMEM) {
		n.err = err // the scan itself reports a folder that is missing or closed
	}
	return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR)
}

// note adds events to the hints, and reports whether any of them matters.
func (n *notifier) note(events []event, h *hints) (matters bool) {
	for _, e := range events {
		switch {
		case e.mask&unix.IN_Q_OVERFLOW != 0:
			h.lost, matters = true, true
		case e.name == "":
			matters = matters || n.watches[e.watch]
		case n.wanted[watchedName{e.watch, ""}], n.wanted[watchedName{e.watch, e.name}]:
			matters = true
			h.finished[e.name] = e.mask&(unix.IN_CLOSE_WRITE|unix.IN_MOVED_TO) != 0 || h.finished[e.name] && e.mask&unix.IN_ATTRIB != 0
		}
	}
	return matters
}

// fail goes on without inotify after its reader has ended.
func (n *notifier) fail() {
	n.close()
	n.file, n.events, n.err = nil, nil, errors.New("reading events failed")
}

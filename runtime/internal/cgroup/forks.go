package cgroup

import (
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// forkCheckGap is the least time between two readings of the counters, which a fork loop changes all the time.
const forkCheckGap = 10 * time.Second

// ForkWatcher learns from the kernel that a pod was refused a process or a
// thread. On cgroup v2 it does no work until that happens. It is safe for
// concurrent use. A nil one watches nothing.
type ForkWatcher struct {
	driver  Driver
	inotify *os.File
	closed  chan struct{}

	mu       sync.Mutex
	counters map[string]*forkCounter // by file
}

// forkCounter is one pids.events. Since Linux 6.11, cgroup v2 counts a refusal where
// the limit is, in the pod. Otherwise it counts where the process is, in the container.
type forkCounter struct {
	refused func()
	watch   int
	seen    atomic.Int64
}

// WatchForks returns a watcher with no containers.
func (d Driver) WatchForks() (*ForkWatcher, error) {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return nil, fmt.Errorf("inotify: %w", err)
	}
	w := &ForkWatcher{driver: d, inotify: os.NewFile(uintptr(fd), "inotify"), closed: make(chan struct{}), counters: map[string]*forkCounter{}}
	go w.run()
	return w, nil
}

// Close ends all watches.
func (w *ForkWatcher) Close() error {
	if w == nil {
		return nil
	}
	close(w.closed)
	return w.inotify.Close()
}

func (w *ForkWatcher) run() {
	for events := make([]byte, 1024); ; {
		// Newer kernels announce no refusal on cgroup v1, so there the counters are read unasked.
		if w.driver.V2 {
			size, err := w.inotify.Read(events)
			if err != nil {
				return
			} else if onlyRemovals(events[:size]) {
				continue
			}
		}
		w.mu.Lock()
		counters := maps.Clone(w.counters)
		w.mu.Unlock()
		for file, counter := range counters {
			counter.check(file)
		}
		select {
		case <-w.closed:
			return
		case <-time.After(forkCheckGap):
		}
	}
}

// onlyRemovals reports whether the events say no more than that watches have ended. Those of files have no names, and so one size.
func onlyRemovals(events []byte) bool {
	for event := range slices.Chunk(events, unix.SizeofInotifyEvent) {
		if binary.NativeEndian.Uint32(event[4:]) != unix.IN_IGNORED {
			return false
		}
	}
	return true
}

// check calls refused if the count has risen.
func (c *forkCounter) check(file string) {
	count := refusedForks(file)
	if seen := c.seen.Load(); count > seen && c.seen.CompareAndSwap(seen, count) {
		c.refused()
	}
}

// refusedForks is 0 for a cgroup that has gone. It is called for every container, and [os.ReadFile] would make three times as many system calls.
func refusedForks(file string) (count int64) {
	fd, err := unix.Open(file, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return 0
	}
	defer func() { _ = unix.Close(fd) }()
	var text [64]byte
	size, _ := unix.Read(fd, text[:])
	_, _ = fmt.Sscanf(string(text[:max(size, 0)]), "max %d", &count)
	return count
}

// Watch calls refused when a container is refused again, until stop is called. A watch of its pod lasts until [ForkWatcher.Forget].
func (w *ForkWatcher) Watch(uid, id string, refused func()) (stop func(), err error) {
	if w == nil {
		return func() {}, nil
	}
	pod := w.driver.dir("pids", w.driver.podPath(uid))
	var own string
	for _, name := range w.driver.containerNames(id) {
		own = filepath.Join(pod, name, "pids.events")
		if err = w.add(own, refused); !errors.Is(err, unix.ENOENT) {
			break
		}
	}
	if err == nil && w.driver.V2 {
		err = w.add(filepath.Join(pod, "pids.events"), refused)
	}
	if errors.Is(err, unix.ENOENT) { // it has ended already
		err = nil
	}
	return func() { w.remove(own) }, err
}

// Forget ends the watch of a pod.
func (w *ForkWatcher) Forget(uid string) {
	if w != nil {
		w.remove(filepath.Join(w.driver.dir("pids", w.driver.podPath(uid)), "pids.events"))
	}
}

func (w *ForkWatcher) add(file string, refused func()) error {
	counter := &forkCounter{refused: refused}
	if err := w.control(func(fd int) (err error) {
		counter.watch, err = unix.InotifyAddWatch(fd, file, unix.IN_MODIFY)
		return err
	}); err != nil {
		return fmt.Errorf("watch %s: %w", file, err)
	}
	w.mu.Lock()
	if known := w.counters[file]; known != nil && known.watch == counter.watch {
		counter = known
	}
	w.counters[file] = counter
	w.mu.Unlock()
	counter.check(file)
	return nil
}

// remove is needed because the kernel keeps the watch of a cgroup that has gone.
func (w *ForkWatcher) remove(file string) {
	w.mu.Lock()
	counter := w.counters[file]
	delete(w.counters, file)
	w.mu.Unlock()
	if counter == nil {
		return
	}
	counter.check(file) // a refusal may be what ended the container
	_ = w.control(func(fd int) error {
		_, err := unix.InotifyRmWatch(fd, uint32(counter.watch)) // newer kernels have removed it
		return err
	})
}

// control fails once the watcher is closed, when its descriptor may be another file's.
func (w *ForkWatcher) control(call func(fd int) error) (err error) {
	raw, rawErr := w.inotify.SyscallConn()
	if rawErr == nil {
		rawErr = raw.Control(func(fd uintptr) { err = call(int(fd)) })
	}
	return errors.Join(rawErr, err)
}

package task

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"podherd/runtime/internal/daemon"
)

const (
	outputLimit = 10 * 1024
	// outputTimeout is how long output may trail the exit. A background child can hold it open for ever.
	outputTimeout = 200 * time.Millisecond
)

// output reads the start of an exec's two streams and discards the rest.
type output struct {
	streams [2]*outputStream
	drained chan struct{}
}

type outputStream struct {
	fifo *os.File
	mu   sync.Mutex
	head []byte
}

func fifoPaths(dir string) (stdout, stderr string) {
	return filepath.Join(dir, "stdout"), filepath.Join(dir, "stderr")
}

// openOutput makes the FIFOs in dir, or opens those that are there. It does
// not make the container's own folder, which would outlast a deleted container.
func openOutput(dir string) (*output, error) {
	for _, folder := range []string{filepath.Dir(dir), dir} {
		if err := os.Mkdir(folder, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
			return nil, err
		}
	}
	o := &output{drained: make(chan struct{})}
	stdout, stderr := fifoPaths(dir)
	for i, path := range []string{stdout, stderr} {
		err := syscall.Mkfifo(path, 0o600)
		var fifo *os.File
		if err == nil || errors.Is(err, fs.ErrExist) {
			fifo, err = os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
		}
		if err != nil {
			o.close()
			return nil, err
		}
		o.streams[i] = &outputStream{fifo: fifo}
	}
	return o, nil
}

// openOrphanedFIFOs gives the FIFOs of an earlier agent's execs a reader for a
// while. A shim that was launching one when that agent died waits 30 s for a
// reader, and meanwhile reports no exit of any process in its pod.
func (t *Tasks) openOrphanedFIFOs() {
	var fifos []*os.File
	_ = filepath.WalkDir(t.Dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type() == fs.ModeNamedPipe {
			if fifo, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0); err == nil {
				fifos = append(fifos, fifo)
			}
		}
		return nil
	})
	t.background.Go(func() {
		_ = daemon.Sleep(t.ctx, execTimeout)
		for _, fifo := range fifos {
			_ = fifo.Close()
		}
	})
}

// drain starts to read. Before the launch it would see a false end of file.
func (o *output) drain(background *sync.WaitGroup) {
	background.Go(func() {
		var both sync.WaitGroup
		for _, s := range o.streams {
			both.Go(func() { _, _ = io.CopyBuffer(s, struct{ io.Reader }{s.fifo}, make([]byte, 4096)) })
		}
		both.Wait()
		close(o.drained)
	})
}

func (s *outputStream) Write(data []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.head = append(s.head, data[:min(len(data), outputLimit-len(s.head))]...)
	return len(data), nil
}

// collect returns stdout followed by stderr.
func (o *output) collect() []byte {
	select {
	case <-o.drained:
	case <-time.After(outputTimeout):
	}
	var all []byte
	for _, s := range o.streams {
		s.mu.Lock()
		all = append(all, s.head...)
		s.mu.Unlock()
	}
	return all[:min(len(all), outputLimit)]
}

func (o *output) closeWhenDrained(ctx context.Context, background *sync.WaitGroup) {
	background.Go(func() {
		select {
		case <-o.drained:
		case <-ctx.Done():
		}
		o.close()
	})
}

func (o *output) close() {
	for _, s := range o.streams {
		if s != nil {
			_ = s.fifo.Close()
		}
	}
}

package stream

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// maxTapLag is how much of an output is kept for a slow tap. Spools are in memory, and a container never waits for a client.
	maxTapLag = 8 << 20
	// tapPeriod is short enough for the echo of a terminal.
	tapPeriod = 10 * time.Millisecond
)

var errTapBehind = fmt.Errorf("the client fell more than %d MiB behind the container's output; its log has the rest", maxTapLag>>20)

// Tap reads a run's output byte for byte from the spools, beside the copier. It
// holds a lock on what it has yet to read, which the copier then does not free.
type Tap struct {
	spool  [2]*os.File
	offset [2]int64
}

// Tap begins at the present end of each output.
func (f Folder) Tap() (_ *Tap, err error) {
	t := new(Tap)
	for output := range Names {
		if t.spool[output], err = os.Open(f.spool(output)); err == nil {
			err = t.begin(output)
		}
		if err != nil {
			t.Close()
			return nil, err
		}
	}
	return t, nil
}

func (t *Tap) begin(output int) (err error) {
	if err := lock(t.spool[output], unix.F_RDLCK, 0); err != nil {
		return err
	}
	t.offset[output], err = t.spool[output].Seek(0, io.SeekEnd)
	return err
}

// lock locks or unlocks the start of a spool or, with no length, all of it.
func lock(spool *os.File, kind int16, length int64) error {
	return os.NewSyscallError("fcntl", unix.FcntlFlock(spool.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: kind, Len: length}))
}

// untapped returns how much of the first size bytes of a spool no tap may still ask for.
func untapped(spool *os.File, size int64) int64 {
	free := size
	for free > 0 { // the kernel names one lock at a time
		held := unix.Flock_t{Type: unix.F_WRLCK, Len: free}
		if unix.FcntlFlock(spool.Fd(), unix.F_OFD_GETLK, &held) != nil || held.Type == unix.F_UNLCK {
			break
		}
		free = held.Start
	}
	return max(free, size-maxTapLag)
}

// Copy passes the outputs on until ended is closed and all is delivered, or ctx ends. A writer may be nil.
func (t *Tap) Copy(ctx context.Context, to [2]io.Writer, ended <-chan struct{}) error {
	buffer := make([]byte, chunkSize)
	ticker := time.NewTicker(tapPeriod)
	defer ticker.Stop()
	for last := false; !last; {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-ended:
			last = true
		case <-ticker.C:
		}
		for output, client := range to {
			if err := t.catchUp(output, client, buffer); err != nil {
				return err
			}
		}
	}
	return nil
}

// catchUp delivers what an output held when it was called.
func (t *Tap) catchUp(output int, client io.Writer, buffer []byte) error {
	spool, offset := t.spool[output], &t.offset[output]
	end, err := spool.Seek(0, io.SeekEnd)
	if client == nil {
		return errors.Join(err, lock(spool, unix.F_UNLCK, 0))
	}
	for err == nil && *offset < end {
		var n int
		if n, err = spool.ReadAt(buffer[:min(int64(len(buffer)), end-*offset)], *offset); err != nil {
			break
		}
		// Asked after the read, which may otherwise have got the zeros of a hole.
		if size, _ := spool.Seek(0, io.SeekEnd); size-*offset > maxTapLag {
			return errTapBehind
		}
		*offset += int64(n)
		if err = lock(spool, unix.F_UNLCK, *offset); err == nil {
			_, err = client.Write(buffer[:n])
		}
	}
	return err
}

// Close lets the copier free what the tap has not read.
func (t *Tap) Close() {
	for _, spool := range t.spool {
		_ = spool.Close()
	}
}

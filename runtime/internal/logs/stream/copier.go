package stream

import (
	"cmp"
	"encoding/binary"
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"podherd/runtime/internal/logs/logfile"
)

const (
	chunkSize = 32 << 10 // the most taken from a FIFO in one step
	holeSize  = 4 << 10
)

// Shared is what the copiers of one goroutine have in common, so that a copier
// needs no buffer of its own.
type Shared struct {
	Rotated func(log string) // the log has files to compress; must not block

	raw     [logfile.MaxText + 2*chunkSize]byte
	records []byte
}

// Copier copies one folder's FIFOs into its log. A folder must have only one at a time.
type Copier struct {
	Progress
	DropCause error // of the latest drop

	folder   Folder
	log      string
	maxSize  int64
	maxFiles int
	shared   *Shared
	state    *os.File
	fifo     [2]int // -1 once at end of file
	spool    [2]*os.File
	size     [2]int64 // of each spool
	freed    [2]int64
	held     [2]int64 // one more than the offset of the unfinished line that FlushStale last saw
}

// Resume opens an attached folder and finishes what an earlier copier began.
func Resume(folder Folder, progress Progress, shared *Shared) (*Copier, error) {
	spec, err := folder.Spec()
	if err != nil {
		return nil, err
	}
	c := &Copier{Progress: progress, folder: folder, log: spec.Log, shared: shared, fifo: [2]int{-1, -1}}
	c.maxSize, c.maxFiles = cmp.Or(spec.MaxSize, logfile.MaxSize), cmp.Or(spec.MaxFiles, logfile.MaxFiles)
	if c.state, err = os.OpenFile(folder.file("state"), os.O_WRONLY, 0); err == nil {
		err = errors.Join(c.open(0), c.open(1))
	}
	if err != nil {
		c.Close()
		return nil, err
	}
	if c.Batch.Begun {
		c.repeatBatch()
	}
	c.endTruncatedRecord()
	for output := range Names {
		c.write(output, c.spooled(output, c.size[output]), false)
	}
	shared.Rotated(c.log)
	return c, nil
}

func (c *Copier) open(output int) (err error) {
	if c.spool[output], err = os.OpenFile(c.folder.spool(output), os.O_RDWR, 0); err != nil {
		return err
	}
	info, err := c.spool[output].Stat()
	if err != nil {
		return err
	}
	c.size[output] = max(info.Size(), c.Offset[output])
	if c.fifo[output], err = c.folder.OpenFIFO(output); err != nil {
		return err
	}
	// Polling reports a hang-up only to a reader that has seen a writer, and
	// the real one may have left already.
	writer, err := unix.Open(c.folder.FIFO(output), unix.O_WRONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return os.NewSyscallError("open", err)
	}
	return unix.Close(writer)
}

// FD is the descriptor to poll before Step. Step closes it at end of file.
func (c *Copier) FD(output int) int { return c.fifo[output] }

// Step moves one chunk of an output into the log, or drops it.
func (c *Copier) Step(output int) {
	if c.fifo[output] < 0 {
		return
	}
	end := c.size[output]
	moved, err := unix.Splice(c.fifo[output], nil, int(c.spool[output].Fd()), &end, chunkSize, unix.SPLICE_F_NONBLOCK)
	switch {
	case errors.Is(err, unix.EAGAIN), errors.Is(err, unix.EINTR):
	case err != nil:
		c.stepWithoutSpool(output)
	case moved == 0:
		c.finish(output)
	default:
		c.size[output] += int64(moved) //nolint:unconvert // an int on 32-bit machines
		c.write(output, c.spooled(output, c.size[output]), false)
	}
}

// stepWithoutSpool keeps output flowing when the spool's file system is full.
// Only the protection against a kill is lost.
func (c *Copier) stepWithoutSpool(output int) {
	held := len(c.spooled(output, c.size[output]))
	n, err := unix.Read(c.fifo[output], c.shared.raw[held:held+chunkSize])
	switch {
	case errors.Is(err, unix.EAGAIN), errors.Is(err, unix.EINTR):
	case n <= 0:
		c.finish(output)
	default:
		c.write(output, c.shared.raw[:held+n], true)
	}
}

func (c *Copier) finish(output int) {
	c.write(output, c.spooled(output, c.size[output]), true)
	_ = unix.Close(c.fifo[output])
	c.fifo[output] = -1
	c.Ended = c.fifo == [2]int{-1, -1}
	c.save()
}

// HasUnfinished reports whether some output waits for its newline.
func (c *Copier) HasUnfinished() bool { return c.Offset != c.size }

// FlushStale logs, as partial records, the unfinished lines that were already waiting at its last call.
// Younger ones stay, so that a line which merely takes two writes is one record.
func (c *Copier) FlushStale() {
	for output := range Names {
		if c.held[output] == c.Offset[output]+1 {
			c.write(output, c.spooled(output, c.size[output]), true)
		}
		if c.held[output] = 0; c.Offset[output] < c.size[output] {
			c.held[output] = c.Offset[output] + 1
		}
	}
}

// LogDrops tries to write the notice of dropped lines without waiting for more output.
func (c *Copier) LogDrops() { c.write(0, nil, false) }

// spooled returns an output's bytes from its offset up to end.
func (c *Copier) spooled(output int, end int64) []byte {
	size := min(max(0, end-c.Offset[output]), int64(len(c.shared.raw)-chunkSize))
	n, _ := c.spool[output].ReadAt(c.shared.raw[:size], c.Offset[output]) // the rest is tried again
	return c.shared.raw[:n]
}

// write turns raw, which starts at the output's offset, into one batch.
func (c *Copier) write(output int, raw []byte, flush bool) {
	next := batch{Begun: true, Flush: flush, Output: uint8(output), Time: time.Now().UnixNano()} //nolint:gosec // 0 or 1
	next.End = min(c.Offset[output]+int64(len(raw)), c.size[output])
	out := c.format(next, raw)
	if len(out.records) == 0 {
		return
	}
	c.Batch = next
	log, size, err := c.openRotated()
	if err != nil {
		c.finishBatch(out, 0, err)
		return
	}
	c.Batch.LogSize = size
	c.save()
	kept, err := appendWhole(log, size, out.records, 0)
	c.finishBatch(out, kept, err)
}

// repeatBatch completes the batch that was under way at a kill.
func (c *Copier) repeatBatch() {
	out := c.format(c.Batch, c.spooled(int(c.Batch.Output), c.Batch.End))
	log, size, err := c.openLog()
	if err != nil {
		c.finishBatch(out, 0, err)
		return
	}
	start := min(size, c.Batch.LogSize)
	kept, err := appendWhole(log, start, out.records, int(min(size-start, int64(len(out.records)))))
	c.finishBatch(out, kept, err)
}

// finishBatch ends the batch, of whose records the log kept so many bytes.
func (c *Copier) finishBatch(out formatted, kept int, cause error) {
	if cause != nil {
		c.DropCause = cause
	}
	output := c.Batch.Output
	c.countDropped(out, kept)
	c.Offset[output] = min(c.Offset[output]+int64(out.used), c.size[output])
	c.Batch = batch{}
	c.save()
	if c.Offset[output]-c.freed[output] < holeSize {
		return
	}
	if consumed := untapped(c.spool[output], c.Offset[output]) / holeSize * holeSize; consumed > c.freed[output] {
		// Without holes the spool grows until stepWithoutSpool takes over.
		_ = unix.Fallocate(int(c.spool[output].Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, 0, consumed)
		c.freed[output] = consumed
	}
}

// save ignores errors: progress matters only after a kill, and output must flow.
func (c *Copier) save() {
	var buffer [128]byte
	data, _ := binary.Append(buffer[:0], binary.LittleEndian, &c.Progress)
	_, _ = c.state.WriteAt(data, progressAt)
}

// Close releases the copier's files. What is unread stays for the next copier.
func (c *Copier) Close() {
	_ = c.state.Close()
	for output, fd := range c.fifo {
		_ = c.spool[output].Close()
		if fd >= 0 {
			_ = unix.Close(fd)
		}
	}
	c.fifo = [2]int{-1, -1}
}

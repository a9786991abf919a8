package stream

import (
	"encoding/binary"
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"podherd/runtime/internal/logs/logfile"
)

const (
	chunk    = 32 << 10 // the most taken from a FIFO in one step
	holeUnit = 4 << 10
)

// Shared is what the pumps of one goroutine have in common, so that a pump
// needs no buffer of its own.
type Shared struct {
	Rotated func(log string) // the log has files to compress; must not block

	raw     [logfile.MaxText + 2*chunk]byte
	records []byte
}

// Pump drains one folder's FIFOs. A folder must have only one at a time.
type Pump struct {
	Progress
	Cause error // of the latest drop

	folder Folder
	log    string
	shared *Shared
	state  *os.File
	fifo   [2]int // -1 once at end of file
	spool  [2]*os.File
	size   [2]int64 // of each spool
	freed  [2]int64
}

// Resume opens an attached folder and finishes what an earlier pump began.
func Resume(folder Folder, progress Progress, shared *Shared) (*Pump, error) {
	spec, err := folder.Spec()
	if err != nil {
		return nil, err
	}
	p := &Pump{Progress: progress, folder: folder, log: spec.Log, shared: shared, fifo: [2]int{-1, -1}}
	if p.state, err = os.OpenFile(folder.file("state"), os.O_WRONLY, 0); err == nil {
		err = errors.Join(p.open(0), p.open(1))
	}
	if err != nil {
		p.Close()
		return nil, err
	}
	if p.Batch.Begun {
		p.redo()
	}
	p.endTornRecord()
	for output := range Names {
		p.write(output, p.spooled(output, p.size[output]), false)
	}
	shared.Rotated(p.log)
	return p, nil
}

func (p *Pump) open(output int) (err error) {
	if p.spool[output], err = os.OpenFile(p.folder.spool(output), os.O_RDWR, 0); err != nil {
		return err
	}
	info, err := p.spool[output].Stat()
	if err != nil {
		return err
	}
	p.size[output] = max(info.Size(), p.Offset[output])
	if p.fifo[output], err = p.folder.OpenFIFO(output); err != nil {
		return err
	}
	// Polling reports a hang-up only to a reader that has seen a writer, and
	// the real one may have left already.
	writer, err := unix.Open(p.folder.FIFO(output), unix.O_WRONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return os.NewSyscallError("open", err)
	}
	return unix.Close(writer)
}

// FD is the descriptor to poll before Step. Step closes it at end of file.
func (p *Pump) FD(output int) int { return p.fifo[output] }

// Step moves one chunk of an output into the log, or drops it.
func (p *Pump) Step(output int) {
	if p.fifo[output] < 0 {
		return
	}
	end := p.size[output]
	moved, err := unix.Splice(p.fifo[output], nil, int(p.spool[output].Fd()), &end, chunk, unix.SPLICE_F_NONBLOCK)
	switch {
	case errors.Is(err, unix.EAGAIN), errors.Is(err, unix.EINTR):
	case err != nil:
		p.stepWithoutSpool(output)
	case moved == 0:
		p.finish(output)
	default:
		p.size[output] += int64(moved) //nolint:unconvert // an int on 32-bit machines
		p.write(output, p.spooled(output, p.size[output]), false)
	}
}

// stepWithoutSpool keeps output flowing when the spool's file system is full.
// Only the protection against a kill is lost.
func (p *Pump) stepWithoutSpool(output int) {
	held := len(p.spooled(output, p.size[output]))
	n, err := unix.Read(p.fifo[output], p.shared.raw[held:held+chunk])
	switch {
	case errors.Is(err, unix.EAGAIN), errors.Is(err, unix.EINTR):
	case n <= 0:
		p.finish(output)
	default:
		p.write(output, p.shared.raw[:held+n], true)
	}
}

func (p *Pump) finish(output int) {
	p.write(output, p.spooled(output, p.size[output]), true)
	_ = unix.Close(p.fifo[output])
	p.fifo[output] = -1
	p.Ended = p.fifo == [2]int{-1, -1}
	p.save()
}

// NoteDrops tries to tell the log of dropped lines without waiting for more output.
func (p *Pump) NoteDrops() { p.write(0, nil, false) }

// spooled returns an output's bytes from its offset up to end.
func (p *Pump) spooled(output int, end int64) []byte {
	size := min(max(0, end-p.Offset[output]), int64(len(p.shared.raw)-chunk))
	n, _ := p.spool[output].ReadAt(p.shared.raw[:size], p.Offset[output]) // the rest is tried again
	return p.shared.raw[:n]
}

// write turns raw, which starts at the output's offset, into one batch.
func (p *Pump) write(output int, raw []byte, flush bool) {
	next := batch{Begun: true, Flush: flush, Output: uint8(output), Time: time.Now().UnixNano()} //nolint:gosec // 0 or 1
	next.End = min(p.Offset[output]+int64(len(raw)), p.size[output])
	made := p.format(next, raw)
	if len(made.records) == 0 {
		return
	}
	p.Batch = next
	log, size, err := p.openRotated()
	if err != nil {
		p.settle(made, 0, err)
		return
	}
	p.Batch.LogSize = size
	p.save()
	kept, err := appendWhole(log, size, made.records, 0)
	p.settle(made, kept, err)
}

// redo completes the batch that was under way at a kill.
func (p *Pump) redo() {
	made := p.format(p.Batch, p.spooled(int(p.Batch.Output), p.Batch.End))
	log, size, err := p.openLog()
	if err != nil {
		p.settle(made, 0, err)
		return
	}
	start := min(size, p.Batch.LogSize)
	kept, err := appendWhole(log, start, made.records, int(min(size-start, int64(len(made.records)))))
	p.settle(made, kept, err)
}

// settle closes the batch, of whose records the log kept so many bytes.
func (p *Pump) settle(made formatted, kept int, cause error) {
	if cause != nil {
		p.Cause = cause
	}
	output := p.Batch.Output
	p.account(made, kept)
	p.Offset[output] = min(p.Offset[output]+int64(made.used), p.size[output])
	p.Batch = batch{}
	p.save()
	if spent := p.Offset[output] / holeUnit * holeUnit; spent > p.freed[output] {
		// Without holes the spool grows until stepWithoutSpool takes over.
		_ = unix.Fallocate(int(p.spool[output].Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, 0, spent)
		p.freed[output] = spent
	}
}

// save ignores errors: progress matters only after a kill, and output must flow.
func (p *Pump) save() {
	var buffer [128]byte
	data, _ := binary.Append(buffer[:0], binary.LittleEndian, &p.Progress)
	_, _ = p.state.WriteAt(data, progressAt)
}

// Close releases the pump's files. What is unread stays for the next pump.
func (p *Pump) Close() {
	_ = p.state.Close()
	for output, fd := range p.fifo {
		_ = p.spool[output].Close()
		if fd >= 0 {
			_ = unix.Close(fd)
		}
	}
	p.fifo = [2]int{-1, -1}
}

package stream

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"podherd/runtime/internal/logs/logfile"
)

// formatted is a batch as it goes into the log.
type formatted struct {
	records []byte
	note    int // so many leading bytes tell of earlier drops
	used    int // bytes of raw output covered
}

// format depends only on its arguments and on saved progress, so a successor
// gets the same bytes.
func (p *Pump) format(b batch, raw []byte) (made formatted) {
	at, out := time.Unix(0, b.Time), p.shared.records[:0]
	if p.Unnoted > 0 {
		for output, unfinished := range p.Unfinished {
			if unfinished { // the line's end was dropped: do not join the next to it
				out, _ = logfile.Format(out, []byte("\n"), at, Names[output], false)
			}
		}
		note := fmt.Appendf(nil, "podherd: dropped %d lines that could not be written to the log\n", p.Unnoted)
		out, _ = logfile.Format(out, note, at, "stderr", false)
	}
	made.note = len(out)
	made.records, made.used = logfile.Format(out, raw, at, Names[b.Output], b.Flush)
	p.shared.records = made.records
	return made
}

// account notes that the log holds the first kept bytes of a batch, and
// counts the rest as dropped.
func (p *Pump) account(made formatted, kept int) {
	if made.note > 0 && kept >= made.note {
		p.Unnoted, p.Unfinished = 0, [2]bool{}
	}
	if kept > made.note {
		last, _ := logfile.Parse(made.records[bytes.LastIndexByte(made.records[:kept-1], '\n')+1 : kept])
		p.Unfinished[p.Batch.Output] = last.Partial
	}
	var lines int64
	var record logfile.Record
	for line := range bytes.Lines(made.records[max(kept, made.note):]) {
		if record, _ = logfile.Parse(line); !record.Partial {
			lines++
		}
	}
	// A line counts when its end is dropped, but no loss may go unmentioned.
	if record.Partial && lines == 0 && p.Unnoted == 0 {
		lines = 1
	}
	p.Dropped += lines
	p.Unnoted += lines
}

// appendWhole adds records to a log of size start that has their first done
// bytes already, and closes it. If the disk fills, only whole records stay.
func appendWhole(log *os.File, start int64, records []byte, done int) (kept int, err error) {
	defer func() { _ = log.Close() }()
	n, err := log.Write(records[done:])
	if err == nil {
		return len(records), nil
	}
	kept = bytes.LastIndexByte(records[:done+n], '\n') + 1
	if kept < done+n {
		_ = log.Truncate(start + int64(kept))
	}
	return kept, err
}

// openRotated is openLog, after rotating a log that is due.
func (p *Pump) openRotated() (*os.File, int64, error) {
	log, size, err := p.openLog()
	if err != nil || size < logfile.MaxSize {
		return log, size, err
	}
	_ = log.Close()
	if err := logfile.Rotate(p.log, time.Now()); err != nil {
		return nil, 0, err
	}
	p.shared.Rotated(p.log)
	return p.openLog()
}

// openLog opens the log afresh for each batch, so that deleting or emptying
// it frees its space at once and does no harm.
func (p *Pump) openLog() (*os.File, int64, error) {
	log, err := os.OpenFile(p.log, os.O_RDWR|os.O_APPEND, 0)
	if errors.Is(err, fs.ErrNotExist) {
		log, err = p.createLog()
	}
	if err != nil {
		return nil, 0, err
	}
	info, err := log.Stat()
	if err != nil {
		return nil, 0, errors.Join(err, log.Close())
	}
	return log, info.Size(), nil
}

func (p *Pump) createLog() (*os.File, error) {
	log, err := CreateLog(p.log)
	// The agent deletes a pod's folders before its logs, so looking afterwards
	// tells whether this brought back the log of a pod that is gone.
	if _, gone := os.Stat(p.folder.file("state")); errors.Is(gone, fs.ErrNotExist) {
		_ = log.Close()
		container := filepath.Dir(p.log)
		for _, path := range []string{p.log, container, filepath.Dir(container)} {
			_ = os.Remove(path)
		}
		return nil, gone
	}
	return log, err
}

// CreateLog opens a log for appending, making it and its folders if need be.
func CreateLog(path string) (*os.File, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil { //nolint:gosec // shippers list these
		return nil, err
	}
	return os.OpenFile(path, os.O_RDWR|os.O_APPEND|os.O_CREATE, logfile.Mode)
}

// endTornRecord keeps what a power cut left from swallowing the next record.
func (p *Pump) endTornRecord() {
	log, size, err := p.openLog()
	if err != nil {
		return
	}
	defer func() { _ = log.Close() }()
	var last [1]byte
	if _, err := log.ReadAt(last[:], size-1); err == nil && last[0] != '\n' {
		_, _ = log.WriteString("\n")
	}
}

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
	records   []byte
	noticeLen int // of the notice of earlier drops, with which records begins
	used      int // bytes of raw output covered
}

// format depends only on its arguments and on saved progress, so the next keeper
// gets the same bytes.
func (c *Copier) format(b batch, raw []byte) formatted {
	at, out := time.Unix(0, b.Time), c.shared.records[:0]
	if c.Unlogged > 0 {
		for output, unfinished := range c.Partial {
			if unfinished { // the line's end was dropped: do not join the next to it
				out, _ = logfile.Format(out, []byte("\n"), at, Names[output], false)
			}
		}
		notice := fmt.Appendf(nil, "podherd: dropped %d lines that could not be written to the log\n", c.Unlogged)
		out, _ = logfile.Format(out, notice, at, "stderr", false)
	}
	records, used := logfile.Format(out, raw, at, Names[b.Output], b.Flush)
	c.shared.records = records
	return formatted{records, len(out), used}
}

// countDropped records that the log holds the first kept bytes of a batch, and
// counts the rest as dropped.
func (c *Copier) countDropped(out formatted, kept int) {
	if out.noticeLen > 0 && kept >= out.noticeLen {
		c.Unlogged, c.Partial = 0, [2]bool{}
	}
	if kept > out.noticeLen {
		last, _ := logfile.Parse(out.records[bytes.LastIndexByte(out.records[:kept-1], '\n')+1 : kept])
		c.Partial[c.Batch.Output] = last.Partial
	}
	var lines int64
	var record logfile.Record
	for line := range bytes.Lines(out.records[max(kept, out.noticeLen):]) {
		if record, _ = logfile.Parse(line); !record.Partial {
			lines++
		}
	}
	// A line counts when its end is dropped, but no loss may go unmentioned.
	if record.Partial && lines == 0 && c.Unlogged == 0 {
		lines = 1
	}
	c.Dropped += lines
	c.Unlogged += lines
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
func (c *Copier) openRotated() (*os.File, int64, error) {
	log, size, err := c.openLog()
	if err != nil || size < c.maxSize {
		return log, size, err
	}
	_ = log.Close()
	if err := logfile.Rotate(c.log, c.maxFiles, time.Now()); err != nil {
		return nil, 0, err
	}
	c.shared.Rotated(c.log)
	return c.openLog()
}

// openLog opens the log afresh for each batch, so that deleting or emptying
// it frees its space at once and does no harm.
func (c *Copier) openLog() (*os.File, int64, error) {
	log, err := logfile.Open(c.log, os.O_RDWR|os.O_APPEND)
	if errors.Is(err, fs.ErrNotExist) {
		log, err = c.createLog()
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

func (c *Copier) createLog() (*os.File, error) {
	log, err := CreateLog(c.log)
	// The agent deletes a pod's folders before its logs, so checking afterwards
	// shows whether this brought back the log of a pod that is gone.
	if _, gone := os.Stat(c.folder.file("state")); errors.Is(gone, fs.ErrNotExist) {
		_ = log.Close()
		container := filepath.Dir(c.log)
		for _, path := range []string{c.log, container, filepath.Dir(container)} {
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
	return logfile.Open(path, os.O_RDWR|os.O_APPEND|os.O_CREATE)
}

// endTruncatedRecord keeps what a power cut left from being joined to the next record.
func (c *Copier) endTruncatedRecord() {
	log, size, err := c.openLog()
	if err != nil {
		return
	}
	defer func() { _ = log.Close() }()
	var last [1]byte
	if _, err := log.ReadAt(last[:], size-1); err == nil && last[0] != '\n' {
		_, _ = log.WriteString("\n")
	}
}

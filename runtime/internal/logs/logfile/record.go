// Package logfile owns a container run's log on disk: the CRI record format,
// the names and number of rotated files, and reading it all back as text.
//
// One process writes a log while any number read it, with no lock between
// them. Every function may block on the disk. Read Record first, then Read.
package logfile

import (
	"bytes"
	"time"
)

const (
	// MaxText is the most text in one record. Longer lines are split.
	MaxText = 16 << 10

	timeFormat = "2006-01-02T15:04:05.000000000Z07:00"
)

// Record is one line of a log file: "<time> <stream> <F|P> <text>".
type Record struct {
	Time, Text []byte
	Output     int  // 1 for stderr, otherwise 0
	Partial    bool // the container's line goes on in a later record
}

// Parse splits one line of a log file, without copying it.
func Parse(line []byte) (r Record, ok bool) {
	space := []byte{' '}
	r.Time, line, _ = bytes.Cut(line, space)
	stream, line, _ := bytes.Cut(line, space)
	if string(stream) == "stderr" {
		r.Output = 1
	}
	tag, text, ok := bytes.Cut(line, space)
	r.Text, r.Partial = bytes.TrimSuffix(text, []byte{'\n'}), string(tag) == "P"
	return r, ok && (r.Partial || string(tag) == "F")
}

// Format appends the records for a stream's raw output to out, and says how
// much of raw they cover. An unfinished last line is left for the next call
// unless flush is set. The same arguments always give the same bytes.
func Format(out, raw []byte, at time.Time, stream string, flush bool) (records []byte, used int) {
	var buffer [64]byte
	head := at.UTC().AppendFormat(buffer[:0], timeFormat)
	head = append(append(append(head, ' '), stream...), ' ')
	for used < len(raw) {
		text, _, whole := bytes.Cut(raw[used:], []byte{'\n'})
		size, tag := len(text), "P "
		if whole {
			size, tag, text = size+1, "F ", bytes.TrimSuffix(text, []byte{'\r'})
		}
		if len(text) > MaxText {
			size, tag, text = MaxText, "P ", text[:MaxText]
		} else if !whole && !flush {
			break
		}
		out = append(append(append(append(out, head...), tag...), text...), '\n')
		used += size
	}
	return out, used
}

package logfile

import (
	"bufio"
	"context"
	"errors"
	"io"
	"io/fs"
	"slices"
	"time"
)

const (
	readBuffer   = 64 << 10
	followPeriod = 50 * time.Millisecond
)

// Query selects part of a log, as the flags of `kubectl logs` do.
type Query struct {
	Follow     bool      // go on until the log has ended
	Timestamps bool      // start each line with its time
	Tail       *int64    // only the last so many lines; nil or negative: all
	Since      time.Time // only lines that end at or after this time
	LimitBytes int64     // stop after so many bytes; 0: no limit
}

// Read prints the log at path, rotated files included, as the container wrote
// it. ended is closed once nothing more will be written; nil means that this
// is so already, and only then is a missing log an error (fs.ErrNotExist).
func Read(ctx context.Context, path string, q Query, ended <-chan struct{}, w io.Writer) error {
	r := &reader{path: path, lines: bufio.NewReaderSize(nil, readBuffer), printer: printer{query: q, out: bufio.NewWriter(w)}}
	defer func() { r.open.close() }()
	err := r.read(ctx, ended)
	if err == nil || errors.Is(err, errLimit) {
		return r.out.Flush()
	}
	return err
}

type reader struct {
	printer
	path   string
	lines  *bufio.Reader
	open   files  // not read to their end yet
	newest string // the stamp of the last rotated file seen
}

func (r *reader) read(ctx context.Context, ended <-chan struct{}) error {
	if err := r.reopen(ctx); err != nil {
		return err
	}
	if len(r.open) == 0 && ended == nil {
		return &fs.PathError{Op: "read log", Path: r.path, Err: fs.ErrNotExist}
	}
	if tail := r.query.Tail; tail != nil && *tail >= 0 {
		if err := r.seekTail(ctx, *tail); err != nil {
			return err
		}
	}
	if err := r.printOpen(ctx); err != nil {
		return err
	}
	if err := r.printUnfinished(); err != nil || !r.query.Follow || ended == nil {
		return err
	}
	ticker := time.NewTicker(followPeriod)
	defer ticker.Stop()
	for {
		if err := r.out.Flush(); err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-ended:
			return r.printNew(ctx)
		case <-ticker.C:
		}
		if err := r.printNew(ctx); err != nil {
			return err
		}
	}
}

// printNew prints all that had been written when it was called.
func (r *reader) printNew(ctx context.Context) error {
	// Ask first: a file that has been rotated away has also stopped growing.
	stillLive := len(r.open) == 1 && r.open[0].isAt(r.path)
	for _, live := range r.open {
		if err := live.updateSize(); err != nil {
			return err
		}
	}
	if err := r.printOpen(ctx); err != nil {
		return err
	}
	if !stillLive {
		if err := r.reopen(ctx); err != nil {
			return err
		}
		if err := r.printOpen(ctx); err != nil {
			return err
		}
	}
	return r.printUnfinished()
}

// reopen replaces the open files with those that came after them.
func (r *reader) reopen(ctx context.Context) error {
	all, err := openAll(ctx, r.path)
	if err != nil {
		return err
	}
	done, seen := "", r.newest
	if len(r.open) > 0 {
		done = r.open[0].identity()
	}
	r.open.close()
	r.open = slices.DeleteFunc(all, func(f *file) bool {
		r.newest = max(r.newest, f.stamp)
		known := f.stamp != "" && (f.stamp <= seen || done != "" && f.identity() == done)
		if known {
			_ = f.Close()
		}
		return known
	})
	return nil
}

// printOpen prints the open files, and keeps only the live one.
func (r *reader) printOpen(ctx context.Context) (err error) {
	for len(r.open) > 0 {
		f := r.open[0]
		if f.offset, err = f.scan(ctx, r.lines, f.offset, r.print); err != nil || f.stamp == "" {
			return err
		}
		_ = f.Close()
		r.open = r.open[1:]
	}
	return nil
}

// seekTail moves to just before the last n lines. It counts lines in a
// growing window at the end of each file, newest file first.
func (r *reader) seekTail(ctx context.Context, n int64) error {
	sawEnd := false
	for i, f := range slices.Backward(r.open) {
		var lines int64
		for window := int64(readBuffer); ; window *= 4 {
			if f.offset = 0; !f.compressed && window < f.size {
				f.offset = f.nextLine(r.lines, f.size-window)
			}
			lines = 0
			var unfinished [2]bool
			_, err := f.scan(ctx, r.lines, f.offset, func(record Record) error {
				if unfinished[record.Output] = record.Partial; !record.Partial {
					lines++
				}
				return nil
			})
			if err != nil {
				return err
			}
			if !sawEnd && unfinished != [2]bool{} {
				lines++ // unterminated output is a line too
			}
			if lines > n {
				r.open[:i].close()
				r.open, r.skip = r.open[i:], lines-n
				return nil
			}
			if f.offset == 0 {
				break
			}
		}
		n, sawEnd = n-lines, sawEnd || lines > 0
	}
	return nil
}

package logfile

import (
	"bufio"
	"compress/flate"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"syscall"
)

// Open opens a log file. It refuses a FIFO or a device, which a pod that mounts
// the log folder could put there, and on which the logs of all pods would block.
func Open(path string, flag int) (*os.File, error) {
	f, err := os.OpenFile(path, flag|syscall.O_NONBLOCK, mode)
	if err != nil {
		return nil, err
	}
	info, err := f.Stat()
	if err == nil && !info.Mode().IsRegular() {
		err = fmt.Errorf("%s is not a regular file", path)
	}
	if err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

// file is one open file of a log. Being open, it survives rotation.
type file struct {
	*os.File
	stamp      string // empty for the file that was live when opened
	compressed bool
	size       int64
	offset     int64 // of the next record to read; stays 0 if compressed
}

type files []*file

func (all files) close() {
	for _, f := range all {
		_ = f.Close()
	}
}

// openAll opens the files that make up the log at one instant, oldest first.
func openAll(ctx context.Context, path string) (files, error) {
	for ctx.Err() == nil {
		before, err := rotated(path)
		if err != nil {
			return nil, err
		}
		all, err := openEach(path, before)
		after, listErr := rotated(path)
		if err = errors.Join(err, listErr); err == nil && slices.Equal(before, after) {
			return all, nil
		}
		all.close()
		if err != nil {
			return nil, err
		}
	}
	return nil, ctx.Err()
}

func openEach(path string, stamps []string) (all files, err error) {
	for _, stamp := range append(slices.Clip(stamps), "") {
		f, name := &file{stamp: stamp}, path
		if stamp != "" {
			name += "." + stamp
		}
		if f.File, err = Open(name, os.O_RDONLY); errors.Is(err, fs.ErrNotExist) {
			f.File, err = Open(name+gzSuffix, os.O_RDONLY)
			f.compressed = true
		}
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return all, err
		}
		all = append(all, f)
		if err := f.updateSize(); err != nil {
			return all, err
		}
	}
	return all, nil
}

func (f *file) updateSize() error {
	info, err := f.Stat()
	if err != nil {
		return err
	}
	if f.size = info.Size(); f.size < f.offset {
		f.offset = 0 // someone emptied it
	}
	return nil
}

// isAt reports whether path still names this file.
func (f *file) isAt(path string) bool {
	ours, err := f.Stat()
	named, namedErr := os.Stat(path)
	return err == nil && namedErr == nil && os.SameFile(ours, named)
}

func (f *file) content(from int64) (io.Reader, error) {
	section := io.NewSectionReader(f.File, from, f.size-from)
	if f.compressed {
		return gzip.NewReader(section)
	}
	return section, nil
}

// identity recognises a file after it was renamed and compressed: it starts
// with a time in nanoseconds.
func (f *file) identity() string {
	content, err := f.content(0)
	if err != nil {
		return ""
	}
	head, _ := io.ReadAll(io.LimitReader(content, 64))
	return string(head)
}

// scan visits the whole records from an offset on, skipping damage, and
// returns the offset after the last one.
func (f *file) scan(ctx context.Context, lines *bufio.Reader, from int64, visit func(Record) error) (int64, error) {
	content, err := f.content(from)
	if err != nil {
		return from, ignoreDamage(err)
	}
	lines.Reset(content)
	for ctx.Err() == nil {
		from += skipZeroes(lines)
		line, err := lines.ReadSlice('\n')
		if err != nil && !errors.Is(err, bufio.ErrBufferFull) {
			return from, ignoreDamage(err)
		}
		from += int64(len(line))
		if record, ok := Parse(line); ok && err == nil {
			if err := visit(record); err != nil {
				return from, err
			}
		}
	}
	return from, ctx.Err()
}

// skipZeroes skips the zeroed blocks that a power cut can leave.
func skipZeroes(lines *bufio.Reader) (skipped int64) {
	for {
		if next, _ := lines.Peek(1); len(next) == 0 || next[0] != 0 {
			return skipped // the next read meets any error again
		}
		_, _ = lines.Discard(1)
		skipped++
	}
}

// ignoreDamage treats the point where a file is cut short or garbled as its end.
func ignoreDamage(err error) error {
	var corrupt flate.CorruptInputError
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) ||
		errors.Is(err, gzip.ErrHeader) || errors.Is(err, gzip.ErrChecksum) || errors.As(err, &corrupt) {
		return nil
	}
	return err
}

// nextLine returns the offset of the first line that starts after from.
func (f *file) nextLine(lines *bufio.Reader, from int64) int64 {
	lines.Reset(io.NewSectionReader(f.File, from, f.size-from))
	line, _ := lines.ReadSlice('\n') // the scan that follows meets any error again
	return from + int64(len(line))
}

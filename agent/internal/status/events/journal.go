package events

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"podherd/agent/internal/state"
)

const (
	// maxLine is ample for an entry whose whole message needs escaping.
	maxLine = 64 << 10
	// compactionSlack is how much superseded text a small journal may gather.
	compactionSlack = 256 << 10
)

type header struct {
	Format int `json:"format"`
}

// journal is a file of JSON lines: a header, then an entry each time it
// changes. It is never synced. One goroutine uses it at a time.
type journal struct {
	path      string
	file      *os.File // opened by the first append
	size      int
	rewritten int  // the size after the last rewrite
	intact    bool // the file has a header, ends in a whole line and lacks nothing
}

// replay passes on every readable line, and reports any that were not.
func (j *journal) replay(restore func(saved)) error {
	file, err := os.Open(j.path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()

	lines, damaged := bufio.NewReaderSize(file, maxLine), 0
	for first := true; ; first = false {
		line, err := lines.ReadSlice('\n')
		j.size += len(line)
		head := state.ErrCorrupt // only the first line can be a header
		if first {
			head = state.CheckFormat(j.path, line)
		}
		var entry saved
		switch {
		case errors.Is(err, io.EOF) && len(line) == 0 && damaged == 0:
			j.intact = !first
			return nil
		case errors.Is(err, io.EOF):
			return fmt.Errorf("%s: damaged lines: %d", j.path, damaged+min(1, len(line)))
		case err != nil && !errors.Is(err, bufio.ErrBufferFull):
			return err
		case errors.Is(head, state.ErrNewer):
			return head
		case head == nil:
		case json.Unmarshal(line, &entry) == nil && entry.About != nil && entry.Name != "" && entry.Count > 0:
			entry.Message = truncateEnd(entry.Message)
			restore(entry)
		default:
			damaged++
		}
	}
}

// needsRewrite is given the size of the entries that are still remembered.
func (j *journal) needsRewrite(live int) bool {
	// A message of control characters grows sixfold in JSON. Measuring from the
	// last rewrite keeps a journal of those from being rewritten for each event.
	return !j.intact || j.size > 2*max(live, j.rewritten)+compactionSlack
}

func (j *journal) append(entries []*Entry) (err error) {
	if len(entries) == 0 {
		return nil
	}
	defer func() { j.intact = err == nil }()
	if j.file == nil {
		if j.file, err = os.OpenFile(j.path, os.O_WRONLY|os.O_APPEND, 0); err != nil {
			return err
		}
	}
	var text bytes.Buffer
	if err := encode(&text, entries); err != nil {
		return err
	}
	j.size += text.Len()
	_, err = j.file.Write(text.Bytes())
	return err
}

func (j *journal) rewrite(entries []*Entry) (err error) {
	defer func() { j.intact = err == nil }()
	j.close()
	var text bytes.Buffer
	if err := errors.Join(json.NewEncoder(&text).Encode(header{state.Format}), encode(&text, entries)); err != nil {
		return err
	}
	j.size, j.rewritten = text.Len(), text.Len()
	return state.Replace(j.path, text.Bytes())
}

func (j *journal) close() {
	if j.file != nil {
		_ = j.file.Close() // each write reported its own error
		j.file = nil
	}
}

func encode(w io.Writer, entries []*Entry) error {
	out := json.NewEncoder(w)
	for _, e := range entries {
		if err := out.Encode(&e.saved); err != nil {
			return err
		}
	}
	return nil
}

package timeline

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"podherd/agent/internal/state"
	"podherd/internal/sorting"
	"podherd/lifecycle"
)

const (
	// A file is a header with the format, then one moment a line.
	suffix = ".jsonl"
	// trimEvery is how much a file grows before it is trimmed again.
	trimEvery = 32 << 10
	// detailBytes bounds the text of one moment.
	detailBytes = 600
)

// Store is a folder of timelines. It is safe for concurrent use, with one writer to a pod.
type Store struct{ Dir string }

func (s Store) path(uid types.UID) string { return filepath.Join(s.Dir, string(uid)+suffix) }

// Add appends to a pod's timeline.
func (s Store) Add(uid types.UID, moments []lifecycle.Moment) error {
	open := func() (*os.File, error) { return os.OpenFile(s.path(uid), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600) }
	file, err := open()
	if errors.Is(err, fs.ErrNotExist) && os.MkdirAll(s.Dir, 0o700) == nil {
		file, err = open()
	}
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	data, err := encode(info.Size() == 0, moments)
	if err != nil {
		return err
	}
	if _, err := file.Write(data); err != nil || info.Size()/trimEvery == (info.Size()+int64(len(data)))/trimEvery {
		return err
	}
	if moments, err = s.load(uid); err != nil {
		return err
	}
	if data, err = encode(true, moments); err != nil {
		return err
	}
	return state.Replace(s.path(uid), data)
}

// encode puts the line break first, so a line torn by a full disk or a power cut spoils no other.
func encode(first bool, moments []lifecycle.Moment) (data []byte, err error) {
	if first {
		data = fmt.Appendf(nil, `{"format":%d}`, state.Format)
	}
	for _, m := range moments {
		m.At, m.Detail = m.At.Truncate(time.Millisecond).UTC(), truncateMiddle(m.Detail, detailBytes)
		line, err := json.Marshal(m)
		if err != nil {
			return nil, err
		}
		data = append(append(data, '\n'), line...)
	}
	return data, nil
}

// truncateMiddle cuts out the middle, since an error's cause is at its end.
func truncateMiddle(text string, limit int) string {
	const gap = " ... "
	if len(text) <= limit {
		return text
	}
	keep := (limit - len(gap)) / 2
	return strings.ToValidUTF8(text[:keep], "") + gap + strings.ToValidUTF8(text[len(text)-keep:], "")
}

// Read returns a pod's timeline, oldest first. A pod with no file has an empty one.
func (s Store) Read(uid types.UID) ([]lifecycle.Moment, error) {
	moments, err := s.load(uid)
	sorting.Sort(moments, func(a, b lifecycle.Moment) int { return a.At.Compare(b.At) })
	return moments, err
}

// load keeps the order of writing, which a step of the clock does not upset.
func (s Store) load(uid types.UID) ([]lifecycle.Moment, error) {
	data, err := os.ReadFile(s.path(uid))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	first, rest, _ := bytes.Cut(data, []byte("\n"))
	if err := state.CheckFormat(s.path(uid), first); errors.Is(err, state.ErrNewer) {
		return nil, err
	}
	var moments []lifecycle.Moment
	for line := range bytes.Lines(rest) {
		var m lifecycle.Moment
		if json.Unmarshal(line, &m) == nil && m.Kind != "" {
			moments = append(moments, m)
		}
	}
	return trim(moments), nil
}

// Remove deletes a pod's timeline. One that it cannot delete is left to [Store.Sweep].
func (s Store) Remove(uid types.UID) { _ = os.Remove(s.path(uid)) }

// Sweep deletes all but the timelines of known pods. No writer may be at work.
func (s Store) Sweep(known func(types.UID) bool) {
	entries, _ := os.ReadDir(s.Dir)
	for _, entry := range entries {
		if uid, ok := strings.CutSuffix(entry.Name(), suffix); !ok || !known(types.UID(uid)) {
			_ = os.Remove(filepath.Join(s.Dir, entry.Name()))
		}
	}
}

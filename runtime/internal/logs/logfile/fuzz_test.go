package logfile

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// Wherever a flush cuts the output, and whatever comes on stderr meanwhile, each line comes back whole.
func FuzzOutputComesBack(f *testing.F) {
	f.Add("one\ntw", "o\n\x00\xff F \nrest", uint16(0))
	f.Add("x", "\n\n", uint16(MaxText))
	f.Fuzz(func(t *testing.T, before, after string, padding uint16) {
		before = strings.Repeat("x", int(padding)%(2*MaxText)) + before
		if len(before) >= maxHeld || strings.Contains(before+after, "\r\n") { // the format drops that CR
			return
		}
		log, _ := Format(nil, []byte(before), noon, "stdout", true)
		log, _ = Format(log, []byte("warning\n"), noon, "stderr", true)
		log, _ = Format(log, []byte(after), noon, "stdout", true)
		path := filepath.Join(t.TempDir(), "0.log")
		must(t, os.WriteFile(path, log, mode))
		whole := strings.LastIndexByte(before, '\n') + 1
		want(t, path, Query{}, before[:whole]+"warning\n"+before[whole:]+after)
	})
}

// A pod that mounts the log folder, or a power cut, can leave any bytes in a log.
func FuzzRead(f *testing.F) {
	f.Add([]byte(stamp+" stdout P a\n"+stamp+" stderr F b\n\x00\x00junk\n  F \n"+stamp+" stdout F"), uint8(1), uint8(3))
	f.Add([]byte("\x1f\x8b\x08"), uint8(0), uint8(0))
	f.Fuzz(func(t *testing.T, content []byte, tail, limit uint8) {
		path := filepath.Join(t.TempDir(), "0.log")
		must(t, os.WriteFile(path, content, mode))
		must(t, os.WriteFile(path+".20260101-000000.gz", content, mode))
		read := func(q Query) []byte {
			var out bytes.Buffer
			must(t, Read(t.Context(), path, q, nil, &out))
			return out.Bytes()
		}
		all := read(Query{})
		read(Query{Timestamps: true, Since: noon})
		if last := read(Query{Tail: new(int64(tail))}); bytes.Count(last, []byte("\n")) > int(tail) {
			t.Errorf("the last %d lines are %q", tail, last)
		}
		if head, size := read(Query{LimitBytes: int64(limit) + 1}), min(len(all), int(limit)+1); !bytes.Equal(head, all[:size]) {
			t.Errorf("%q is not the first %d bytes of %q", head, size, all)
		}
	})
}

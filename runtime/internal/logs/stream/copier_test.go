package stream

import (
	"bytes"
	"encoding/binary"
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"testing"
	"time"

	"podherd/runtime/internal/logs/logfile"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A kill can cut a write short at any byte.
func TestResumeCompletesTheBatchThatWasUnderWay(t *testing.T) {
	const (
		before  = "2026-01-01T00:00:00.000000000Z stdout F old\n"
		records = "2026-01-02T00:00:00.000000000Z stdout F one\n2026-01-02T00:00:00.000000000Z stdout F two\n"
	)
	log := filepath.Join(t.TempDir(), "0.log")
	folder, err := Create(t.TempDir(), Spec{Log: log})
	must(t, err)
	must(t, os.WriteFile(folder.spool(0), []byte("old\none\ntwo\nthr"), 0o600))
	at := time.Date(2026, 1, 2, 0, 0, 0, 0, time.UTC).UnixNano()
	for cut := range len(records) + 1 {
		must(t, os.WriteFile(log, []byte(before+records[:cut]), 0o600))
		progress := Progress{Offset: [2]int64{4}, Batch: batch{Begun: true, End: 15, Time: at, LogSize: int64(len(before))}}
		copier, err := Resume(folder, progress, &Shared{Rotated: func(string) {}})
		must(t, err)
		copier.Close()
		got, err := os.ReadFile(log)
		must(t, err)
		state, err := folder.State()
		must(t, err)
		if string(got) != before+records || state.Progress != (Progress{Offset: [2]int64{12}}) {
			t.Fatalf("cut at %d: got %q, %+v", cut, got, state)
		}
	}
}

func TestOnlyALineThatHasWaitedIsFlushed(t *testing.T) {
	log := filepath.Join(t.TempDir(), "0.log")
	folder, err := Create(t.TempDir(), Spec{Log: log})
	must(t, err)
	copier, err := Resume(folder, Progress{}, &Shared{Rotated: func(string) {}})
	must(t, err)
	defer copier.Close()
	fifo, err := os.OpenFile(folder.FIFO(0), os.O_WRONLY, 0)
	must(t, err)
	defer fifo.Close()
	for _, text := range []string{"a", "b\nc", "d\n", "e", ".", "f\n"} {
		_, err := fifo.WriteString(text)
		must(t, err)
		copier.Step(0)
		copier.FlushStale()
	}
	records, err := os.ReadFile(log)
	must(t, err)
	if got := regexp.MustCompile(`\S+ stdout `).ReplaceAllString(string(records), ""); got != "F ab\nF cd\nP e.\nF f\n" || copier.HasUnfinished() {
		t.Errorf("got %q", got)
	}
}

// One damaged state file must not crash the keeper, which serves all pods.
func FuzzResume(f *testing.F) {
	for _, progress := range []Progress{
		{Unlogged: 3, Partial: [2]bool{true}, Offset: [2]int64{4}, Batch: batch{Begun: true, End: 9}},
		{Batch: batch{Begun: true, Output: 2}}, {Offset: [2]int64{-1}}, {Batch: batch{Begun: true, End: 4, LogSize: -1}},
	} {
		state, _ := binary.Append(nil, binary.LittleEndian, State{Progress: progress})
		f.Add(state, []byte("old\none\ntw"))
	}
	f.Fuzz(func(t *testing.T, saved, spool []byte) {
		log := filepath.Join(t.TempDir(), "0.log")
		folder, err := Create(t.TempDir(), Spec{Log: log})
		must(t, err)
		must(t, errors.Join(os.WriteFile(folder.file("state"), saved, 0o600), os.WriteFile(folder.spool(0), spool, 0o600)))
		state, err := folder.State()
		if err != nil {
			return
		}
		copier, err := Resume(folder, state.Progress, &Shared{Rotated: func(string) {}})
		must(t, err)
		defer copier.Close()
		copier.Step(0)
		records, err := os.ReadFile(log)
		must(t, err)
		for line := range bytes.Lines(records) {
			if _, ok := logfile.Parse(line); !ok {
				t.Errorf("the log has the line %q", line)
			}
		}
	})
}

func TestMarksDoNotOverlap(t *testing.T) {
	folder, err := Create(t.TempDir(), Spec{})
	must(t, err)
	must(t, folder.MarkReported(1<<62))
	must(t, folder.MarkRemoved())
	must(t, folder.MarkAttached())
	if got, err := folder.State(); err != nil || got != (State{Attached: true, Removed: true, Reported: 1 << 62}) {
		t.Errorf("got %+v, %v", got, err)
	}
}

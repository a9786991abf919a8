package stream

import (
	"os"
	"path/filepath"
	"testing"
	"time"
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

package timeline

import (
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/types"

	"podherd/lifecycle"
)

type moment = lifecycle.Moment

func at(ms int) time.Time {
	return time.Date(2026, 1, 2, 15, 4, 5, 0, time.UTC).Add(time.Duration(ms) * time.Millisecond)
}

// The sample has a torn line in it. Never change it: later releases must read it.
func TestSampleOfFormat1(t *testing.T) {
	got, err := Store{"testdata"}.Read("format1")
	want := []moment{
		{At: at(1), Kind: lifecycle.MomentStarted, Container: "web", Run: 2, Skipped: 7},
		{At: at(2000), Kind: lifecycle.MomentStop, Container: "web", Run: 2, Cause: lifecycle.CauseLiveness, Detail: "no answer", Millis: 30000, NeverPassed: true},
		{At: at(2002), Kind: lifecycle.MomentSignal, Container: "web", Run: 2, Name: "SIGTERM", Process: "sh", Handling: lifecycle.Unheard},
		{At: at(32010), Kind: lifecycle.MomentExited, Container: "web", Run: 2, Cause: lifecycle.CauseLiveness, Code: new(int32(137)), Millis: 32009},
		{At: at(33000), Kind: lifecycle.MomentGone},
	}
	if diff := cmp.Diff(want, got); err != nil || diff != "" {
		t.Fatal(err, diff)
	}
}

func TestCrashLoopKeepsTheStartAndTheLatestStop(t *testing.T) {
	timelines, added := Store{t.TempDir() + "/new"}, 0
	add := func(container string, kind lifecycle.MomentKind, detail string) {
		added++
		if err := timelines.Add("u", []moment{{At: at(added), Kind: kind, Container: container, Detail: detail}}); err != nil {
			t.Fatal(err)
		}
	}
	loop := func() {
		for range 300 {
			add("web", lifecycle.MomentStarted, "")
			add("web", lifecycle.MomentExited, strings.Repeat("x", 5000))
		}
	}
	add("web", lifecycle.MomentStarted, "first")
	loop()
	add("quiet", lifecycle.MomentStarted, "neighbour")
	add("", lifecycle.MomentStop, "drain")
	add("web", lifecycle.MomentSignal, "signal")
	loop()

	got, err := timelines.Read("u")
	counted := len(got)
	for _, m := range got {
		counted += m.Skipped
	}
	if err != nil || counted != added || len(got) > 70 {
		t.Errorf("%d moments stand for %d of %d; error %v", len(got), counted, added, err)
	}
	for _, detail := range []string{"first", "neighbour", "drain", "signal"} {
		if !slices.ContainsFunc(got, func(m moment) bool { return m.Detail == detail }) {
			t.Errorf("%q was pushed out", detail)
		}
	}
	if info, err := os.Stat(timelines.path("u")); err != nil || info.Size() > 3*trimEvery {
		t.Errorf("the file is not bounded: %v, %v", info, err)
	}
}

func TestNewerFormatIsRefusedAndOrphansAreSwept(t *testing.T) {
	timelines := Store{t.TempDir()}
	if err := os.WriteFile(timelines.path("u"), []byte(`{"format":2}`), 0o600); err != nil {
		t.Fatal(err)
	}
	timelines.Sweep(func(uid types.UID) bool { return uid == "u" })
	if _, err := timelines.Read("u"); err == nil || !strings.Contains(err.Error(), "newer release") {
		t.Errorf("got %v", err)
	}
	timelines.Sweep(func(types.UID) bool { return false })
	if got, err := timelines.Read("u"); err != nil || len(got) > 0 {
		t.Errorf("got %v, %v", got, err)
	}
}

package timeline

import (
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"podherd/lifecycle"
)

type moment = lifecycle.Moment

func at(ms int) time.Time {
	return time.Date(2026, 1, 2, 15, 4, 5, 0, time.UTC).Add(time.Duration(ms) * time.Millisecond)
}

// The sample has a torn line in it. Never change it: later releases must read it.
func TestSampleOfFormat1(t *testing.T) {
	got, err := Book{"testdata"}.Read("format1")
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
	book, added := Book{t.TempDir() + "/new"}, 0
	add := func(container string, kind lifecycle.MomentKind, detail string) {
		added++
		if err := book.Add("u", []moment{{At: at(added), Kind: kind, Container: container, Detail: detail}}); err != nil {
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

	got, err := book.Read("u")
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
	if info, err := os.Stat(book.path("u")); err != nil || info.Size() > 3*slack {
		t.Errorf("the file is not bounded: %v, %v", info, err)
	}
}

func TestNewerFormatIsRefusedAndStraysAreSwept(t *testing.T) {
	book := Book{t.TempDir()}
	if err := os.WriteFile(book.path("u"), []byte(`{"format":2}`), 0o600); err != nil {
		t.Fatal(err)
	}
	book.Sweep(func(uid types.UID) bool { return uid == "u" })
	if _, err := book.Read("u"); err == nil || !strings.Contains(err.Error(), "newer release") {
		t.Errorf("got %v", err)
	}
	book.Sweep(func(types.UID) bool { return false })
	if got, err := book.Read("u"); err != nil || len(got) > 0 {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestVeil(t *testing.T) {
	pod := &v1.Pod{Spec: v1.PodSpec{Volumes: []v1.Volume{{VolumeSource: v1.VolumeSource{Secret: &v1.SecretVolumeSource{SecretName: "db"}}}}}}
	veil := NewVeil(pod, func(_, _ string) *v1.Secret {
		return &v1.Secret{Data: map[string][]byte{"a": []byte("abcdef"), "b": []byte("defghi\n"), "key": []byte("line one\nline \"two\""), "flag": []byte("1")}}
	})
	if got, want := veil.Hide(`1 abcdefghi, line \"two\".`), "1 [secret], [secret]."; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	if got := NewVeil(pod, func(_, _ string) *v1.Secret { return nil }).Quote("abcdef"); strings.Contains(got, "abcdef") {
		t.Errorf("with the Secret gone, got %q", got)
	}
}

package files

import (
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"podherd/agent/internal/desired/catalog"
	"podherd/agent/internal/state"
)

// restarted reads the records in dir, as a new agent does.
func restarted(t *testing.T, dir string) (*store, *folderState) {
	t.Helper()
	s, versions, err := openStore(dir, slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	f := newFolderState()
	f.restore(versions)
	return s, f
}

// settle lets removals become final, and returns the UID of the first pod.
func settle(f *folderState, files folder, now *time.Time) (uid string) {
	for range 2 {
		*now = now.Add(time.Minute)
		f.update(files.scan(), *now, *now)
	}
	for _, pod := range catalog.Identified[v1.Pod](f.objects()) {
		return string(pod.UID) + " " + pod.CreationTimestamp.UTC().String()
	}
	return ""
}

func TestObjectKeepsItsIdentityForAsLongAsItExists(t *testing.T) {
	dir, now := t.TempDir(), time.Unix(1e9, 0)
	s, f := restarted(t, dir)
	first := settle(f, folder{"a": pods("web:1")}, &now)
	for _, files := range []folder{{"a": pods("web:1")}, {"a": pods("web:2")}, {"b": pods("web:2")}, {"b": broken}} {
		if err := s.save(f.versions()); err != nil {
			t.Fatal(err)
		}
		s, f = restarted(t, dir)
		if got := settle(f, files, &now); got != first {
			t.Fatalf("with %v, %s became %s", files, first, got)
		}
	}
	settle(f, nil, &now)
	if back := settle(f, folder{"a": pods("web:1")}, &now); back[:36] == first[:36] {
		t.Errorf("after its removal, it came back as %s", back)
	}
}

func TestRenameThatCannotBeSavedKeepsTheOldRecord(t *testing.T) {
	dir, now := t.TempDir(), time.Unix(1e9, 0)
	s, f := restarted(t, dir)
	first := settle(f, folder{"a": pods("web:1"), "gone": pods("www:1")}, &now)
	obstacle := filepath.Join(dir, recordName("b")+state.Draft)
	if err := errors.Join(s.save(f.versions()), os.MkdirAll(obstacle+"/in", 0o700)); err != nil {
		t.Fatal(err)
	}
	want := func(text string) {
		t.Helper()
		_, saved := restarted(t, dir)
		if got := summary(saved.snapshot(now)); got != text || settle(saved, folder{"b": pods("web:1")}, &now) != first {
			t.Fatalf("saved: got %q, want %q with its UID", got, text)
		}
	}
	if settle(f, folder{"b": pods("web:1")}, &now); s.save(f.versions()) == nil {
		t.Fatal("it was saved")
	}
	want("web:1@a | a=Stale")
	if err := errors.Join(os.RemoveAll(obstacle), s.save(f.versions())); err != nil {
		t.Fatal(err)
	}
	want("web:1@b | b=Stale")
}

// FuzzSavedFile wants a record either refused for its content, or whole after it is saved again.
func FuzzSavedFile(f *testing.F) {
	paths, _ := filepath.Glob("testdata/format1/*")
	for _, path := range paths {
		data, _ := os.ReadFile(path)
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		v, err := decodeRecord("", data)
		if state.Unreadable(err) {
			t.Fatal(err)
		} else if err != nil {
			return
		}
		restored := newFolderState()
		restored.restore([]version{v})
		restored.snapshot(time.Time{})
		if data, err = encodeRecord(v); err != nil {
			return // as for a year past 9999, which the store reports
		}
		if again, err := decodeRecord("", data); err != nil || len(again.objects) != len(v.objects) {
			t.Fatalf("%s does not open again: %v", data, err)
		}
	})
}

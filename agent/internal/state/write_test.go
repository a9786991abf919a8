package state_test

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"podherd/agent/internal/state"
)

var writers = map[string]func(string, []byte) error{"Write": state.Write, "Replace": state.Replace}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantContent(t *testing.T, path, want string) {
	t.Helper()
	if got, err := os.ReadFile(path); err != nil || string(got) != want {
		t.Errorf("%s holds %q (error %v), want %q", path, got, err, want)
	}
}

func wantGone(t *testing.T, path string) {
	t.Helper()
	if _, err := os.Lstat(path); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("%s is still there (error %v)", path, err)
	}
}

func TestWriteLeavesOnePrivateFile(t *testing.T) {
	for name, write := range writers {
		for situation, existing := range map[string][]string{
			"new":           nil,
			"existing":      {"state"},
			"after a crash": {"state", "state" + state.Draft},
		} {
			t.Run(name+"/"+situation, func(t *testing.T) {
				dir := t.TempDir()
				for _, file := range existing {
					must(t, os.WriteFile(filepath.Join(dir, file), []byte("something longer"), 0o600))
				}
				path := filepath.Join(dir, "state")
				must(t, write(path, []byte("new")))
				wantContent(t, path, "new")
				wantGone(t, path+state.Draft)
				info, err := os.Stat(path)
				must(t, err)
				if info.Mode() != 0o600 {
					t.Errorf("mode is %v, want 0600", info.Mode())
				}
			})
		}
	}
}

func TestWriteNeverTouchesTheOldContent(t *testing.T) {
	for name, write := range writers {
		t.Run(name, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), "state")
			must(t, write(path, []byte("old")))
			must(t, os.Link(path, path+".held")) // as a reader's open file would
			must(t, write(path, []byte("new")))
			wantContent(t, path+".held", "old")

			must(t, os.MkdirAll(filepath.Join(path+state.Draft, "obstacle"), 0o700))
			if write(path, []byte("newer")) == nil {
				t.Error("no error although the draft cannot be written")
			}
			wantContent(t, path, "new")
		})
	}
}

func TestFailedWriteLeavesNoDraft(t *testing.T) {
	for name, write := range writers {
		for _, target := range []string{"folder", "folder/dangling/state"} {
			dir := t.TempDir()
			must(t, os.Mkdir(filepath.Join(dir, "folder"), 0o700))
			must(t, os.Symlink("nowhere", filepath.Join(dir, "folder/dangling")))
			path := filepath.Join(dir, target)
			if write(path, []byte("new")) == nil {
				t.Errorf("%s(%s) gave no error", name, target)
			}
			wantGone(t, path+state.Draft)
		}
	}
}

func TestRemove(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "state")
	must(t, state.Write(path, nil))
	if state.Remove(dir) == nil {
		t.Error("no error for a folder that is not empty")
	}
	for _, target := range []string{path, path, filepath.Join(dir, "missing", "state")} {
		must(t, state.Remove(target))
		wantGone(t, target)
	}
}

func TestMakeDir(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "state", "pods")
	must(t, state.MakeDir(dir))
	must(t, state.Write(filepath.Join(dir, "pod"), []byte("kept")))
	must(t, state.MakeDir(dir))
	wantContent(t, filepath.Join(dir, "pod"), "kept")
	info, err := os.Stat(dir)
	must(t, err)
	if info.Mode().Perm() != 0o700 {
		t.Errorf("mode is %v, want 0700", info.Mode())
	}
	if state.MakeDir(filepath.Join(dir, "pod")) == nil {
		t.Error("no error although a file is in the way")
	}
}

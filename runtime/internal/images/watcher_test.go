package images

import (
	"os"
	"path/filepath"
	"testing"
	"time"
)

func TestWatcherFollowsAFolderThatIsMadeLater(t *testing.T) {
	top, aside := t.TempDir(), t.TempDir()
	dir := filepath.Join(top, "podherd", "images")
	w := newWatcher()
	defer w.close()
	for _, change := range []func() error{
		func() error { return os.Mkdir(filepath.Dir(dir), 0o700) },
		func() error { return os.Mkdir(dir, 0o700) },
		func() error { return os.Symlink("elsewhere", filepath.Join(dir, "a.tar")) },
		// An archive that is taken away and put back is imported again.
		func() error { return os.Rename(filepath.Join(dir, "a.tar"), filepath.Join(aside, "a.tar")) },
		func() error { return os.Rename(filepath.Join(aside, "a.tar"), filepath.Join(dir, "a.tar")) },
		func() error { return os.Remove(filepath.Join(dir, "a.tar")) },
	} {
		if !w.watch(dir) {
			t.Fatal("cannot watch")
		}
		if err := change(); err != nil {
			t.Fatal(err)
		}
		select {
		case <-w.changed:
		case <-time.After(time.Minute):
			t.Fatal("a change went unnoticed")
		}
	}
}

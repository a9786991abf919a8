package volumes

import (
	"errors"
	"os"
	"sync"
	"testing"

	"golang.org/x/sys/unix"
)

func TestSubPathStaysInsideWhileAFolderAndALinkSwap(t *testing.T) {
	volume, outside := t.TempDir(), t.TempDir()
	if err := errors.Join(os.Mkdir(volume+"/a", 0o755), os.Symlink(outside, volume+"/b")); err != nil {
		t.Fatal(err)
	}
	var swapper sync.WaitGroup
	done := make(chan struct{})
	swapper.Go(func() {
		for {
			select {
			case <-done:
				return
			default:
				_ = unix.Renameat2(unix.AT_FDCWD, volume+"/a", unix.AT_FDCWD, volume+"/b", unix.RENAME_EXCHANGE)
			}
		}
	})
	for opened := 0; opened < 500; {
		if fd, _, err := openInside(volume, "a/inner", true); err == nil {
			opened++
			if place, _ := os.Readlink(fdPath(fd)); Within(place, outside) {
				t.Errorf("opened %s", place)
			}
			_ = unix.Close(fd)
		}
	}
	close(done)
	swapper.Wait()
	if made, _ := os.ReadDir(outside); len(made) > 0 {
		t.Errorf("made %v outside", made)
	}
}

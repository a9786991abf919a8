package volumes

import (
	"errors"
	"os"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"

	"podherd/runtime/internal/podconfig"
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

func TestSubPathExprIsBounded(t *testing.T) {
	var env podconfig.Env
	env.Set("A", strings.Repeat("x", 100_000))
	if _, err := subPath(v1.VolumeMount{SubPathExpr: strings.Repeat("$(A)", 1500)}, &env); err == nil || !strings.Contains(err.Error(), "longer than 4096") {
		t.Errorf("got %v", err)
	}
}

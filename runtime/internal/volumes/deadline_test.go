package volumes

import (
	"io/fs"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
)

func TestADeadMountFailsEachTryAndHoldsOneThread(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var calls atomic.Int32
		back := make(chan struct{})
		stat := func(string) (fs.FileInfo, error) {
			calls.Add(1)
			<-back
			return nil, fs.ErrNotExist
		}
		for range 3 {
			if err := reach(t.Context(), "/mnt/nas", stat); err == nil || !strings.Contains(err.Error(), "/mnt/nas did not answer") {
				t.Errorf("on a dead mount: %v", err)
			}
		}
		if calls.Load() != 1 {
			t.Errorf("%d calls hang, want 1", calls.Load())
		}
		close(back)
		if err := reach(t.Context(), "/mnt/nas", stat); err != nil {
			t.Errorf("once it answers: %v", err)
		}
	})
}

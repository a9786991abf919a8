package deadline

import (
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/moby/sys/mountinfo"
)

func newCalls() *calls {
	return &calls{mountTable: func() ([]*mountinfo.Info, error) {
		return []*mountinfo.Info{
			{Mountpoint: "/", FSType: "nfs"}, {Mountpoint: "/srv", FSType: "ext4"},
			{Mountpoint: "/mnt/nas", FSType: "nfs4"}, {Mountpoint: "/mnt/nas/other", FSType: "fuse.sshfs"},
		}, nil
	}}
}

// deadMount is work that hangs until the mount is back.
type deadMount struct {
	threads atomic.Int32
	back    chan struct{}
}

func (m *deadMount) work(Step) error {
	m.threads.Add(1)
	<-m.back
	return nil
}

func succeed(Step) error { return nil }

func TestDeadMountFailsEachTryAndTakesOneThread(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cs, nas := newCalls(), &deadMount{back: make(chan struct{})}
		for range 3 {
			var pods sync.WaitGroup
			for _, path := range []string{"/mnt/nas", "/mnt/nas/a", "/mnt/nas/a", "/mnt/nas/b"} {
				pods.Go(func() {
					if err := cs.run(t.Context(), At(path), nas.work); err == nil || !strings.HasPrefix(err.Error(), path+" did not answer within 10s") {
						t.Errorf("%s: %v", path, err)
					}
				})
			}
			pods.Wait()
		}
		if got := nas.threads.Load(); got != 1 {
			t.Errorf("%d calls hang, want 1", got)
		}
		close(nas.back)
		synctest.Wait()
		if err := cs.run(t.Context(), At("/mnt/nas/a"), succeed); err != nil {
			t.Errorf("once it is back: %v", err)
		}
	})
}

func TestHungCallDelaysNoOtherMount(t *testing.T) {
	for hung, other := range map[string]string{
		"/mnt/nas/a": "/mnt/nas/other/a",
		"/mnt/nas/b": "unmount /mnt/nas",
		"/srv/link":  "/srv/data",
		"/link":      "/data",
	} {
		synctest.Test(t, func(t *testing.T) {
			cs, mount := newCalls(), &deadMount{back: make(chan struct{})}
			defer close(mount.back)
			if cs.run(t.Context(), At(hung), mount.work) == nil {
				t.Fatalf("%s did not time out", hung)
			}
			began := time.Now()
			if err := cs.run(t.Context(), At(other), succeed); err != nil || time.Since(began) > 0 {
				t.Errorf("while %s hangs, %s took %v: %v", hung, other, time.Since(began), err)
			}
		})
	}
}

func TestLongWorkThatMakesProgressNeverTimesOut(t *testing.T) {
	for _, exclusive := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			cs, long := newCalls(), At("/mnt/nas/a")
			long.Exclusive = exclusive
			var done atomic.Bool
			var chown sync.WaitGroup
			defer chown.Wait()
			chown.Go(func() {
				if err := cs.run(t.Context(), long, func(step Step) (err error) {
					for i := 0; i < 100 && err == nil; i++ {
						err = step()
						time.Sleep(callTimeout - 2*time.Second)
					}
					done.Store(true)
					return err
				}); err != nil {
					t.Error(err)
				}
			})
			synctest.Wait()
			if err := cs.run(t.Context(), At("/mnt/nas/b"), succeed); err != nil || done.Load() {
				t.Errorf("a call beside it waited, or failed: %v", err)
			}
			if err := cs.run(t.Context(), At("/mnt/nas/a"), succeed); err != nil || done.Load() != exclusive {
				t.Errorf("exclusive %v: a call at its path waited: %v; error: %v", exclusive, done.Load(), err)
			}
		})
	}
}

func TestWorkLearnsThatItsCallerHasLeft(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		late := make(chan error)
		err := newCalls().run(t.Context(), At("/mnt/nas"), func(step Step) error {
			time.Sleep(time.Hour)
			late <- step()
			return nil
		})
		if stepErr := <-late; err == nil || !errors.Is(stepErr, context.Canceled) {
			t.Errorf("the caller got %v, and the late step %v", err, stepErr)
		}
	})
}

func TestNewMountInThePlaceOfADeadOneIsUsed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var id atomic.Int32
		id.Store(30)
		cs := &calls{mountTable: func() ([]*mountinfo.Info, error) {
			return []*mountinfo.Info{{ID: 1, Mountpoint: "/"}, {ID: int(id.Load()), Mountpoint: "/mnt/nas", FSType: "nfs4"}}, nil
		}}
		nas := &deadMount{back: make(chan struct{})}
		defer close(nas.back)
		for range 2 {
			if cs.run(t.Context(), At("/mnt/nas/a"), nas.work) == nil || cs.run(t.Context(), At("/mnt/nas/a"), succeed) == nil {
				t.Fatal("a call on the dead mount succeeded")
			}
			id.Add(1)
			for _, path := range []string{"/mnt/nas/a", "/mnt/nas/b"} {
				if err := cs.run(t.Context(), At(path), succeed); err != nil {
					t.Errorf("on the new mount: %v", err)
				}
			}
		}
	})
}

func TestWhichFilesystemsAreRemote(t *testing.T) {
	for fsType, want := range map[string]bool{
		"nfs4": true, "virtiofs": true, "afs": true, "fuse.sshfs": true, "fuseblk": true, "ext4": false, "nfsd": false, "fusectl": false, "": false,
	} {
		if IsRemote(fsType) != want {
			t.Errorf("%q: want %v", fsType, want)
		}
	}
}

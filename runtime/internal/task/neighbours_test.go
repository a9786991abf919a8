package task

import (
	"context"
	"encoding/binary"
	"errors"
	"net"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sys/unix"
)

// shareOne puts pods into one shim, and returns their containers.
func shareOne(t *testing.T, table *shimTable, uids ...string) (ids []string) {
	t.Helper()
	for _, uid := range uids {
		id, _ := placePod(t, table, Sharing{PodsPerShim: 16}, uid)
		hold(table, id)
		ids = append(ids, id)
	}
	return ids
}

func wantRestartIn(t *testing.T, table *shimTable, uid string, want verdict) {
	t.Helper()
	table.remove(ID(uid, "web", 0))
	if _, got := placePod(t, table, Sharing{PodsPerShim: 16}, uid); got != want {
		t.Errorf("the next container of %s: got verdict %d, want %d", uid, got, want)
	}
}

func TestOnlyThePodWhoseLaunchHangsIsSetApart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var table shimTable
		ids := shareOne(t, &table, "first", "hangs", "waits")
		hangs, waits := ids[1], ids[2]
		for _, id := range ids[1:] {
			began := time.Now()
			err := table.limitLaunch(t.Context(), id, func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() }, func() bool { return id == hangs })
			if !errors.Is(err, errLaunchDeadline) || time.Since(began) != sharedLaunchTimeout {
				t.Fatalf("got %v after %v", err, time.Since(began))
			}
		}
		if !table.probesPaused(hangs) || table.probesPaused(waits) {
			t.Error("the probes that pause are not just those of the container whose launch hung")
		}
		if time.Sleep(probePause); table.probesPaused(hangs) {
			t.Error("the pause does not end")
		}
		wantRestartIn(t, &table, "hangs", useOwnShim)
		wantRestartIn(t, &table, "waits", joinShim)
	})
}

func TestACreateThatTimedOutIsNotRepeatedInASharedShim(t *testing.T) {
	tasks := &Tasks{Config: Config{Dir: t.TempDir()}}
	ids := shareOne(t, &tasks.table, "first", "hung", "crashed")
	if err := errors.Join(os.Mkdir(tasks.dir(ids[1]), 0o700), os.WriteFile(tasks.createTimeoutMarker(ids[1]), nil, 0o600)); err != nil {
		t.Fatal(err)
	}
	if err := errors.Join(tasks.leaveShim(ids[1]), tasks.leaveShim(ids[2])); err != nil {
		t.Fatal(err)
	}
	wantRestartIn(t, &tasks.table, "hung", useOwnShim)
	wantRestartIn(t, &tasks.table, "crashed", joinShim)
}

func TestWhenAShimWithOtherPodsMayBeKilled(t *testing.T) {
	t.Chdir(t.TempDir()) // a socket's path must be short
	var tasks Tasks
	id := shareOne(t, &tasks.table, "leaver", "neighbour")[0]
	want := func(what string, want bool, change func(*sharedShim)) {
		t.Helper()
		tasks.table.update(id, change)
		if may, neighbours := tasks.MayKillShim(t.Context(), id); may != want || neighbours != 1 {
			t.Errorf("%s: got %v and %d neighbours", what, may, neighbours)
		}
	}
	want("it cannot be asked", false, func(s *sharedShim) { s.process.socket = "shim" })
	want("it has long been blocked", true, func(s *sharedShim) { s.blockedSince = s.blockedSince.Add(-blockedTimeout) })
	tasks.SetInGracePeriod("neighbour", true)
	want("but its other pod is stopping", false, func(*sharedShim) {})
	tasks.SetInGracePeriod("neighbour", false)

	silent, err := new(net.ListenConfig).Listen(t.Context(), "unix", "shim")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = silent.Close() }()
	want("it is frozen", true, func(s *sharedShim) { s.blockedSince = time.Time{} })
}

func TestAWatchIsWokenEvenIfItsFileHasLostItsName(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "cgroup.events")
		watch, err := unix.InotifyInit1(unix.IN_NONBLOCK)
		if err := errors.Join(err, os.WriteFile(path, nil, 0o444)); err != nil {
			t.Fatal(err)
		}
		defer func() { _ = unix.Close(watch) }()
		modifyLater(path)()
		_, err = unix.InotifyAddWatch(watch, path, unix.IN_MODIFY)
		if err := errors.Join(err, os.Remove(path)); err != nil {
			t.Fatal(err)
		}
		time.Sleep(2 * watchDelay)
		event := make([]byte, unix.SizeofInotifyEvent)
		if _, err := unix.Read(watch, event); err != nil || binary.NativeEndian.Uint32(event[4:]) != unix.IN_MODIFY {
			t.Errorf("got %v, %v", event, err)
		}
	})
}

package disk

import (
	"context"
	"log/slog"
	"math"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"

	"podherd/internal/diskspace"
)

func emptyDisk(bytes, inodes int64) diskspace.Disk {
	size := diskspace.Room{Bytes: bytes, Inodes: inodes}
	return diskspace.Disk{Size: size, Free: size}
}

func TestReserveFitsTheDisk(t *testing.T) {
	inMemory := emptyDisk(8<<30, 1e6)
	inMemory.InMemory = true
	for name, c := range map[string]struct {
		disk  diskspace.Disk
		files int
		bytes int64
	}{
		"large":      {emptyDisk(1<<40, 1e7), 512, 64 << 20},
		"unlimited":  {emptyDisk(math.MaxInt64, math.MaxInt64), 512, 64 << 20},
		"small":      {emptyDisk(256<<20, 1e5), 512, 8 << 20},
		"tiny":       {emptyDisk(16<<20, 1e5), 128, 512 << 10},
		"few inodes": {emptyDisk(256<<20, 1024), 64, 8 << 20},
		"in memory":  {inMemory, 512, 16 << 20},
	} {
		if files, size := reserveFor(c.disk); files != c.files || int64(files)*size != c.bytes {
			t.Errorf("%s: got %d files of %d bytes, want %d that hold %d", name, files, size, c.files, c.bytes)
		}
	}
}

func TestHalfOfTheReserveIsOnlyForRemovals(t *testing.T) {
	dir, disk := t.TempDir(), emptyDisk(32<<20, 512)
	r := openReserve(dir)
	want := func(when string, count int) {
		t.Helper()
		if files, err := os.ReadDir(dir); err != nil || len(files) != count {
			t.Fatalf("%s: got %d files (%v), want %d", when, len(files), err, count)
		}
	}
	for range 100 {
		if _, _, err := r.grow(disk); err != nil {
			t.Fatal(err)
		}
	}
	want("at first", 32)
	shrink := func(forRemoval bool) {
		for range 100 {
			r.shrink(forRemoval)
		}
	}
	shrink(false)
	want("after starts", 16)
	r = openReserve(dir)
	shrink(false)
	want("after the starts that follow a reboot", 4)
	shrink(true)
	want("after removals", 0)

	disk.Free = roomForEdit
	if grown, complete, err := r.grow(disk); grown || complete || err != nil {
		t.Fatalf("with only an edit's room free: grown %v, complete %v, %v", grown, complete, err)
	}
}

func TestConditionFollowsFailedSaves(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var condition v1.NodeCondition
		var events []string
		var mu sync.Mutex
		g := New(Config{
			StateDir: t.TempDir(), Logger: slog.New(slog.DiscardHandler), SetCondition: func(c v1.NodeCondition) { mu.Lock(); condition = c; mu.Unlock() },
			Record: func(_, reason, _ string) { mu.Lock(); events = append(events, reason); mu.Unlock() },
		})
		after := func(wait time.Duration) (v1.NodeCondition, []string) {
			time.Sleep(wait)
			synctest.Wait()
			mu.Lock()
			defer mu.Unlock()
			return condition, slices.Clone(events)
		}
		g.reserve.held = maxFiles // making it is not this test's subject
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		go g.Run(ctx)
		for range 5 {
			g.SaveFailed(syscall.EIO)
			if condition, _ := after(time.Second); condition.Status != v1.ConditionTrue || !strings.Contains(condition.Message, syscall.EIO.Error()) {
				t.Fatalf("while saves fail: got %+v", condition)
			}
		}
		last, recorded := after(time.Minute)
		if want := []string{"StateUnwritable", "StateWritable"}; last.Status != v1.ConditionFalse || !slices.Equal(recorded, want) {
			t.Fatalf("afterwards: got %+v and the events %v, want %v", last, recorded, want)
		}
	})
}

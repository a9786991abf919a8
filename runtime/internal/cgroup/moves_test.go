package cgroup

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestMovesLastOnlyWhileOneIsExpected(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var m Moves
		var count atomic.Int64
		move := func() { count.Add(1) }
		want := func(when string, after time.Duration, moves int64) {
			t.Helper()
			time.Sleep(after)
			if got := count.Swap(0); got != moves {
				t.Errorf("%s: %d moves, want %d", when, got, moves)
			}
		}
		var first, second atomic.Bool
		m.expect(move, first.Load)
		m.expect(move, second.Load)
		want("two starts", 10*time.Millisecond, 3)
		first.Store(true)
		want("one is left", 8*time.Millisecond, 2)
		second.Store(true)
		want("none is left", time.Minute, 0)
		m.expect(move, func() bool { return false })
		want("a start that hangs", time.Minute, 25)
	})
}

func TestOwnPath(t *testing.T) {
	const hybrid = "3:cpu,cpuacct:/other\n2:pids:/system.slice/a:b.service\n0::/unified\n"
	for _, story := range []struct {
		membership string
		v2         bool
		want       string // empty if none is found
	}{
		{hybrid, false, "/system.slice/a:b.service"},
		{"0::/system.slice/podherd.service\n", true, "/system.slice/podherd.service"},
		{"1:memory:/\n0::/\n", false, ""},
		{"0::/../outside\n", true, ""},
		{"", true, ""},
	} {
		if path, found := ownPath(story.membership, story.v2); found != (story.want != "") || found && path != story.want {
			t.Errorf("%+v: got %q, %v", story, path, found)
		}
	}
}

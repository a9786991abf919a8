package cgroup

import (
	"fmt"
	"testing"
	"testing/fstest"
	"testing/synctest"
	"time"
)

func TestAKillExplainsOnlyTheExitsAtItsTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		root := fstest.MapFS{}
		k := Driver{Systemd: true, V2: true, Memory: true}.CountOOMKills()
		k.root = root
		count := func(kills int) {
			root["podherd.slice/podherd-poda.slice/memory.events"] = &fstest.MapFile{Data: fmt.Appendf(nil, "max 0\noom 0\noom_kill %d\noom_group_kill 9\n", kills)}
		}
		want := func(what string, explained bool) {
			t.Helper()
			if got := k.Explain("a", time.Now()); got != explained {
				t.Errorf("%s: explained is %t", what, got)
			}
		}
		count(2)
		k.Watch("a")
		want("kills from before the watch", false)
		count(5)
		k.Watch("a")
		want("a kill", true)
		want("another container of the same kill", true)
		time.Sleep(2 * time.Second)
		want("a later exit", false)

		k.Forget("a")
		count(0)
		k.Watch("a")
		count(1)
		want("a kill in the next sandbox", true)
	})
}

package network

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestOnlyAVethThatStaysWrongCausesACheck(t *testing.T) {
	const bridge, mtu = 7, 1500
	made, attached := vethChange{mtu: mtu}, vethChange{up: true, master: bridge, mtu: mtu}
	for name, story := range map[string]struct {
		changes []vethChange
		checks  int64
	}{
		"it is attached":          {[]vethChange{made, {master: bridge, mtu: mtu}, attached, attached}, 0},
		"its attach stops":        {[]vethChange{made, {master: bridge, mtu: mtu}}, 1},
		"it is set down":          {[]vethChange{attached, {master: bridge, mtu: mtu}}, 1},
		"it leaves the bridge":    {[]vethChange{attached, {up: true, mtu: mtu}}, 1},
		"it joins another bridge": {[]vethChange{attached, {up: true, master: 8, mtu: mtu}}, 1},
		"its MTU changes":         {[]vethChange{attached, {up: true, master: bridge, mtu: 900}}, 1},
		"it is deleted":           {[]vethChange{made, {deleted: true, up: true, master: bridge, mtu: mtu}}, 1},
	} {
		synctest.Test(t, func(t *testing.T) {
			var checks atomic.Int64
			veths := unsettledVeths{}
			for _, c := range story.changes {
				veths.note(c, bridge, mtu, func() { checks.Add(1) })
				time.Sleep(10 * time.Millisecond)
			}
			if time.Sleep(time.Second); checks.Load() != story.checks {
				t.Errorf("%s: %d checks, want %d", name, checks.Load(), story.checks)
			}
		})
	}
}

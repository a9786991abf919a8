package cgroup

import (
	"testing"
	"testing/fstest"
)

func TestOOMKills(t *testing.T) {
	files := fstest.MapFS{
		"memory/podherd/poda-b/c/memory.oom_control":                       {Data: []byte("oom_kill_disable 0\nunder_oom 0\noom_kill 2\n")},
		"podherd.slice/podherd-poda_b.slice/podherd-c.scope/memory.events": {Data: []byte("oom 5\noom_kill 2\noom_group_kill 0\n")},
	}
	for _, d := range []Driver{{}, {V2: true, Systemd: true}} {
		if got, gone := d.oomKills(files, "a-b", "c"), d.oomKills(files, "a-b", "gone"); got != 2 || gone != 0 {
			t.Errorf("%+v: got %d, and %d for one that has gone", d, got, gone)
		}
	}
}

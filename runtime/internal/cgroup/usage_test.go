package cgroup

import (
	"testing"
	"testing/fstest"
	"time"
)

func TestUsage(t *testing.T) {
	const scope = "podherd.slice/podherd-poda_b.slice/podherd-c.scope/"
	files := fstest.MapFS{}
	for name, text := range map[string]string{
		"cpuacct/podherd/poda-b/c/cpuacct.usage":        "1500000000\n",
		"memory/podherd/poda-b/c/memory.usage_in_bytes": "9000\n",
		"memory/podherd/poda-b/c/memory.stat":           "inactive_file 1\ntotal_inactive_file 2000\n",
		scope + "cpu.stat":                              "usage_usec 1500000\nuser_usec 7\n",
		scope + "memory.current":                        "9000\n",
		scope + "memory.stat":                           "active_file 5\ninactive_file 2000\n",
	} {
		files[name] = &fstest.MapFile{Data: []byte(text)}
	}
	for _, d := range []Driver{{Memory: true}, {Memory: true, V2: true, Systemd: true}} {
		if got, err := d.usage(files, "a-b", "c"); err != nil || got != (Usage{1500 * time.Millisecond, 7000}) {
			t.Errorf("%+v: got %+v, %v", d, got, err)
		}
		if _, err := d.usage(files, "a-b", "gone"); err == nil {
			t.Errorf("%+v: a missing cgroup was measured", d)
		}
	}
}

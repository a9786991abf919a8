package cgroup

import (
	"testing"
	"testing/fstest"
)

func TestPodMemoryLeavesOutCaches(t *testing.T) {
	root := fstest.MapFS{
		"podherd/podu1/memory.stat":        {Data: []byte("active_anon 100\ninactive_anon 20\nactive_file 5000\nslab_reclaimable 700\npagetables 3\n")},
		"podherd/memory.stat":              {Data: []byte("active_anon 400\ninactive_file 9000\n")},
		"memory/podherd/podu1/memory.stat": {Data: []byte("active_anon 1\ntotal_active_anon 100\ntotal_active_file 5000\ntotal_unevictable 7\n")},
	}
	for _, c := range []struct {
		v2   bool
		uid  string
		want int64
	}{{true, "u1", 123}, {true, "", 400}, {false, "u1", 107}} {
		if got, err := (Driver{V2: c.v2}).podMemory(root, c.uid); got != c.want || err != nil {
			t.Errorf("v2 %t, pod %q: got %d, %v; want %d", c.v2, c.uid, got, err, c.want)
		}
	}
}

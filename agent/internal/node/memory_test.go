package node

import (
	"testing"
	"testing/fstest"
)

func TestMemoryUseIsThatOfTheRootCgroup(t *testing.T) {
	const v2 = "anon 300\nfile 500\nfile_mapped 7\ninactive_anon 9\ninactive_file 200\n"
	for name, c := range map[string]struct {
		cgroup map[string]string
		want   MemoryUse
	}{
		"v1":                {map[string]string{"memory/memory.usage_in_bytes": "900\n", "memory/memory.stat": "inactive_file 1\ntotal_rss_huge 2\ntotal_rss 300\ntotal_inactive_file 200\n"}, MemoryUse{8192, 900, 700, 300}},
		"v2":                {map[string]string{"memory.stat": v2}, MemoryUse{8192, 800, 600, 300}},
		"v2 in a container": {map[string]string{"memory.stat": v2, "memory.current": "900\n"}, MemoryUse{8192, 900, 700, 300}},
		"no memory cgroup":  {nil, MemoryUse{8192, 3072, 3072, 1024}},
	} {
		root := fstest.MapFS{"proc/meminfo": {Data: []byte("MemTotal: 8 kB\nMemAvailable: 5 kB\nAnonPages: 1 kB\n")}}
		for file, text := range c.cgroup {
			root["sys/fs/cgroup/"+file] = &fstest.MapFile{Data: []byte(text)}
		}
		if got, err := readMemoryUse(root); got != c.want || err != nil {
			t.Errorf("%s: got %+v and %v, want %+v", name, got, err, c.want)
		}
	}
	if _, err := readMemoryUse(fstest.MapFS{}); err == nil {
		t.Error("a machine that cannot be read has a figure")
	}
}

package cgroup

import (
	"reflect"
	"testing"
	"testing/fstest"
	"time"

	"podherd/internal/psi"
)

func TestStats(t *testing.T) {
	const v1, v2 = "/podherd/poda/c/", "podherd/poda/c/"
	files := fstest.MapFS{}
	for name, text := range map[string]string{
		"cpuacct" + v1 + "cpuacct.usage":                           "1500000000\n",
		"cpu" + v1 + "cpu.stat":                                    "nr_periods 10\nnr_throttled 4\nthrottled_time 2000000\n",
		"memory" + v1 + "memory.usage_in_bytes":                    "9000\n",
		"memory" + v1 + "memory.stat":                              "rss 1\ntotal_cache 3000\ntotal_rss_huge 2\ntotal_rss 5000\ntotal_pgfault 8\ntotal_pgmajfault 3\ntotal_inactive_file 2000\n",
		"blkio" + v1 + "blkio.throttle.io_serviced_recursive":      "7:0 Read 0\n7:0 Write 0\n8:0 Read 1\n8:0 Write 2\n8:0 Total 3\nTotal 3\n",
		"blkio" + v1 + "blkio.throttle.io_service_bytes_recursive": "7:0 Read 0\n7:0 Write 0\n8:0 Read 512\n8:0 Write 4096\nTotal 4608\n",
		v2 + "cpu.stat":                                            "usage_usec 1500000\nnr_periods 10\nnr_throttled 4\nthrottled_usec 2000\n",
		v2 + "memory.current":                                      "9000\n",
		v2 + "memory.stat":                                         "anon_thp 2\nanon 5000\nfile_mapped 1\nfile 3000\ninactive_file 2000\npgfault 8\npgmajfault 3\n",
		v2 + "io.stat":                                             "7:0 \n8:0 rbytes=512 wbytes=4096 rios=1 wios=2 dbytes=0 dios=0\n",
		v2 + "cpu.pressure":                                        "some avg10=0.10 avg60=0.00 avg300=0.00 total=1500\n",
		v2 + "io.pressure":                                         "some avg10=0.00 avg60=0.00 avg300=0.00 total=9\nfull avg10=0.00 avg60=0.00 avg300=0.00 total=4\n",
		"podherd/poda/cpu.stat":                                    "usage_usec 7\n",
	} {
		files[name] = &fstest.MapFile{Data: []byte(text)}
	}
	want := Stats{
		Usage: Usage{1500 * time.Millisecond, 7000}, Path: "/podherd/poda/c", Periods: 10, ThrottledPeriods: 4, Throttled: 2 * time.Millisecond,
		Charged: 9000, RSS: 5000, Cache: 3000, PageFaults: 8, MajorPageFaults: 3, Disks: []DiskIO{{"8:0", 1, 2, 512, 4096}},
	}
	for _, d := range []Driver{{Memory: true}, {Memory: true, V2: true}} {
		if d.V2 {
			want.Stalls = []psi.Stall{{Resource: "cpu", Total: 1500 * time.Microsecond}, {Resource: "io", Total: 9 * time.Microsecond}, {Resource: "io", Full: true, Total: 4 * time.Microsecond}}
		}
		if got, err := d.stats(files, "a", "c"); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%+v: got %+v, %v", d, got, err)
		}
		if _, err := d.stats(files, "gone", ""); err == nil {
			t.Errorf("%+v: a missing cgroup was measured", d)
		}
	}
	if got, err := (Driver{V2: true}).stats(files, "a", ""); err != nil || got.CPU != 7*time.Microsecond {
		t.Errorf("a pod with only its CPU counted: got %+v, %v", got, err)
	}
}

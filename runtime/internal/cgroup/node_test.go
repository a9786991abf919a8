package cgroup

import (
	"testing"
	"testing/fstest"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

func TestNodeLimitsLeaveTheMachineRoom(t *testing.T) {
	const mi = 1 << 20
	offer := func(cpu, memory string) v1.ResourceList {
		return v1.ResourceList{v1.ResourceCPU: resource.MustParse(cpu), v1.ResourceMemory: resource.MustParse(memory)}
	}
	for name, c := range map[string]struct {
		machine     machine
		allocatable v1.ResourceList
		flag        int64
		want        NodeLimits
	}{
		"tiny":         {machine{160 * mi, 1200}, offer("1", "160Mi"), 0, NodeLimits{Limits{Shares: 1024, Memory: 80 * mi, PIDs: 900}, 300}},
		"256 MiB":      {machine{220 * mi, 1600}, offer("1", "220Mi"), 0, NodeLimits{Limits{Shares: 1024, Memory: 113 * mi, PIDs: 1200}, 400}},
		"large":        {machine{65536 * mi, 32768}, offer("16", "64Gi"), 0, NodeLimits{Limits{Shares: 16384, Memory: 64512 * mi, PIDs: 24576}, 8192}},
		"reservations": {machine{4096 * mi, 32768}, offer("1500m", "3Gi"), 100, NodeLimits{Limits{Shares: 1536, Memory: 3072 * mi, PIDs: 24576}, 100}},
		"no limit":     {machine{2000 * mi, 32768}, nil, -1, NodeLimits{Limits{Shares: 1024, Memory: 1804 * mi, PIDs: 24576}, 0}},
		"huge limit":   {machine{2000 * mi, 32768}, nil, 1 << 40, NodeLimits{Limits{Shares: 1024, Memory: 1804 * mi, PIDs: 24576}, 32768}},
	} {
		if got := c.machine.limits(c.allocatable, c.flag); got != c.want {
			t.Errorf("%s: got %+v, want %+v", name, got, c.want)
		}
	}
}

func TestMachineHasTheLeastOfItsProcessLimits(t *testing.T) {
	for cgroupLimit, want := range map[string]int64{"max\n": 11000, "2048\n": 2048} {
		got, err := readMachine(fstest.MapFS{
			"proc/meminfo":                {Data: []byte("MemTotal:   3072 kB\nMemFree:  1 kB\nHugetlb:   2048 kB\n")},
			"proc/sys/kernel/pid_max":     {Data: []byte("4194304\n")},
			"proc/sys/kernel/threads-max": {Data: []byte("11000\n")},
			"sys/fs/cgroup/pids.max":      {Data: []byte(cgroupLimit)},
		})
		if err != nil || got != (machine{memory: 1 << 20, pids: want}) {
			t.Errorf("under a limit of %q: got %+v, %v", cgroupLimit, got, err)
		}
	}
	if got, err := readMachine(fstest.MapFS{}); err == nil {
		t.Errorf("without /proc: got %+v", got)
	}
}

func TestRunningPodsKeepRoomAboveTheEvictionThreshold(t *testing.T) {
	const mi = 1 << 20
	for name, c := range map[string]struct{ workingSet, held, want int64 }{
		"no pods":              {0, 0, 816},
		"mostly caches":        {810, 300, 816},
		"near the limit":       {750, 736, 878},
		"caches above it":      {832, 300, 884},
		"held memory above it": {832, 832, 980},
	} {
		if got := (machine{memory: 960 * mi}).limitThatSpares(816*mi, c.workingSet*mi, c.held*mi); got != c.want*mi {
			t.Errorf("%s: got %d MiB, want %d", name, got/mi, c.want)
		}
	}
}

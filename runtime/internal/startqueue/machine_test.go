package startqueue

import (
	"testing"
)

const mi = 1 << 20

func TestSlotsSuitTheMachine(t *testing.T) {
	for _, c := range []struct {
		machine
		starts, removals int
	}{
		{machine{cpus: 1, memory: 100 * mi}, 1, 1},
		{machine{cpus: 1, memory: 218 * mi}, 1, 1},
		{machine{cpus: 4, memory: 430 * mi}, 3, 3},
		{machine{cpus: 1, memory: 950 * mi}, 4, 7},
		{machine{cpus: 2, memory: 4096 * mi}, 4, 32},
		{machine{cpus: 16, memory: 2048 * mi}, 32, 16},
	} {
		if starts, removals := c.queues(); starts.slots != c.starts || removals.slots != c.removals {
			t.Errorf("%d CPUs and %d MiB: got %d starts and %d removals, want %d and %d", c.cpus, c.memory/mi, starts.slots, removals.slots, c.starts, c.removals)
		}
	}
}

func TestBusy(t *testing.T) {
	const before = "cpu  100 0 100 1000 10 0 0 0 0 0\ncpu0 1 1 1 1 1 1 1 1 0 0\n"
	for name, c := range map[string]struct {
		before, after string
		want          bool
	}{
		"computing":               {before, "cpu  150 0 140 1010 10 0 0 0 0 0\n", true},
		"half idle":               {before, "cpu  150 0 100 1050 10 0 0 0 0 0\n", false},
		"reading its code again":  {before, "cpu  100 0 110 1000 100 0 0 0 0 0\n", true},
		"starved by its host":     {before, "cpu  105 0 100 1005 10 0 0 90 0 0\n", true},
		"a guest counts once":     {before, "cpu  170 0 100 1030 10 0 0 0 70 0\n", false},
		"the first read failed":   {"", "cpu  900 0 100 10 10 0 0 0 0 0\n", false},
		"the second read failed":  {before, "", false},
		"its times never advance": {before, before, false},
	} {
		if got := parseCPU(c.after).busySince(parseCPU(c.before)); got != c.want {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
	if now := readCPU(); now.idle >= now.total {
		t.Errorf("this machine's times are %+v", now)
	}
}

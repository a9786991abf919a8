package startqueue

import (
	"os"
	"runtime"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// memoryPerSlot leaves most of the memory to others: runc, a new shim and their code take about a sixth of this.
	memoryPerSlot = 128 << 20
	// smallMemory is the size below which a machine's memory limits its starts, and not its CPUs.
	smallMemory = 4 * memoryPerSlot
)

type machine struct {
	cpus    int
	memory  int64
	readCPU func() cpuTime
}

// ForThisMachine returns a queue for starts, and one for removals.
func ForThisMachine() (starts, removals *Queue) {
	var info unix.Sysinfo_t
	_ = unix.Sysinfo(&info) // it fails only for a bad address
	return machine{runtime.NumCPU(), int64(info.Totalram) * int64(info.Unit), readCPU}.queues()
}

// queues limits removals by memory alone, since they mostly wait for the kernel and the disk.
func (m machine) queues() (starts, removals *Queue) {
	fit := int(max(1, m.memory/memoryPerSlot))
	if m.memory < smallMemory {
		return m.queue(fit), m.queue(fit)
	}
	return m.queue(max(4, 2*m.cpus)), m.queue(fit)
}

func (m machine) queue(slots int) *Queue {
	q := New(slots)
	q.pace = &pace{readCPU: m.readCPU, longest: 15 * time.Second}
	if m.memory < smallMemory { // it has no room for a mistake, so it counts as slow until calls have shown otherwise
		q.pace.longest = time.Minute
		q.pace.record(q.pace.longest)
	}
	return q
}

// cpuTime is that of all CPUs since the boot. Waiting for a disk is not idle: a machine that is short of memory does little else.
type cpuTime struct{ idle, total uint64 }

// busySince is false if the times are not known.
func (t cpuTime) busySince(before cpuTime) bool {
	return before.total > 0 && t.total > before.total && t.idle-before.idle < (t.total-before.total)/4
}

func readCPU() cpuTime {
	stat, _ := os.ReadFile("/proc/stat") // without it, no machine is busy
	return parseCPU(string(stat))
}

func parseCPU(stat string) (t cpuTime) {
	const idle, steal = 4, 8 // the columns after steal repeat parts of the first two
	line, _, _ := strings.Cut(stat, "\n")
	columns := strings.Fields(line)
	for i := 1; i <= steal && i < len(columns); i++ {
		ticks, _ := strconv.ParseUint(columns[i], 10, 64)
		if t.total += ticks; i == idle {
			t.idle = ticks
		}
	}
	return t
}

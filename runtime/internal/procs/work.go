package procs

import (
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
)

// The fields of a stat file that count page faults and CPU time.
var workFields = []int{7, 9, 11, 12}

// A Meter tells processes that are slow from those that are stuck, by looking at them repeatedly.
type Meter struct{ work int64 }

// AtWork reports whether one of the processes runs, waits for a CPU, or
// waits for a disk and has got further since the last look. On a dead mount it has not.
func (m *Meter) AtWork(pids []int) bool {
	var work int64
	var runnable, blocked bool
	for _, pid := range pids {
		work += sumOfFields(statFields(pid, "stat"), workFields...)
		threads, _ := os.ReadDir(fmt.Sprintf("/proc/%d/task", pid))
		for _, thread := range threads {
			if fields := statFields(pid, "task/"+thread.Name()+"/stat"); len(fields) > 0 {
				runnable, blocked = runnable || fields[0] == "R", blocked || fields[0] == "D"
			}
		}
	}
	further := work != m.work
	m.work = work
	return runnable || blocked && further
}

// WithHelpers adds to processes all that descend from them, except through a child in another PID namespace, such as a container.
func WithHelpers(pids []int) []int {
	return withDescendants(pids, func(pid, parent int) bool { return !slices.Contains(pids, parent) || SharesPIDNamespace(pid) })
}

// WithDescendants adds to processes all that descend from them.
func WithDescendants(pids []int) []int {
	return withDescendants(pids, func(int, int) bool { return true })
}

func withDescendants(pids []int, follow func(pid, parent int) bool) []int {
	children := map[int][]int{}
	for _, pid := range allPIDs() {
		if parent := int(statField(pid, "stat", parentField)); follow(pid, parent) {
			children[parent] = append(children[parent], pid)
		}
	}
	all := slices.Clone(pids)
	for i := 0; i < len(all); i++ {
		all = append(all, children[all[i]]...)
		delete(children, all[i])
	}
	return all
}

// Overloaded reports whether more threads want a CPU or a disk at this moment than the machine has CPUs.
func Overloaded() bool {
	text, _ := os.ReadFile("/proc/stat")
	_, counts, _ := strings.Cut(string(text), "\nprocs_running")
	var running, blocked int
	_, _ = fmt.Sscanf(counts, "%d\nprocs_blocked %d", &running, &blocked)
	return running+blocked > runtime.NumCPU()
}

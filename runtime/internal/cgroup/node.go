package cgroup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	v1 "k8s.io/api/core/v1"
)

// NodeLimits keep pods from taking what the machine itself needs.
type NodeLimits struct {
	// AllPods is for the cgroup above all pods.
	AllPods Limits
	// PodPIDs is how many processes and threads one pod may have. Zero means any number.
	PodPIDs int64
}

// machine is what the kernel has to give.
type machine struct {
	memory int64 // without huge pages
	pids   int64
}

// systemMemory is what pods never get. It must hold the kernel, and the MemoryMin of deploy/systemd/system-slice.conf.
func (m machine) systemMemory() int64 { return min(96<<20+m.memory/20, m.memory/2, 1<<30) }

// MaxPodMemory is the most that all pods together get, whatever the node offers them.
func MaxPodMemory() (int64, error) {
	m, err := readMachine(os.DirFS("/"))
	return m.memory - m.systemMemory(), err
}

// limits takes podMaxPIDs as the flag does: 0 for the default, and less for no limit.
func (m machine) limits(allocatable v1.ResourceList, podMaxPIDs int64) NodeLimits {
	l := NodeLimits{PodPIDs: min(max(podMaxPIDs, 0), m.pids)} // the kernel refuses a number far above pid_max
	if podMaxPIDs == 0 {
		l.PodPIDs = m.pids / 4
	}
	// The last quarter also holds the shims, at about a dozen threads for each pod.
	l.AllPods = Limits{Shares: defaultShares, Memory: m.memory - m.systemMemory(), PIDs: m.pids - m.pids/4}
	if !allocatable.Cpu().IsZero() {
		l.AllPods.Shares = LimitsOf(allocatable, nil).Shares
	}
	if offered := allocatable.Memory().Value(); offered > 0 {
		l.AllPods.Memory = min(l.AllPods.Memory, offered)
	}
	return l
}

// limitThatSpares raises the pods' memory limit if they would be killed or evicted under it, since a restart of
// the agent stops none. held is the part of their working set that the kernel cannot drop, which eviction goes by.
func (m machine) limitThatSpares(limit, workingSet, held int64) int64 {
	if workingSet > limit {
		limit = workingSet + workingSet/16
	}
	if held == 0 {
		return limit
	}
	defaultThreshold := min(m.memory/10, 100<<20) // of memory.available
	return max(limit, held+held/16+defaultThreshold)
}

func readMachine(root fs.FS) (machine, error) {
	// number returns the first one after key, or 0.
	number := func(file, key string) int64 {
		text, _ := fs.ReadFile(root, file)
		_, rest, _ := strings.Cut(string(text), key)
		var n int64
		_, _ = fmt.Sscan(rest, &n) // fails for a limit of "max"
		return n
	}
	// Inside a container, the root cgroup has a limit of its own.
	pids := slices.DeleteFunc([]int64{
		number("proc/sys/kernel/pid_max", ""), number("proc/sys/kernel/threads-max", ""),
		number("sys/fs/cgroup/pids.max", ""), number("sys/fs/cgroup/pids/pids.max", ""),
	}, func(limit int64) bool { return limit <= 0 })
	memory := (number("proc/meminfo", "MemTotal:") - number("proc/meminfo", "Hugetlb:")) << 10
	if len(pids) == 0 || memory <= 0 {
		return machine{}, errors.New("cannot read /proc/meminfo and /proc/sys/kernel/pid_max")
	}
	return machine{memory: memory, pids: slices.Min(pids)}, nil
}

// SetNodeLimits chooses [Driver.Node], and applies it to the pods that are running. It must come
// before any other call. memory and podMaxPIDs are 0 for the default, and the latter is less for no limit.
func (d *Driver) SetNodeLimits(ctx context.Context, allocatable v1.ResourceList, memory, podMaxPIDs int64) error {
	d.Node.AllPods.Shares = defaultShares
	m, err := readMachine(os.DirFS("/"))
	if err != nil {
		return err
	}
	d.Node = m.limits(allocatable, podMaxPIDs)
	d.Node.AllPods.Memory = cmp.Or(memory, d.Node.AllPods.Memory)
	if !d.Memory {
		d.Node.AllPods.Memory = 0
	}
	if !d.PIDs {
		d.Node.AllPods.PIDs, d.Node.PodPIDs = 0, 0
	}
	var raised error
	if usage, err := d.readUsage(newCounters(os.DirFS(mountPoint), d.topPath())); err == nil && d.Memory {
		held, _ := d.PodMemory("") // if that cannot be read, it evicts nobody either
		if limit := m.limitThatSpares(d.Node.AllPods.Memory, usage.Memory, held); limit > d.Node.AllPods.Memory {
			raised = fmt.Errorf("pods use %d MiB of memory, so their limit of %d MiB waits for the agent's next start", usage.Memory>>20, d.Node.AllPods.Memory>>20)
			d.Node.AllPods.Memory = limit
		}
	}
	return errors.Join(raised, d.limitRunningPods(ctx))
}

func (d Driver) limitRunningPods(ctx context.Context) error {
	entries, err := readDir(d.dir("pids", d.topPath()))
	if len(entries) == 0 {
		return err
	}
	if d.Systemd {
		return d.updateSharedUnits(ctx)
	}
	err = d.writeLimits(d.topPath(), d.Node.AllPods)
	for _, entry := range entries {
		if entry.IsDir() && d.PIDs {
			limit := "max"
			if d.Node.PodPIDs > 0 {
				limit = strconv.FormatInt(d.Node.PodPIDs, 10)
			}
			err = errors.Join(err, d.write(filepath.Join(d.topPath(), entry.Name()), "pids", "pids.max", limit))
		}
	}
	return err
}

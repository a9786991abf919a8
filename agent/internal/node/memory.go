package node

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
)

// ClusterMachine measures a Node of a cluster, whose thresholds were chosen for the kubelet's figures.
type ClusterMachine struct{ Machine }

// MemoryUse is in bytes. The WorkingSet is what is Charged, less inactive file cache.
type MemoryUse struct{ Capacity, Charged, WorkingSet, Anonymous int64 }

// Memory is in bytes. File cache that is in use does not count as available.
func (m ClusterMachine) Memory() (Amount, error) {
	use, err := m.MemoryUse()
	return Amount{max(0, use.Capacity-use.WorkingSet), use.Capacity}, err
}

// MemoryUse is that of the root cgroup.
func (ClusterMachine) MemoryUse() (MemoryUse, error) { return readMemoryUse(os.DirFS("/")) }

func readMemoryUse(root fs.FS) (MemoryUse, error) {
	read := func(file string) []byte {
		text, _ := fs.ReadFile(root, file) // one that is missing has none of the numbers
		return append([]byte("\n"), text...)
	}
	var use MemoryUse
	var inactive, files, available int64
	info := read("proc/meminfo")
	err := scanAfter(info, "MemTotal:", &use.Capacity)
	use.Capacity <<= 10

	if stat := read("sys/fs/cgroup/memory.stat"); cmp.Or(scanAfter(stat, "\nanon ", &use.Anonymous), scanAfter(stat, "\nfile ", &files), scanAfter(stat, "\ninactive_file ", &inactive)) == nil {
		if scanAfter(read("sys/fs/cgroup/memory.current"), "", &use.Charged) != nil { // only the root of a container has that file
			use.Charged = use.Anonymous + files
		}
	} else if stat := read("sys/fs/cgroup/memory/memory.stat"); cmp.Or(scanAfter(stat, "\ntotal_rss ", &use.Anonymous), scanAfter(stat, "\ntotal_inactive_file ", &inactive),
		scanAfter(read("sys/fs/cgroup/memory/memory.usage_in_bytes"), "", &use.Charged)) != nil {
		// The memory cgroup is off, or the kernel is too old to count its root.
		err = errors.Join(err, scanAfter(info, "MemAvailable:", &available), scanAfter(info, "AnonPages:", &use.Anonymous))
		use.Charged, use.Anonymous, inactive = use.Capacity-available<<10, use.Anonymous<<10, 0
	}
	use.WorkingSet = max(0, use.Charged-inactive)
	return use, err
}

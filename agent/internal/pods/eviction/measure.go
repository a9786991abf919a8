package eviction

import (
	"cmp"
	"context"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"podherd/agent/internal/node"
)

// measure takes the node's readings, and measures pods for those that are short or due for a sample.
func (l *loop) measure(ctx context.Context) Snapshot {
	s := Snapshot{Readings: l.measureNode(ctx), First: !l.checked}
	need, sampling := needs{}, l.sampling()
	due := slices.DeleteFunc(slices.Clone(s.Readings), func(r Reading) bool { return !sampling.sampleIsDue(l.last.samples, r) })
	for _, r := range due {
		need[r.Signal.condition()] = forSample
	}
	for _, shortage := range l.policy.shortages(s.Readings) {
		need[shortage.Signal.condition()] = forShortage
	}
	s.Pods, s.Stopped = l.measurePods(ctx, need, s.Readings)
	if len(need) > 0 {
		// Measuring pods is slow. The kernel may have killed the cause meanwhile, and a pod may have written more.
		// A reading that got worse waits for the next check, since pods may not have been measured for it.
		again := l.measureNode(ctx)
		for _, r := range due {
			s.Sampled = append(s.Sampled, slices.MinFunc([]Reading{r, r.in(again)}, byAvailable))
		}
		s.Readings = slices.Clone(s.Readings) // the walks keep the first ones
		for i, r := range s.Readings {
			s.Readings[i] = slices.MaxFunc([]Reading{r, r.in(again)}, byAvailable)
		}
	}
	s.Now = time.Since(l.began)
	return s
}

func byAvailable(a, b Reading) int { return cmp.Compare(a.Available, b.Available) }

// needs says why all pods are measured for a condition.
type needs map[v1.NodeConditionType]need

type need int

const (
	noNeed need = iota
	forSample
	forShortage
)

// measureNode leaves out what cannot be measured.
func (l *loop) measureNode(ctx context.Context) (readings []Reading) {
	if memory, err := l.Machine.Memory(); l.note(err) {
		readings = append(readings, l.withinAllocatable(Reading{Signal: Memory, Amount: memory}))
	}
	if pids, err := l.Machine.PIDs(); l.note(err) {
		readings = append(readings, l.withinSharedPIDs(Reading{Signal: PIDs, Amount: pids}))
	}
	if l.imageFolder == "" {
		l.imageFolder, _ = l.Runtime.ImageFolder(ctx) // a lost containerd is reported elsewhere
	}
	return append(readings, l.measureDisks()...)
}

// withinAllocatable lowers the available memory to what pods have left of their share.
func (l *loop) withinAllocatable(memory Reading) Reading {
	// Pods use no more than the whole machine does. If even that leaves plenty, their cgroup need not be read, which is slow.
	worst := memory
	worst.Available = (l.AllocatableMemory - (memory.Capacity - memory.Available)) / 2
	if len(l.policy.shortages([]Reading{worst})) == 0 {
		return memory
	}
	if used, err := l.Runtime.PodMemory(nil); l.note(err) && l.AllocatableMemory-used < memory.Available {
		memory.Available, memory.Reserved = max(0, l.AllocatableMemory-used), max(0, memory.Capacity-l.AllocatableMemory)
		memory.PodsOnly = true
	}
	return memory
}

// withinSharedPIDs returns what pods have left of their shared limit, if that is less than the machine has.
// The limit is then the capacity too: inside a container it can be below a threshold taken from the machine's.
func (l *loop) withinSharedPIDs(machine Reading) Reading {
	if l.SharedPIDs == 0 {
		return machine
	}
	if used, err := l.Runtime.PodPIDs(nil); l.note(err) && l.SharedPIDs-used < machine.Available {
		return Reading{Signal: PIDs, Amount: node.Amount{Available: max(0, l.SharedPIDs-used), Capacity: l.SharedPIDs}, PodsOnly: true}
	}
	return machine
}

func (l *loop) measureDisks() (readings []Reading) {
	holds := map[uint64]Reading{}
	for i, folder := range []string{l.StateDir, l.LogDir, l.imageFolder} {
		if folder == "" {
			continue
		}
		disk, err := l.Machine.Disk(folder)
		if !l.note(err) {
			continue
		}
		held, seen := holds[disk.Device]
		held.EmptyDirs, held.Logs, held.Layers = held.EmptyDirs || i == 0, held.Logs || i == 1, i == 2
		holds[disk.Device] = held
		bytes, inodes := NodeFS, NodeInodes
		if held.Layers {
			bytes, inodes = ImageFS, ImageInodes
		} else if seen {
			continue
		}
		readings = append(readings,
			Reading{Signal: bytes, Amount: disk.Bytes, Folder: folder, Device: disk.Device},
			Reading{Signal: inodes, Amount: disk.Inodes, Folder: folder, Device: disk.Device})
	}
	for i, r := range readings {
		held := holds[r.Device]
		readings[i].EmptyDirs, readings[i].Logs, readings[i].Layers = held.EmptyDirs, held.Logs, held.Layers
	}
	return readings
}

// measurePods measures only what a need or a limit calls for, and leaves out the pods for which that is nothing.
func (l *loop) measurePods(ctx context.Context, need needs, readings []Reading) (pods, stopped []Pod) {
	disk := need[v1.NodeDiskPressure]
	all := slices.DeleteFunc(l.watched(len(need) > 0), func(w watched) bool {
		// One that is overdue is stuck, and another eviction would change nothing.
		return w.Idle && disk == noNeed || w.evicted != nil && time.Now().After(w.overdue)
	})
	walks := l.walkPods(ctx, all, disk, readings)
	for _, w := range all {
		pod := Pod{Pod: w.Pod, Evicted: w.evicted}
		var err error
		if walk := walks[w.Pod.UID]; walk != nil {
			pod.Storage, pod.Partial, err = walk.result(disk != noNeed)
			l.note(err)
		}
		if w.Idle {
			stopped = append(stopped, pod)
			continue
		}
		if need[v1.NodeMemoryPressure] != noNeed {
			pod.Memory, err = l.Runtime.PodMemory(w.Pod)
			l.note(err)
		}
		if need[v1.NodeMemoryPressure] == forShortage && l.policy.of(pod).Final {
			pod.ContainerMemory = l.containerMemory(w.Pod)
		}
		if need[v1.NodePIDPressure] != noNeed {
			pod.PIDs, err = l.Runtime.PodPIDs(w.Pod)
			l.note(err)
		}
		pod.Priority = l.Priority(w.Pod)
		pods = append(pods, pod)
	}
	return pods, stopped
}

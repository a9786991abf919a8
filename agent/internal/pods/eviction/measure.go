package eviction

import (
	"context"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"podherd/agent/internal/node"
	"podherd/runtime"
)

const (
	// walkTimeout bounds the walk of one pod. What it has counted by then is taken as the pod's use.
	walkTimeout = 5 * time.Second
	// A walk that took longer than slowWalk, or that no limit asks for, is not
	// repeated until the disks have changed by a threshold below, or it is walkMaxAge old.
	slowWalk                    = 5 * time.Millisecond
	walkMaxAge                  = time.Minute
	changedBytes, changedInodes = 1 << 20, 1000
)

func (l *loop) measure(ctx context.Context) Snapshot {
	readings := l.measureNode(ctx)
	pods, stopped := l.measurePods(ctx, readings)
	if len(l.policy.shortages(readings)) > 0 {
		// Measuring pods is slow, and the kernel may have killed the cause meanwhile.
		// A reading that got worse waits for the next check, since pods may not have been measured for it.
		again := l.measureNode(ctx)
		readings = slices.Clone(readings) // the walks keep the first ones
		for i, r := range readings {
			if later := r.in(again); later.Available > r.Available {
				readings[i] = later
			}
		}
	}
	return Snapshot{Now: time.Since(l.began), Readings: readings, Pods: pods, Stopped: stopped, First: !l.checked}
}

// measureNode leaves out what cannot be measured.
func (l *loop) measureNode(ctx context.Context) (readings []Reading) {
	if memory, err := l.Machine.Memory(); l.note(err) {
		readings = append(readings, l.withinAllocatable(Reading{Signal: Memory, Amount: memory}))
	}
	if pids, err := l.Machine.PIDs(); l.note(err) {
		readings = append(readings, Reading{Signal: PIDs, Amount: l.withinSharedPIDs(pids)})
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
	}
	return memory
}

// withinSharedPIDs returns what pods have left of their shared limit, if that is less than the machine has.
// The limit is then the capacity too: inside a container it can be below a threshold taken from the machine's.
func (l *loop) withinSharedPIDs(machine node.Amount) node.Amount {
	if l.SharedPIDs == 0 {
		return machine
	}
	if used, err := l.Runtime.PodPIDs(nil); l.note(err) && l.SharedPIDs-used < machine.Available {
		return node.Amount{Available: max(0, l.SharedPIDs-used), Capacity: l.SharedPIDs}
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

// measurePods measures only what a shortage or a limit calls for, and leaves out the pods for which that is nothing.
func (l *loop) measurePods(ctx context.Context, readings []Reading) (pods, stopped []Pod) {
	short := map[v1.NodeConditionType]bool{}
	for _, s := range l.policy.shortages(readings) {
		short[s.Signal.condition()] = true
	}
	walks := map[types.UID]walk{}
	for _, w := range l.watched(len(short) > 0) {
		if w.Idle {
			if short[v1.NodeDiskPressure] {
				walks[w.Pod.UID] = l.walk(ctx, w, true, readings)
				stopped = append(stopped, Pod{Pod: w.Pod, Storage: walks[w.Pod.UID].usage})
			}
			continue
		}
		pod := Pod{Pod: w.Pod, Priority: l.Priority(w.Pod), Evicted: w.evicted}
		if w.evicted != nil && time.Now().After(w.overdue) {
			continue // it is stuck, and another eviction would change nothing
		}
		var err error
		if short[v1.NodeMemoryPressure] {
			pod.Memory, err = l.Runtime.PodMemory(w.Pod)
			l.note(err)
		}
		if short[v1.NodePIDPressure] {
			pod.PIDs, err = l.Runtime.PodPIDs(w.Pod)
			l.note(err)
		}
		if w.limited() || short[v1.NodeDiskPressure] {
			next := l.walk(ctx, w, w.containerLimit || short[v1.NodeDiskPressure], readings)
			walks[w.Pod.UID], pod.Storage = next, next.usage
		}
		pods = append(pods, pod)
	}
	l.walks = walks
	return pods, stopped
}

// walk measures a pod's files, unless the last walk will do.
func (l *loop) walk(ctx context.Context, w watched, all bool, readings []Reading) walk {
	next := walk{pod: w.Pod, all: all, readings: readings, at: time.Now()}
	if last := l.walks[w.Pod.UID]; (!w.limited() || last.took > slowWalk) && last.holdsFor(next) {
		return last
	}
	next.run(ctx, l)
	return next
}

// walk is one measurement of a pod's files.
type walk struct {
	pod      *v1.Pod
	all      bool
	readings []Reading // the node's at that time
	at       time.Time
	took     time.Duration
	usage    runtime.StorageUsage
}

func (w *walk) run(ctx context.Context, l *loop) {
	ctx, cancel := context.WithTimeout(ctx, walkTimeout)
	defer cancel()
	var err error
	w.usage, err = l.Runtime.PodStorage(ctx, w.pod, w.all)
	w.took = time.Since(w.at)
	l.note(err)
}

// holdsFor reports whether w can stand in for the next walk.
func (w *walk) holdsFor(next walk) bool {
	return w.pod == next.pod && w.all == next.all && next.at.Sub(w.at) < walkMaxAge && slices.EqualFunc(w.readings, next.readings, func(a, b Reading) bool {
		change := max(a.Available-b.Available, b.Available-a.Available)
		switch a.Signal.resource() {
		case v1.ResourceEphemeralStorage:
			return change < changedBytes
		case resourceInodes:
			return change < changedInodes
		default:
			return true
		}
	})
}

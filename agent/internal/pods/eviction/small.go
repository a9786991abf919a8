package eviction

import (
	"slices"

	"podherd/agent/internal/node"
)

// The kernel counts the code of running programs as available. So a small machine
// stalls, reading that code again and again, while it still has more than the default threshold.
const (
	// evictBelow is the MemAvailable below which a small machine is short.
	evictBelow = 56 << 20
	// nearThreshold is how far above its threshold it is checked every shortPeriod.
	nearThreshold = 12 << 20
	// roomToGrow is what pods get however little is available. A container's start needs that much.
	roomToGrow = 16 << 20
	// smallCapacity is where the default threshold reaches evictBelow.
	smallCapacity = 10 * evictBelow
)

func shortBelow(capacity int64) int64 { return min(evictBelow, capacity/4) }

// margin is how much of MemAvailable does not count. It is zero but for the default threshold of a small machine.
// A higher threshold in its place would also take that room out of the pods' shared limit, which holds no such code.
func (p Policy) margin(capacity int64) int64 {
	if i := slices.IndexFunc(p.Thresholds, func(t Threshold) bool { return t.Signal == Memory && !t.byUser }); i >= 0 {
		return max(0, shortBelow(capacity)-p.Thresholds[i].of(capacity))
	}
	return 0
}

// withMargin is a machine whose available memory leaves out the margin.
type withMargin struct {
	Machine
	policy Policy
}

func (m withMargin) Memory() (node.Amount, error) {
	memory, err := m.Machine.Memory()
	memory.Available = max(0, memory.Available-m.policy.margin(memory.Capacity))
	return memory, err
}

// nearlyShort reports whether a small machine is so near its threshold that a whole period could use up the room for an eviction.
func (p Policy) nearlyShort(readings []Reading) bool {
	return slices.ContainsFunc(readings, func(r Reading) bool {
		if r.Signal != Memory || p.margin(r.Capacity) == 0 || len(p.shortages([]Reading{r})) > 0 {
			return false
		}
		r.Available -= nearThreshold
		return len(p.shortages([]Reading{r})) > 0
	})
}

// nextPodLimit is the shared limit at which the kernel kills a pod that grows too fast to be evicted, before the machine stalls.
// No fixed one would do, since each pod's shim takes of the same memory.
func nextPodLimit(machine node.Amount, used, limit int64) int64 {
	least := used + roomToGrow
	if used <= limit { // else somebody has raised it. It must not rise with a pod that goes on growing
		least = min(least, limit)
	}
	return max(used+machine.Available-shortBelow(machine.Capacity)*3/4, least)
}

// limitPods follows a small machine's available memory with the pods' shared limit.
func (l *loop) limitPods() {
	i := slices.IndexFunc(l.snapshot.Readings, func(r Reading) bool { return r.Signal == Memory })
	if i < 0 || l.snapshot.Readings[i].Capacity >= smallCapacity {
		return
	}
	if l.policy.margin(l.snapshot.Readings[i].Capacity) > 0 {
		used, usedErr := l.Runtime.PodMemory(nil)
		memory, err := l.whole.Memory()
		if !l.note(usedErr) || !l.note(err) {
			return
		}
		l.podLimit = min(nextPodLimit(memory, used, l.podLimit), l.AllocatableMemory)
	} else if l.checked { // the first check undoes what an agent with other thresholds has left
		return
	}
	l.note(l.LimitPodMemory(l.podLimit)) // also if it is the same: a reload of systemd resets it
}

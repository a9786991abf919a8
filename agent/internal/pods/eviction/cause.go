package eviction

import (
	"cmp"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

// What an evicted pod held may come free after its clean-up: containerd deletes writable layers in the background.
const (
	diskFreedWithin, othersFreedWithin = 10 * time.Second, 2 * time.Second
	// maxFreeing bounds the wait while more and more is available.
	maxFreeing = time.Minute
)

// least is the smallest use or growth that can count as a cause. Whatever fills
// a disk slowly passes the threshold by a little first, and any small pod would then do.
func (t Threshold) least(capacity int64) int64 { return max(1, min(t.of(capacity)/2, capacity/50)) }

// causes returns the pods that have caused a shortage, and whose eviction would end it. One within its request is never among them.
func causes(s Shortage, users []user) []user {
	// Pods that fitted in memory before the agent started, as at an upgrade, stay until they grow.
	before, sizeCounts := s.usedBefore, !s.atStart || s.Signal != Memory
	least := s.Threshold.least(s.Capacity)
	if s.baseline != nil && s.madeByPods(users) {
		before = s.baseline.use
		if s.Threshold.byUser { // it may leave pods less room than least
			least = min(least, max(s.fallSince(s.baseline.Reading)/3, s.Signal.slight()))
		}
	} else if s.baseline != nil {
		sizeCounts = false
	}
	users = slices.DeleteFunc(users, func(u user) bool { return u.excess() <= 0 })
	enough := max(s.missing(), least)
	growth := func(u user) int64 { return u.growthSince(before) }

	var alone []user
	var together, grownTogether int64
	for _, u := range users {
		together, grownTogether = together+u.use, grownTogether+growth(u)
		large, grown := sizeCounts && u.use >= s.used()/4, growth(u) >= max(s.missing()/2, least)
		if u.use >= enough && (large || grown) {
			alone = append(alone, u)
		}
	}
	if len(alone) > 0 || together < s.missing() {
		return alone
	}
	// No pod is the cause by itself, but several may be, as replicas are.
	switch {
	case grownTogether >= enough:
		return []user{greatest(users, growth)}
	case sizeCounts && together > s.used()-s.used()/4:
		return []user{greatest(users, user.excess)}
	default:
		return nil
	}
}

func greatest(users []user, by func(user) int64) user {
	return slices.MaxFunc(users, func(a, b user) int { return cmp.Or(cmp.Compare(by(a), by(b)), cmp.Compare(b.UID, a.UID)) })
}

// madeByPods reports whether the pods' growth is a good part of the fall since the baseline.
func (s Shortage) madeByPods(users []user) bool {
	var grown int64
	for _, u := range users {
		grown += u.growthSince(s.baseline.use)
	}
	return s.PodsOnly || grown > max(0, s.fallSince(s.baseline.Reading)/3)
}

func (u user) growthSince(before map[types.UID]int64) int64 {
	if use, known := before[u.UID]; known && !u.partial {
		return u.use - use
	}
	return 0
}

// stillEvicting returns the next value of d.evicting.
func (d Decision) stillEvicting(s Snapshot) map[v1.NodeConditionType]time.Duration {
	next := map[v1.NodeConditionType]time.Duration{}
	var latest time.Duration
	for _, at := range d.evicting {
		latest = max(latest, at)
	}
	for condition, at := range d.evicting {
		if at == latest && slices.ContainsFunc(s.Pods, Pod.evictedForPressure) {
			at = s.Now
		}
		if s.Now-at < maxFreeing {
			next[condition] = at
		}
	}
	return next
}

// stillFreeing reports whether the last eviction may yet end the shortage.
func (d Decision) stillFreeing(s Shortage, last Decision, now time.Duration) bool {
	wait := othersFreedWithin
	if s.Signal.condition() == v1.NodeDiskPressure {
		wait = diskFreedWithin
	}
	at, evicted := d.evicting[s.Signal.condition()]
	return evicted && (now-at < wait || s.Available > s.in(last.readings).Available)
}

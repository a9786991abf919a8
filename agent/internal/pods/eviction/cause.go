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

// causes returns the pods that have caused a shortage, and whose eviction would end it. One within its request is never among them.
func causes(s Shortage, users []user) []user {
	users = slices.DeleteFunc(users, func(u user) bool { return u.excess() <= 0 })
	// Whatever fills a disk slowly passes the threshold by a little first, and any small pod would then do.
	least := max(1, min(s.wanted()/2, s.Capacity/50))
	enough := max(s.missing(), least)
	growth := func(u user) int64 { return u.use - s.usedBefore[u.UID] }
	// Pods that fitted in memory before the agent started, as at an upgrade, stay until they grow.
	sizeCounts := !s.atStart || s.Signal != Memory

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

// earlierUse returns the next usedBefore, given by how much the reading fell since the last check. Pods are not measured
// before a shortage. Of those seen for the first time, the largest is taken to have made that fall, unless it is far too small.
func (s Shortage) earlierUse(pods []Pod, fall int64) map[types.UID]int64 {
	s.Logs = false // they outlast an eviction
	before := map[types.UID]int64{}
	var unknown []user
	for _, u := range usersOf(s.Reading, pods) {
		use, known := s.usedBefore[u.UID]
		if !known {
			use, unknown = u.use, append(unknown, u)
		}
		before[u.UID] = use
	}
	if len(unknown) > 0 && fall > 0 {
		if u := greatest(unknown, user.excess); u.use >= fall/3 {
			before[u.UID] = max(0, u.use-fall)
		}
	}
	return before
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

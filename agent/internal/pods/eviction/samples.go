package eviction

import (
	"cmp"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"podherd/internal/sorting"
)

// sample is what each pod used at one reading. Comparing a shortage with an earlier
// sample tells the pods' growth from another program's. An idle node takes none.
type sample struct {
	Reading
	use map[types.UID]int64
}

// sampleIsDue is true if r has moved by enough to matter since its last sample, or has left a shortage.
func (p Policy) sampleIsDue(samples []sample, r Reading) bool {
	return p.OnlyIfRelieves && slices.ContainsFunc(p.Thresholds, func(t Threshold) bool {
		wanted := t.of(r.Capacity)
		if t.Signal != r.Signal || wanted == 0 || r.Capacity == 0 {
			return false
		}
		for _, last := range slices.Backward(samples) {
			if r.sameThing(last.Reading) {
				fall := r.fallSince(last.Reading)
				return max(fall, -fall) >= t.least(r.Capacity) || last.Available < wanted && r.Available >= wanted
			}
		}
		return true
	})
}

// fallSince returns how much was used up since an earlier reading. Resizing a filesystem uses up nothing.
func (r Reading) fallSince(earlier Reading) int64 {
	if r.Folder != "" {
		return r.used() - earlier.used()
	}
	return earlier.Available - r.Available
}

// addSamples returns the samples with the snapshot's own. Two of each reading
// are kept, since the latest may be from just before a shortage.
func (s Snapshot) addSamples(samples []sample) []sample {
	for _, r := range s.Sampled {
		use := s.withNewPods(nil, r, 0)
		if len(use) < len(s.Pods)+len(s.Stopped) { // a walk is under way, and the sample stays due
			continue
		}
		same := func(other sample) bool { return r.sameThing(other.Reading) }
		samples = slices.Clone(samples)
		if i := slices.IndexFunc(samples, same); i >= 0 && slices.ContainsFunc(samples[i+1:], same) {
			samples = slices.Delete(samples, i, i+1)
		}
		samples = append(samples, sample{r, use})
	}
	return samples
}

// withPast returns the shortage with what the last decision knew of it, or of the time before it.
func (s Shortage) withPast(last Decision, now Snapshot) Shortage {
	var fall int64
	if i := slices.IndexFunc(last.Shortages, func(o Shortage) bool { return o.Threshold == s.Threshold && o.Folder == s.Folder }); i >= 0 {
		before := last.Shortages[i]
		s.Since, s.atStart, s.usedBefore, s.baseline = before.Since, before.atStart, before.usedBefore, before.baseline
		fall = s.fallSince(before.Reading)
	} else {
		s.Since, s.atStart, s.baseline = now.Now, now.First, s.chooseBaseline(last.samples)
	}
	s.usedBefore = now.withNewPods(s.usedBefore, s.Reading, fall)
	if b := s.baseline; b != nil {
		s.baseline = &sample{b.Reading, now.withNewPods(b.use, s.Reading, s.fallSince(b.Reading))}
	}
	return s
}

// chooseBaseline prefers the latest sample since which enough was used up to tell by whom.
func (s Shortage) chooseBaseline(samples []sample) (baseline *sample) {
	for _, earlier := range slices.Backward(samples) {
		if !s.sameThing(earlier.Reading) || earlier.Available < s.wanted() {
			continue
		} else if s.fallSince(earlier.Reading) >= s.Threshold.least(s.Capacity) {
			return &earlier
		}
		baseline = cmp.Or(baseline, &earlier)
	}
	return baseline
}

// withNewPods returns what the snapshot's pods used at an earlier time, since which r has fallen by fall.
// The part of the fall that the known pods do not explain counts as growth of the others, the largest first.
func (s Snapshot) withNewPods(known map[types.UID]int64, r Reading, fall int64) map[types.UID]int64 {
	r.Logs = false // they outlast an eviction
	before, unknown := map[types.UID]int64{}, map[types.UID]int64{}
	for i, pod := range slices.Concat(s.Pods, s.Stopped) {
		earlier, isKnown := known[pod.UID]
		switch use, partial := pod.use(r), pod.partialFor(r); {
		case partial && isKnown:
			before[pod.UID] = earlier
		case partial:
		case !isKnown:
			unknown[pod.UID] = use
		case i >= len(s.Pods): // if it starts again, it grows from what it has left
			before[pod.UID] = min(earlier, use)
		default:
			before[pod.UID], fall = earlier, fall-max(0, use-earlier)
		}
	}
	largestFirst := func(a, b types.UID) int { return cmp.Or(cmp.Compare(unknown[b], unknown[a]), cmp.Compare(a, b)) }
	for _, uid := range sorting.Sorted(maps.Keys(unknown), largestFirst) {
		grown := min(unknown[uid], max(0, fall))
		before[uid], fall = unknown[uid]-grown, fall-grown
	}
	return before
}

package eviction

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	corev1 "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/klog/v2"

	"podherd/agent/internal/node"
	"podherd/internal/sorting"
	"podherd/lifecycle"
	"podherd/lifecycle/podspec"
	"podherd/runtime"
)

// criticalPriority is that of system-cluster-critical.
const criticalPriority = 2_000_000_000

// Snapshot is the node at one time.
type Snapshot struct {
	Now      time.Duration // on any monotonic clock
	Readings []Reading
	// Pods are those that have a sandbox, or are making one.
	Pods []Pod
	// Stopped are the other pods, if all were measured for a disk. They still have their emptyDirs.
	Stopped []Pod
	// Sampled are the readings that were due for a sample. All pods were measured for them.
	Sampled []Reading
	// First is set at the agent's first check.
	First bool
}

// Reading is what is left of one signal. NodeFS has two if the state and the logs are on different filesystems.
type Reading struct {
	Signal Signal
	node.Amount
	// Reserved is the part of the capacity that is kept from pods, if Available is what they leave of the rest.
	Reserved int64
	// PodsOnly says that it is of a limit that the pods share, and that no other program counts towards.
	PodsOnly bool
	// The rest is for a filesystem: a folder on it, and which of the pods' files it holds.
	Folder                  string
	Device                  uint64
	EmptyDirs, Layers, Logs bool
}

func (r Reading) used() int64 { return r.Capacity - r.Reserved - r.Available }

func (r Reading) sameThing(other Reading) bool {
	return other.Signal == r.Signal && other.Folder == r.Folder
}

// in returns the reading of the same thing from another time, or r itself if there is none.
func (r Reading) in(others []Reading) Reading {
	for _, other := range others {
		if r.sameThing(other) {
			return other
		}
	}
	return r
}

// Pod is a pod and what it uses. Only what a limit, a shortage or a sample calls for is measured.
type Pod struct {
	*v1.Pod
	Priority        int32
	Memory, PIDs    int64
	ContainerMemory map[string]int64
	Storage         runtime.StorageUsage
	// Partial says that Storage is only what a walk has counted so far.
	Partial bool
	// Evicted is set from an eviction until the pod has been cleaned up.
	Evicted *lifecycle.Evicted
}

// Shortage is a threshold that is met.
type Shortage struct {
	Reading
	Threshold Threshold
	Since     time.Duration
	// atStart says that it has lasted since the agent's first check.
	atStart bool
	// usedBefore is what each pod used when it began.
	usedBefore map[types.UID]int64
	// baseline is from before the fall that led to it, or nil if there was no sample.
	baseline *sample
}

// wanted is how much should be available.
func (s Shortage) wanted() int64 { return s.Threshold.of(s.Capacity) }

func (s Shortage) missing() int64 { return s.wanted() - s.Available }

// Eviction is a pod to evict, and why.
type Eviction struct {
	Pod      *v1.Pod
	Resource v1.ResourceName
	lifecycle.Evicted
}

// Decision is what follows from a snapshot. It is also all that the next decision needs to know of the past.
type Decision struct {
	Shortages []Shortage
	// Pressure holds the conditions that are true, and when each last had a shortage.
	Pressure  map[v1.NodeConditionType]time.Duration
	Evictions []Eviction

	readings []Reading
	samples  []sample // oldest first
	// evicting holds when a pod was last being evicted for each condition.
	evicting map[v1.NodeConditionType]time.Duration
}

// Decide evicts every pod that is over a storage limit. For the node's shortages it evicts one pod
// at most, and none until the one before has been cleaned up, since that may have been enough.
func (p Policy) Decide(last Decision, s Snapshot) Decision {
	d := Decision{Shortages: p.shortages(s.Readings), Pressure: map[v1.NodeConditionType]time.Duration{}, readings: s.Readings}
	d.evicting, d.samples = last.stillEvicting(s), s.addSamples(last.samples)
	for condition, at := range last.Pressure {
		if s.Now-at < p.Transition {
			d.Pressure[condition] = at
		}
	}
	for i, shortage := range d.Shortages {
		d.Pressure[shortage.Signal.condition()], d.Shortages[i] = s.Now, shortage.withPast(last, s)
	}
	for _, pod := range s.Pods {
		own := p.of(pod)
		if message, detail := pod.exceededLimit(); message != "" && pod.Evicted == nil && (!pod.critical() || !own.CriticalExceedLimits) {
			if !own.Final {
				message += detail
			}
			d.Evictions = append(d.Evictions, Eviction{pod.Pod, v1.ResourceEphemeralStorage, lifecycle.Evicted{Message: message, MaxGrace: own.Grace, Final: own.Final}})
		}
	}
	if slices.ContainsFunc(s.Pods, Pod.evictedForPressure) {
		return d
	}
	for _, shortage := range d.Shortages {
		freeing := d.stillFreeing(shortage, last, s.Now)
		if p.OnlyIfRelieves && freeing {
			continue
		}
		shortage.Logs = shortage.Logs && !p.OnlyIfRelieves // they outlast an eviction
		victim, found := p.choose(shortage, s.Pods, freeing)
		if !found || s.Now-shortage.Since < shortage.Threshold.GracePeriod {
			continue
		}
		if victim.Evicted == nil && !slices.ContainsFunc(d.Evictions, func(e Eviction) bool { return e.Pod == victim.Pod.Pod }) {
			d.Evictions = append(d.Evictions, p.of(victim.Pod).evictFor(shortage, victim))
			d.evicting[shortage.Signal.condition()] = s.Now
		}
		break
	}
	return d
}

// shortages lists the thresholds that are met: by signal, and hard before soft.
func (p Policy) shortages(readings []Reading) (found []Shortage) {
	for _, t := range p.Thresholds {
		for _, r := range readings {
			if r.Signal == t.Signal && r.Capacity > 0 && r.Available < t.of(r.Capacity) {
				found = append(found, Shortage{Reading: r, Threshold: t})
			}
		}
	}
	sorting.Sort(found, func(a, b Shortage) int {
		return cmp.Or(slices.Index(signals, a.Signal)-slices.Index(signals, b.Signal), trueLast(a.Threshold.Soft, b.Threshold.Soft))
	})
	return found
}

func trueLast(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return 1
	default:
		return -1
	}
}

// user is a pod's part in one shortage.
type user struct {
	Pod
	use, request int64
	partial      bool
}

func (u user) excess() int64 { return u.use - u.request }

func usersOf(r Reading, pods []Pod) (users []user) {
	for _, pod := range pods {
		requests := podspec.Requests(&pod.Spec)
		users = append(users, user{pod, pod.use(r), requests.Name(r.Signal.resource(), "").Value(), pod.partialFor(r)})
	}
	return users
}

func (pod Pod) partialFor(r Reading) bool {
	return pod.Partial && r.Signal.condition() == v1.NodeDiskPressure
}

func (pod Pod) critical() bool { return pod.Priority >= criticalPriority }

func (pod Pod) evictedForPressure() bool { return pod.Evicted != nil && pod.Evicted.NodePressure }

// choose takes first the pods that use more than they request, then the lowest priority, then the greatest excess.
func (p Policy) choose(s Shortage, pods []Pod, freeing bool) (victim user, found bool) {
	users := slices.DeleteFunc(usersOf(s.Reading, pods), user.critical)
	if p.OnlyIfRelieves {
		users = causes(s, users)
	}
	if users = p.withFilesSpared(users, s, pods, freeing); len(users) == 0 {
		return victim, false
	}
	within := func(u user) bool { return u.excess() <= 0 && s.Signal != PIDs }
	return slices.MinFunc(users, func(a, b user) int {
		return cmp.Or(trueLast(within(a), within(b)), cmp.Compare(a.Priority, b.Priority), cmp.Compare(b.excess(), a.excess()), cmp.Compare(a.UID, b.UID))
	}), true
}

func (p Policy) evictFor(s Shortage, victim user) Eviction {
	format, grace := s.Signal.format, p.Grace
	if s.Threshold.Soft {
		grace = p.SoftGrace
	}
	message := fmt.Sprintf("The node was low on resource: %s. Threshold quantity: %s, available: %s. ", s.Signal.resource(), format(s.wanted()), format(s.Available))
	if p.Final {
		message += victim.containersOverRequest(s.Reading)
	} else {
		message += fmt.Sprintf("The pod was using %s, request is %s%s.", format(victim.use), format(victim.request), victim.largestPart(s.Reading))
	}
	return Eviction{victim.Pod.Pod, s.Signal.resource(), lifecycle.Evicted{Message: message, MaxGrace: grace, Final: p.Final, NodePressure: true}}
}

// Admits returns why a pod may not start under the conditions that are true, or the zero value.
func (p Policy) Admits(pod Pod, conditions []v1.NodeConditionType) lifecycle.Held {
	if !p.of(pod).RefusesPods || len(conditions) == 0 || pod.critical() {
		return lifecycle.Held{}
	}
	if slices.Equal(conditions, []v1.NodeConditionType{v1.NodeMemoryPressure}) {
		taint := &v1.Taint{Key: v1.TaintNodeMemoryPressure, Effect: v1.TaintEffectNoSchedule}
		if podspec.QOSClass(&pod.Spec) != v1.PodQOSBestEffort || corev1.TolerationsTolerateTaint(klog.Logger{}, pod.Spec.Tolerations, taint, true) {
			return lifecycle.Held{}
		}
	}
	return lifecycle.Held{Reason: lifecycle.ReasonEvicted, Message: fmt.Sprintf("The node had condition: %v. ", conditions)}
}

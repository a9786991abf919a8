package eviction

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	corev1 "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/klog/v2"

	"podherd/agent/internal/node"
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
}

// Reading is what is left of one signal. NodeFS has two if the state and the logs are on different filesystems.
type Reading struct {
	Signal Signal
	node.Amount
	// The rest is for a filesystem: a folder on it, and which of the pods' files it holds.
	Folder                  string
	Device                  uint64
	EmptyDirs, Layers, Logs bool
}

// Pod is a pod and what it uses. Only what a limit or a shortage calls for is measured.
type Pod struct {
	*v1.Pod
	Priority     int32
	Memory, PIDs int64
	Storage      runtime.StorageUsage
	// Evicted is set from an eviction until the pod has been cleaned up.
	Evicted *lifecycle.Evicted
}

// Shortage is a threshold that is met.
type Shortage struct {
	Reading
	Threshold Threshold
	Since     time.Duration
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
}

// Decide evicts every pod that is over a storage limit. For the node's shortages it evicts one pod
// at most, and none until the one before has been cleaned up, since that may have been enough.
func (p Policy) Decide(last Decision, s Snapshot) Decision {
	d := Decision{Shortages: p.shortages(s.Readings), Pressure: map[v1.NodeConditionType]time.Duration{}}
	for condition, at := range last.Pressure {
		if s.Now-at < p.Transition {
			d.Pressure[condition] = at
		}
	}
	for i, shortage := range d.Shortages {
		d.Pressure[shortage.Signal.condition()], d.Shortages[i].Since = s.Now, s.Now
		for _, before := range last.Shortages {
			if before.Threshold == shortage.Threshold && before.Folder == shortage.Folder {
				d.Shortages[i].Since = before.Since
			}
		}
	}
	for _, pod := range s.Pods {
		if message := pod.overLimit(); message != "" && pod.Evicted == nil && (!pod.critical() || !p.CriticalExceedLimits) {
			d.Evictions = append(d.Evictions, Eviction{pod.Pod, v1.ResourceEphemeralStorage, lifecycle.Evicted{Message: message, MaxGrace: p.Grace, Final: p.Final}})
		}
	}
	if slices.ContainsFunc(s.Pods, func(pod Pod) bool { return pod.Evicted != nil && pod.Evicted.NodePressure }) {
		return d
	}
	for _, shortage := range d.Shortages {
		shortage.Logs = shortage.Logs && !p.OnlyIfRelieves // they outlast an eviction
		victim, found := p.choose(shortage, s.Pods)
		if !found || s.Now-shortage.Since < shortage.Threshold.GracePeriod {
			continue
		}
		if victim.Evicted == nil && !slices.ContainsFunc(d.Evictions, func(e Eviction) bool { return e.Pod == victim.Pod.Pod }) {
			d.Evictions = append(d.Evictions, p.evictFor(shortage, victim))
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
	slices.SortStableFunc(found, func(a, b Shortage) int {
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
}

func (u user) excess() int64 { return u.use - u.request }

func usersOf(r Reading, pods []Pod) (users []user) {
	for _, pod := range pods {
		requests := podspec.Requests(&pod.Spec)
		users = append(users, user{pod, pod.use(r), requests.Name(r.Signal.resource(), "").Value()})
	}
	return users
}

func (pod Pod) critical() bool { return pod.Priority >= criticalPriority }

// choose takes first the pods that use more than they request, then the lowest priority, then the greatest excess.
func (p Policy) choose(s Shortage, pods []Pod) (victim user, found bool) {
	users := slices.DeleteFunc(usersOf(s.Reading, pods), user.critical)
	if p.OnlyIfRelieves {
		users = causes(s, users)
	}
	if len(users) == 0 {
		return victim, false
	}
	within := func(u user) bool { return u.excess() <= 0 && s.Signal != PIDs }
	return slices.MinFunc(users, func(a, b user) int {
		return cmp.Or(trueLast(within(a), within(b)), cmp.Compare(a.Priority, b.Priority), cmp.Compare(b.excess(), a.excess()), cmp.Compare(a.UID, b.UID))
	}), true
}

// causes returns the pods whose eviction would end a shortage. One within its request is never among them.
func causes(s Shortage, users []user) []user {
	users = slices.DeleteFunc(users, func(u user) bool { return u.excess() <= 0 })
	// Whatever fills a disk slowly passes the threshold by a little first, and any small pod would then do.
	enough := max(s.missing(), min(s.wanted()/2, s.Capacity/50))
	var alone []user
	var together int64
	for _, u := range users {
		if together += u.use; u.use >= enough {
			alone = append(alone, u)
		}
	}
	if used := s.Capacity - s.Available; len(alone) > 0 || together < s.missing() || together <= used/2 {
		return alone
	}
	// No pod is enough by itself, but it is pods that have used up the node, as replicas do.
	return []user{slices.MaxFunc(users, func(a, b user) int { return cmp.Or(cmp.Compare(a.excess(), b.excess()), cmp.Compare(b.UID, a.UID)) })}
}

func (p Policy) evictFor(s Shortage, victim user) Eviction {
	format, grace := s.Signal.format, p.Grace
	if s.Threshold.Soft {
		grace = p.SoftGrace
	}
	message := fmt.Sprintf("The node was low on resource: %s. Threshold quantity: %s, available: %s. The pod was using %s, request is %s%s.",
		s.Signal.resource(), format(s.wanted()), format(s.Available), format(victim.use), format(victim.request), victim.largestPart(s.Reading))
	return Eviction{victim.Pod.Pod, s.Signal.resource(), lifecycle.Evicted{Message: message, MaxGrace: grace, Final: p.Final, NodePressure: true}}
}

// Admits returns why a pod may not start under the conditions that are true, or the zero value.
func (p Policy) Admits(pod Pod, conditions []v1.NodeConditionType) lifecycle.Held {
	if !p.RefusesPods || len(conditions) == 0 || pod.critical() {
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

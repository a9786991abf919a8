// Package cluster is the source of the pods that an API server binds to this
// node, and of the objects that they refer to. It saves those objects, and says which pods may start
// with no API server. It only reads from that: status/cluster writes. Read [FollowPods] first, then [Objects].
package cluster

import (
	"context"
	"errors"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"

	"podherd/agent/internal/desired"
	"podherd/internal/apiserver"
)

const (
	// statusJitter spreads the writes of nodes that come back together.
	statusJitter = 2 * time.Second
	// missedGrace, in seconds, bounds the stop of a pod that went while the node was away. The scheduler has given its room to others.
	missedGrace = 30
)

// ErrStaleList is why a node that gets answers can be cut off.
var ErrStaleList = errors.New("the API server's list is out of date")

// PodsConfig connects the source to the rest of the agent.
type PodsConfig struct {
	Client   *apiserver.Client
	NodeName string
	// Cluster tells one cluster from another, whose resource versions cannot be compared.
	Cluster string
	// Heartbeat writes to the API server, and returns the version that the write got.
	Heartbeat func(context.Context) (version string, _ error)
	// Objects have been restored.
	Objects *Objects
	Want    func(desired.Set)
	Status  interface {
		// Listed and Seen get the pods as the API server has them, mirror pods too, once Want has returned for them.
		Listed([]*v1.Pod)
		Seen(pod *v1.Pod, deleted bool)
		// SetPaused holds back statuses and events, or lets them go.
		SetPaused(bool)
	}
	// CutOff is told of the first list in a row that fails, and Reconnected of the next that works.
	CutOff      func(error)
	Reconnected func()
}

// podFollower belongs to the goroutine of [FollowPods].
type podFollower struct {
	PodsConfig
	known    map[types.UID]knownPod
	guard    listGuard
	watching bool
	// stopResuming ends the wait before statuses are sent again, and returns once it has ended.
	stopResuming func()
}

// FollowPods hands over the node's pods at every change, until ctx ends. The first set comes from a whole list,
// as does the first after each break. No error ever makes a set. A node that was cut off acts on the list first,
// then asks for its objects and tokens, and last sends its statuses.
func FollowPods(ctx context.Context, cfg PodsConfig) {
	f := &podFollower{PodsConfig: cfg, guard: listGuard{position: position{Cluster: cfg.Cluster}}, stopResuming: func() {}}
	if saved := cfg.Objects.position; saved.Cluster == cfg.Cluster {
		f.guard.position = saved
	}
	cfg.Client.Pods("").Follow(ctx, fields.OneTermEqualSelector("spec.nodeName", cfg.NodeName), apiserver.Follower[*v1.Pod]{
		Accept:  func(version string) error { return f.accept(ctx, version) },
		Listed:  func(pods []*v1.Pod) { f.listed(ctx, pods) },
		Changed: f.changed,
		Failed:  f.failed,
		Broken: func() {
			f.watching = false
			f.Objects.watchBroke()
		},
	})
	f.stopResuming()
}

func (f *podFollower) accept(ctx context.Context, version string) error {
	before := f.guard.Version
	err := f.guard.judge(version, time.Now(), func() (string, error) { return f.Heartbeat(ctx) })
	if isOlder(f.guard.Version, before) { // or the next agent would refuse the restored cluster's lists again
		f.savePosition()
	}
	return err
}

func (f *podFollower) listed(ctx context.Context, pods []*v1.Pod) {
	before := f.known
	f.known, f.watching = make(map[types.UID]knownPod, len(pods)), true
	news := before == nil || len(before) != len(pods)
	for _, pod := range pods {
		next, changed := before[pod.UID].next(pod)
		f.known[pod.UID], news = next, news || changed
		f.checkAnnotation(before[pod.UID].latest, pod)
	}
	if news {
		f.savePosition()
	}
	wasCutOff, set := f.Objects.listArrived(), setOf(f.known)
	set.Policy.MissedGrace = missedGrace
	f.Want(set)
	f.Objects.listActedOn()
	f.Status.Listed(pods)
	if wasCutOff {
		f.Reconnected()
		f.resumeSoon(ctx)
	}
}

func (f *podFollower) resumeSoon(ctx context.Context) {
	ctx, cancel := context.WithCancel(ctx)
	var waiting sync.WaitGroup
	waiting.Go(func() {
		if f.Objects.awaitRefresh(ctx) == nil && sleep(ctx, rand.N(statusJitter)) {
			f.Status.SetPaused(false)
		}
	})
	f.stopResuming = func() { cancel(); waiting.Wait() }
}

func (f *podFollower) changed(pod *v1.Pod, deleted bool) {
	before := f.known[pod.UID]
	next, changed := before.next(pod)
	if f.guard.Version = pod.ResourceVersion; changed || deleted {
		f.savePosition()
	}
	f.checkAnnotation(before.latest, pod)
	if f.known[pod.UID] = next; changed {
		f.Want(setOf(f.known)) // also before a deletion, whose last state has the shortest grace period
	}
	if deleted {
		delete(f.known, pod.UID)
		f.Want(setOf(f.known))
	}
	f.Status.Seen(pod, deleted)
}

func (f *podFollower) checkAnnotation(before, pod *v1.Pod) {
	if fault := badAnnotation(pod); fault != "" && (before == nil || fault != badAnnotation(before)) {
		f.Objects.cfg.Warn(pod, "InvalidAnnotation", fault)
	}
}

func (f *podFollower) savePosition() { put(f.Objects.cfg.Disk, positionItem, f.guard.position) }

func (f *podFollower) failed(err error) {
	if err != nil && !f.watching && f.Objects.listFailed(err) {
		f.stopResuming()
		f.Status.SetPaused(true)
		f.CutOff(err)
	}
}

// knownPod is a pod as it was last seen, and what that asks of the node.
type knownPod struct {
	latest *v1.Pod
	wanted desired.Pod
}

// next reports no change for the echo of the node's own status.
func (k knownPod) next(pod *v1.Pod) (next knownPod, changed bool) {
	wanted := desiredPod(pod)
	if k.latest != nil && equality.Semantic.DeepEqual(k.wanted.Written, wanted.Written) {
		wanted.Written = k.wanted.Written
	}
	return knownPod{pod, wanted}, k.wanted.Written != wanted.Written || k.wanted.Over != wanted.Over
}

func desiredPod(pod *v1.Pod) desired.Pod {
	written := &v1.Pod{ObjectMeta: pod.ObjectMeta, Spec: pod.Spec}
	written.ResourceVersion, written.Finalizers = "", nil
	if desired.Finished(pod) { // whoever wrote that, the pod must not run on
		written.Status.Phase = pod.Status.Phase
	}
	for _, gate := range pod.Spec.ReadinessGates {
		if i := slices.IndexFunc(pod.Status.Conditions, func(c v1.PodCondition) bool { return c.Type == gate.ConditionType }); i >= 0 {
			written.Status.Conditions = append(written.Status.Conditions, pod.Status.Conditions[i])
		}
	}
	return desired.Pod{Written: written, Reported: &pod.Status, UID: pod.UID, Source: string(desired.Cluster), Over: pod.DeletionTimestamp != nil || desired.Finished(pod)}
}

func setOf(known map[types.UID]knownPod) desired.Set {
	set := desired.Set{Origin: desired.Cluster, Complete: true, Policy: desired.Policy{FromAPIServer: true, WhyRemoved: "it was deleted", Forced: true}}
	for pod := range maps.Values(known) {
		if _, mirror := pod.latest.Annotations[v1.MirrorPodAnnotationKey]; !mirror {
			set.Pods = append(set.Pods, pod.wanted)
		}
	}
	return set
}

package admission

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/types"

	"podherd/agent/internal/desired"
	"podherd/internal/sorting"
	"podherd/lifecycle"
)

// admit is the answer that lets a pod start.
var admit lifecycle.Held

// waiter is a pod that has asked to start.
type waiter struct {
	ctx    context.Context
	pod    *v1.Pod
	answer chan lifecycle.Held // holds the latest
	// These are for a cluster's pod.
	resize   bool
	node     *v1.Node // if set, newer than the watched one
	rejected chan rejection

	info       podInfo
	generation int // of the queue, when it was last judged
	held, sent lifecycle.Held
	sentAt     int // counts answers, so that new messages go round
}

// rejection stands unless readNode is set, and gives a Node by which the pod passes.
type rejection struct {
	lifecycle.Held
	readNode func(context.Context) (*v1.Node, error)
}

func (w *waiter) ofCluster() bool { return desired.OriginOf(w.pod) == desired.Cluster }

func (w *waiter) needsPorts() bool { return len(w.info.ports) > 0 && !w.ofCluster() }

// rank leaves priorities below the critical ones to a cluster's scheduler.
func (w *waiter) rank() int32 {
	if w.ofCluster() && !critical(w.pod) {
		return 0
	}
	return priority(w.info.pod)
}

// queue decides which pods may start. It has no clock and does no I/O.
type queue struct {
	cfg       Config
	admitted  admittedPods
	waiting   []*waiter // highest priority first, then oldest
	listeners []v1.ContainerPort
	// blocking are the listeners that do not work beside a host port on all addresses.
	blocking []v1.ContainerPort
	// generation rises with each change that can give a waiting pod another answer.
	// A pod that arrives and does not fit is no such change, so it costs the others nothing.
	generation int
	answers    int
	// expected are the cluster's pods that are about to ask, and asked those that have. Younger ones wait for the first kind.
	expected map[types.UID]*v1.Pod
	asked    map[types.UID]bool
	// scheduled are the cluster's pods that its scheduler counts. It is nil until they have been listed.
	scheduled map[types.UID]bool
	// promised are the cluster's pods that have passed, and wait only for others to stop. Their room is kept for them.
	promised map[*waiter]bool
}

func newQueue(cfg Config) *queue {
	return &queue{
		cfg: cfg, admitted: newAdmittedPods(), generation: 1,
		expected: map[types.UID]*v1.Pod{}, asked: map[types.UID]bool{}, promised: map[*waiter]bool{},
	}
}

func (q *queue) infoOf(pod *v1.Pod) podInfo { return newPodInfo(pod, q.cfg.WithClasses(pod)) }

func (q *queue) update(in inbox) {
	for _, pod := range in.observed {
		q.observe(pod)
	}
	if in.bound != nil {
		q.setScheduled(in.bound.Pods)
	}
	if in.recheck { // a restored pod is counted before its class is read
		q.generation++
		for _, old := range slices.Clone(q.admitted.byName) {
			if old.written != nil && desired.OriginOf(old.pod) != desired.Cluster {
				q.admitted.put(q.infoOf(old.written))
			}
		}
		for _, w := range q.waiting {
			w.info = q.infoOf(w.pod)
		}
	}
	for _, w := range in.arrived {
		if w.info = q.infoOf(w.pod); w.ofCluster() && w.ctx.Err() == nil {
			q.asked[w.pod.UID] = true
			q.expectNoLonger(w.pod)
		}
	}
	if q.waiting = append(q.waiting, in.arrived...); in.recheck || len(in.arrived) > 0 {
		sorting.Sort(q.waiting, func(a, b *waiter) int {
			return cmp.Or(cmp.Compare(b.rank(), a.rank()), a.pod.CreationTimestamp.Compare(b.pod.CreationTimestamp.Time))
		})
	}
}

func (q *queue) observe(observed desired.Observed) {
	pod := observed.Pod
	over := observed.Gone || observed.Idle && (pod.DeletionTimestamp != nil || desired.Finished(pod))
	switch old := q.admitted.byUID[pod.UID]; {
	case over && old != nil:
		q.admitted.remove(pod.UID)
		q.generation++
	case over || !desired.Admitted(pod):
	case observed.Origin == desired.Cluster:
		q.recount(old, pod)
	case old == nil || !maps.Equal(old.pod.Labels, pod.Labels):
		q.admitted.put(q.infoOf(pod))
		q.generation++
	}
	if p := q.admitted.byUID[pod.UID]; p != nil && !p.leaving && leaving(pod) {
		p.leaving = true
		q.generation++
	}
	if observed.Gone {
		delete(q.asked, pod.UID)
	}
	if over || desired.Admitted(pod) {
		q.expectNoLonger(pod)
	} else if observed.Origin == desired.Cluster && !q.asked[pod.UID] {
		q.expected[pod.UID] = pod
	}
}

// recount follows the status of a cluster's pod. One that has not caught up with a resize does not undo it.
func (q *queue) recount(old *podInfo, pod *v1.Pod) {
	p := q.infoOf(asAllocated(pod))
	if p.reported = p.requests; old == nil || !equality.Semantic.DeepEqual(old.reported, p.reported) || !maps.Equal(old.pod.Labels, pod.Labels) {
		q.admitted.put(p)
		q.generation++
	}
}

func (q *queue) expectNoLonger(pod *v1.Pod) {
	if q.expected[pod.UID] != nil {
		delete(q.expected, pod.UID)
		q.generation++
	}
}

// tooEarly reports whether a cluster's pod would be judged before an older one.
func (q *queue) tooEarly(w *waiter) bool {
	if !w.ofCluster() || q.admitted.byUID[w.pod.UID] != nil {
		return false
	}
	for _, other := range q.expected {
		if other.CreationTimestamp.Before(&w.pod.CreationTimestamp) {
			return true
		}
	}
	return false
}

func (q *queue) setListeners(listeners []v1.ContainerPort) {
	blocking := slices.DeleteFunc(slices.Clone(listeners), q.cfg.KeepsAddress)
	if !slices.Equal(q.listeners, listeners) || !slices.Equal(q.blocking, blocking) {
		q.listeners, q.blocking = listeners, blocking
		q.generation++
	}
}

// decide admits every pod that may start. It goes round again after an admission, which can satisfy another pod's affinity.
func (q *queue) decide() {
	for before := 0; before != q.generation; {
		before = q.generation
		q.waiting = slices.DeleteFunc(q.waiting, q.decideOne)
	}
}

// decideOne judges a pod if anything has changed, and reports whether it leaves the queue.
func (q *queue) decideOne(w *waiter) bool {
	if w.ctx.Err() != nil {
		q.setPromised(w, false)
		return true
	} else if w.generation == q.generation || q.tooEarly(w) {
		return false
	}
	v := q.judge(w)
	if q.setPromised(w, v.promised); v.final {
		r := rejection{Held: v.Held}
		if v.byNode && w.node == nil {
			r.readNode = q.cfg.Cluster.ReadNode
		}
		w.rejected <- r
		return true
	}
	if w.generation, w.held = q.generation, v.Held; w.held == admit {
		q.place(w)
		q.generation++
	}
	if w.held == admit || w.sent == admit || w.held.Reason != w.sent.Reason {
		q.send(w)
	}
	return w.held == admit
}

// place counts a pod that has passed. A cluster's pod that starts again keeps what it was granted.
func (q *queue) place(w *waiter) {
	old := q.admitted.byUID[w.pod.UID]
	if old != nil {
		w.info.reported = old.reported
	}
	if old == nil || w.resize || !w.ofCluster() {
		q.admitted.put(w.info)
	}
}

func (q *queue) judge(w *waiter) verdict {
	if w.ofCluster() {
		return q.judgeForCluster(w)
	}
	return verdict{Held: q.judgeForFiles(w)}
}

func firstObjection(rules []Rule, pod *v1.Pod) lifecycle.Held {
	for _, rule := range rules {
		if held := rule(pod); held != admit {
			return held
		}
	}
	return admit
}

func (q *queue) judgeForFiles(w *waiter) lifecycle.Held {
	if held := firstObjection(q.cfg.Rules, w.pod); held != admit {
		return held
	}
	if q.admitted.byUID[w.pod.UID] == nil {
		if held := q.withPromised(w).shortage(&w.info, withDevices(q.cfg.Node, q.devicesFor(w))); held != admit {
			return held
		}
	}
	// A port rule would quietly take the program's traffic.
	for i, wanted := range w.info.ports {
		listeners := q.listeners
		if everywhere(wanted) {
			listeners = q.blocking
		}
		if port, found := conflict(w.info.ports[i:i+1], listeners); found {
			why := fmt.Sprintf("host port %d/%s is taken: a program on this node listens on it at %s", port.HostPort, port.Protocol, port.HostIP)
			return lifecycle.Held{Reason: lifecycle.ReasonHostPortTaken, Message: why}
		}
	}
	return admit
}

// updateMessages tells at most limit pods that their message has changed, and returns how many.
func (q *queue) updateMessages(limit int) int {
	var outdated []*waiter
	for _, w := range q.waiting {
		if w.held != w.sent {
			outdated = append(outdated, w)
		}
	}
	sorting.Sort(outdated, func(a, b *waiter) int { return cmp.Compare(a.sentAt, b.sentAt) })
	outdated = outdated[:min(limit, len(outdated))]
	for _, w := range outdated {
		q.send(w)
	}
	return len(outdated)
}

func (q *queue) send(w *waiter) {
	select {
	case <-w.answer:
	default:
	}
	w.answer <- w.held
	q.answers++
	w.sent, w.sentAt = w.held, q.answers
}

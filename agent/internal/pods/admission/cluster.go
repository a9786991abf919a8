package admission

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	corev1 "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"

	"podherd/agent/internal/desired"
	"podherd/lifecycle"
	"podherd/lifecycle/podspec"
)

// Cluster says how the pods of a cluster are judged. Its scheduler has placed them, and
// finds another node for the successor of one that is rejected. So each is judged once.
type Cluster struct {
	// Node returns the watched Node, or nil until it is known. Whoever changes it calls [Gate.Recheck].
	Node func() *v1.Node
	// LastNode, if set, stands in until then, or returns nil. It may be out of date, so it can admit a pod but not reject one.
	LastNode func() *v1.Node
	// ReadNode asks the API server, since the scheduler may have seen a change before this node did.
	ReadNode func(context.Context) (*v1.Node, error)
	// Waits hold a pod for a time, and Rejects for good.
	Waits, Rejects []Rule
	// Preempt ends a pod. It must not block.
	Preempt func(*v1.Pod, lifecycle.Rejected)
}

// verdict is the answer for a cluster's pod.
type verdict struct {
	lifecycle.Held
	final bool
	// byNode says that a newer Node could change the answer.
	byNode bool
	// promised says that the pod fits once those that are leaving have stopped.
	promised bool
}

// judgeForCluster lets an admitted pod start again whatever has changed since.
func (q *queue) judgeForCluster(w *waiter) verdict {
	c, node := q.cfg.Cluster, w.node
	if node == nil {
		node = c.Node()
	}
	var last *v1.Node
	if node == nil && c.LastNode != nil {
		last = c.LastNode()
	}
	if w.resize {
		return verdict{Held: q.judgeResize(w, cmp.Or(node, last))}
	} else if held := firstObjection(c.Waits, w.pod); held != admit || q.admitted.byUID[w.pod.UID] != nil {
		return verdict{Held: held}
	} else if last != nil && q.passesAsItIs(w, withDevices(last, q.devicesFor(w))) {
		return verdict{}
	} else if node == nil {
		return verdict{Held: lifecycle.Held{Message: "waiting for the API server to answer with this Node"}}
	} else if held := firstObjection(c.Rejects, w.pod); held != admit {
		return verdict{Held: held, final: true}
	}

	devices := q.devicesFor(w)
	node = withDevices(node, devices)
	staying := slices.DeleteFunc(slices.Clone(q.admitted.byName), q.givesUpItsPlace)
	staying = append(staying, q.promisedBefore(w)...)
	short, mismatch := shortages(&w.info, staying, node), clusterMismatch(&w.info, staying, node)
	if len(short) > 0 {
		victims := chooseVictims(w.pod, staying, short)
		if len(victims) == 0 || mismatch != admit {
			return verdict{Held: rejectionFor(short, devices), final: true, byNode: true}
		}
		for _, victim := range victims {
			victim.leaving = true
			c.Preempt(victim.pod, lifecycle.Rejected{Reason: lifecycle.ReasonPreempting, Message: "Preempted in order to admit critical pod"})
		}
	} else if mismatch != admit {
		return verdict{Held: mismatch, final: true, byNode: true}
	}
	if all := q.admitted.byName; len(shortages(&w.info, all, node)) > 0 || portTaken(&w.info, all) {
		return verdict{Held: lifecycle.Held{Message: "waiting for other pods to stop, whose place it takes"}, promised: true}
	}
	return verdict{}
}

// passesAsItIs reports whether a pod fits with no other pod giving way.
func (q *queue) passesAsItIs(w *waiter, node *v1.Node) bool {
	all := q.admitted.byName
	return firstObjection(q.cfg.Cluster.Rejects, w.pod) == admit && len(shortages(&w.info, all, node)) == 0 && clusterMismatch(&w.info, all, node) == admit
}

// leaving reports whether the scheduler no longer counts a pod, or will soon not. Another waits for its place, and is not rejected.
func leaving(pod *v1.Pod) bool {
	grace := pod.DeletionGracePeriodSeconds
	return desired.Finished(pod) || grace != nil && *grace == 0 || desired.OriginOf(pod) == desired.Cluster &&
		slices.ContainsFunc(pod.Status.Conditions, func(c v1.PodCondition) bool { return c.Type == v1.DisruptionTarget })
}

func (q *queue) setScheduled(bound []desired.Pod) {
	before := q.scheduled
	q.scheduled = make(map[types.UID]bool, len(bound))
	for _, pod := range bound {
		q.scheduled[pod.UID] = !leaving(pod.Written)
	}
	if !maps.Equal(before, q.scheduled) {
		q.generation++
	}
}

// givesUpItsPlace goes by the pod's own status, and by what the API server has of it, which may be nothing.
func (q *queue) givesUpItsPlace(p *podInfo) bool {
	return p.leaving || q.scheduled != nil && desired.OriginOf(p.pod) == desired.Cluster && !q.scheduled[p.pod.UID]
}

// clusterMismatch leaves out what only the scheduler checks: pod affinity, and taints that let running pods stay.
func clusterMismatch(p *podInfo, others []*podInfo, node *v1.Node) lifecycle.Held {
	failed := func(reason, why string) lifecycle.Held {
		return lifecycle.Held{Reason: reason, Message: fmt.Sprintf("Predicate %s failed: %s", reason, why)}
	}
	if matches, _ := nodeaffinity.GetRequiredNodeAffinity(p.pod).Match(node); !matches {
		return failed("NodeAffinity", "node(s) didn't match Pod's node affinity/selector")
	} else if portTaken(p, others) {
		return failed("NodePorts", "node(s) didn't have free ports for the requested pod ports")
	}
	evicts := func(t *v1.Taint) bool { return t.Effect == v1.TaintEffectNoExecute }
	if _, found := corev1.FindMatchingUntoleratedTaint(klog.Logger{}, node.Spec.Taints, p.pod.Spec.Tolerations, evicts, true); found {
		return failed("TaintToleration", "node(s) had taints that the pod didn't tolerate")
	}
	return admit
}

func portTaken(p *podInfo, others []*podInfo) bool {
	return slices.ContainsFunc(others, func(other *podInfo) bool {
		_, found := conflict(p.ports, other.ports)
		return found
	})
}

// shortage is a resource of which a pod requests more than is left. CPU is in millicores.
type shortage struct {
	name                      v1.ResourceName
	requested, used, capacity int64
}

func (s shortage) missing() int64 { return s.requested - (s.capacity - s.used) }

func (s shortage) message() string {
	return fmt.Sprintf("Node didn't have enough resource: %s, requested: %d, used: %d, capacity: %d", s.name, s.requested, s.used, s.capacity)
}

func (s shortage) rejection() lifecycle.Held {
	return lifecycle.Held{Reason: "OutOf" + string(s.name), Message: s.message()}
}

func amount(list v1.ResourceList, name v1.ResourceName) int64 {
	quantity := list[name]
	if name == v1.ResourceCPU {
		return quantity.MilliValue()
	}
	return quantity.Value()
}

func (p *podInfo) takes(name v1.ResourceName) int64 {
	if name == v1.ResourcePods {
		return 1
	}
	return amount(p.requests, name)
}

// shortages passes over an extended resource that the Node lacks, which may be one of the whole cluster.
func shortages(p *podInfo, others []*podInfo, node *v1.Node) (short []shortage) {
	for _, name := range slices.Concat([]v1.ResourceName{v1.ResourcePods}, p.resources) {
		if _, offered := node.Status.Allocatable[name]; !offered && (name == v1.ResourcePods || strings.Contains(string(name), "/")) {
			continue
		}
		s := shortage{name: name, requested: p.takes(name), capacity: amount(node.Status.Allocatable, name)}
		for _, other := range others {
			if other.pod.UID != p.pod.UID {
				s.used += other.takes(name)
			}
		}
		if s.requested > 0 && s.missing() > 0 {
			short = append(short, s)
		}
	}
	return short
}

// OSRule objects to a pod for another system than Linux.
func OSRule(pod *v1.Pod) lifecycle.Held {
	if pod.Spec.OS != nil && pod.Spec.OS.Name != v1.Linux {
		return lifecycle.Held{Reason: "PodOSNotSupported", Message: "Failed to admit pod as the OS field doesn't match node OS"}
	} else if system, has := pod.Labels[v1.LabelOSStable]; has && system != string(v1.Linux) {
		return lifecycle.Held{Reason: "PodOSSelectorNodeLabelDoesNotMatch", Message: "Failed to admit pod as the `kubernetes.io/os` label doesn't match node label"}
	}
	return admit
}

// FieldsRule objects to a pod that has any of the fields that unsupported finds.
func FieldsRule(unsupported func(*v1.Pod) []string) Rule {
	return func(pod *v1.Pod) lifecycle.Held {
		if fields := unsupported(pod); len(fields) > 0 {
			return lifecycle.Held{Reason: desired.ReasonUnsupported, Message: "podherd does not support " + strings.Join(fields, ", ")}
		}
		return admit
	}
}

// AppArmorRule objects to a pod that asks for a profile, unless the machine has AppArmor. An API server turns the older annotations into fields.
func AppArmorRule(enabled func() bool) Rule {
	return func(pod *v1.Pod) lifecycle.Held {
		for _, c := range podspec.Containers(&pod.Spec) {
			profile := pod.Spec.SecurityContext.AppArmorProfile
			if s := c.SecurityContext; s != nil && s.AppArmorProfile != nil {
				profile = s.AppArmorProfile
			}
			if profile != nil && profile.Type != v1.AppArmorProfileTypeUnconfined && !enabled() {
				return lifecycle.Held{Reason: "AppArmor", Message: "Cannot enforce AppArmor: AppArmor is not enabled on the host"}
			}
		}
		return admit
	}
}

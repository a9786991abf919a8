package admission

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"

	"podherd/agent/internal/desired"
	"podherd/lifecycle"
	"podherd/lifecycle/podspec"
)

// podInfo is what a pod asks of the node, worked out once so that judging it again is cheap.
type podInfo struct {
	pod                    *v1.Pod // with its classes
	written                *v1.Pod // without them, if it has a RuntimeClass
	requests               v1.ResourceList
	resources              []v1.ResourceName // the keys of requests, sorted
	ports                  []v1.ContainerPort
	affinity, antiAffinity []affinityTerm
	// Of an admitted pod: whether others may wait for its place, and the requests in its last status.
	leaving  bool
	reported v1.ResourceList
}

func newPodInfo(written, pod *v1.Pod) podInfo {
	p := podInfo{pod: pod, requests: podspec.Requests(&pod.Spec), ports: podspec.HostPorts(&pod.Spec)}
	p.resources = slices.Sorted(maps.Keys(p.requests))
	if written.Spec.RuntimeClassName != nil {
		p.written = written
	}
	if a := pod.Spec.Affinity; a != nil && a.PodAffinity != nil {
		p.affinity = parseTerms(a.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution)
	}
	if a := pod.Spec.Affinity; a != nil && a.PodAntiAffinity != nil {
		p.antiAffinity = parseTerms(a.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution)
	}
	return p
}

func (p *podInfo) name() string { return desired.NameOf(p.pod).String() }

// admittedPods are those that have a place on the node.
type admittedPods struct {
	byUID     map[types.UID]*podInfo
	byName    []*podInfo // sorted, so that a message always names the same pod
	requested v1.ResourceList
}

func newAdmittedPods() admittedPods {
	return admittedPods{byUID: map[types.UID]*podInfo{}, requested: v1.ResourceList{}}
}

func (a *admittedPods) put(p podInfo) {
	if old := a.byUID[p.pod.UID]; old != nil {
		p.leaving = old.leaving
	}
	a.remove(p.pod.UID)
	i, _ := slices.BinarySearchFunc(a.byName, p.pod, func(other *podInfo, pod *v1.Pod) int {
		return cmp.Or(cmp.Compare(other.pod.Namespace, pod.Namespace), cmp.Compare(other.pod.Name, pod.Name))
	})
	a.byUID[p.pod.UID], a.byName = &p, slices.Insert(a.byName, i, &p)
	a.count(&p, (*resource.Quantity).Add)
}

func (a *admittedPods) remove(uid types.UID) {
	if p := a.byUID[uid]; p != nil {
		delete(a.byUID, uid)
		a.byName = slices.DeleteFunc(a.byName, func(other *podInfo) bool { return other == p })
		a.count(p, (*resource.Quantity).Sub)
	}
}

func (a *admittedPods) count(p *podInfo, change func(*resource.Quantity, resource.Quantity)) {
	for name, amount := range p.requests {
		sum := a.requested[name]
		change(&sum, amount)
		a.requested[name] = sum
	}
}

// shortage says why a pod does not fit beside the admitted ones, or admits it.
func (a *admittedPods) shortage(p *podInfo, node *v1.Node) lifecycle.Held {
	var reasons []string
	portTaken := false
	for _, name := range p.resources {
		wanted, total := p.requests[name], node.Status.Allocatable[name]
		free := total.DeepCopy()
		if free.Sub(a.requested[name]); free.Sign() < 0 {
			free.Set(0)
		}
		if wanted.Cmp(free) > 0 {
			reasons = append(reasons, fmt.Sprintf("Insufficient %s: it requests %s, and other pods' requests leave %s of this node's %s", name, &wanted, &free, &total))
		}
	}
	for _, other := range a.byName {
		if port, found := conflict(p.ports, other.ports); found {
			portTaken = true
			reasons = append(reasons, fmt.Sprintf("host port %d/%s is taken by pod %s", port.HostPort, port.Protocol, other.name()))
		}
	}
	if why := affinityConflict(p, node, a.byName); why != "" {
		reasons = append(reasons, why)
	}
	held := unschedulable(strings.Join(reasons, "; "))
	if portTaken {
		held.Reason = lifecycle.ReasonHostPortTaken
	}
	return held
}

func everywhere(p v1.ContainerPort) bool {
	return p.HostIP == "" || p.HostIP == "0.0.0.0" || p.HostIP == "::"
}

// conflict returns the first of taken that overlaps one of wanted.
func conflict(wanted, taken []v1.ContainerPort) (v1.ContainerPort, bool) {
	for _, a := range wanted {
		for _, b := range taken {
			if a.HostPort == b.HostPort && a.Protocol == b.Protocol && (a.HostIP == b.HostIP || everywhere(a) || everywhere(b)) {
				return b, true
			}
		}
	}
	return v1.ContainerPort{}, false
}

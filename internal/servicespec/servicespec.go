// Package servicespec says which pods and ports a Service's spec means, for
// the code that forwards its traffic and the code that explains it. It only computes.
package servicespec

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"podherd/internal/sorting"
	"podherd/lifecycle/podspec"
)

// HasSelector reports whether a Service chooses pods at all.
func HasSelector(spec *v1.ServiceSpec) bool {
	return len(spec.Selector) > 0 && spec.Type != v1.ServiceTypeExternalName
}

// Selects reports whether a Service chooses the pods of its namespace that have these labels.
func Selects(spec *v1.ServiceSpec, labels map[string]string) bool {
	for key, wanted := range spec.Selector {
		if value, has := labels[key]; !has || value != wanted {
			return false
		}
	}
	return HasSelector(spec)
}

// ContainerPorts returns the ports of a pod's containers and sidecars.
func ContainerPorts(spec *v1.PodSpec) (ports []v1.ContainerPort) {
	for i := range spec.Containers {
		ports = append(ports, spec.Containers[i].Ports...)
	}
	for i := range spec.InitContainers {
		if c := &spec.InitContainers[i]; podspec.IsSidecar(c) {
			ports = append(ports, c.Ports...)
		}
	}
	return ports
}

// TargetPort returns a pod's number for a Service's port, or 0 if it has no port of that name and protocol. Both need their defaults.
func TargetPort(port v1.ServicePort, spec *v1.PodSpec) int32 {
	if port.TargetPort.Type == intstr.Int {
		return port.TargetPort.IntVal
	}
	for _, own := range ContainerPorts(spec) {
		if own.Name == port.TargetPort.StrVal && own.Protocol == port.Protocol {
			return own.ContainerPort
		}
	}
	return 0
}

// Candidate is a pod, or an object that makes pods, with the pods' labels.
type Candidate struct {
	Name, Namespace string
	Labels          map[string]string
}

// NearMisses words, for a Service that selects nothing, what it may have meant, likeliest first.
func NearMisses(service *v1.Service, candidates []Candidate) (misses []string) {
	type miss struct {
		text     string
		likeness int
	}
	var all []miss
	for _, c := range candidates {
		differences, likeness := compare(service.Spec.Selector, c.Labels)
		switch own := c.Namespace == service.Namespace; {
		case !own && len(differences) == 0:
			all = append(all, miss{c.Name + " matches, but is in namespace " + c.Namespace, likeness})
		case own && len(differences) > 0 && likeness > 0:
			all = append(all, miss{c.Name + " has " + strings.Join(differences, " and "), likeness})
		}
	}
	sorting.Sort(all, func(a, b miss) int { return cmp.Or(b.likeness-a.likeness, cmp.Compare(a.text, b.text)) })
	const few = 3
	for _, m := range slices.Compact(all) {
		if len(misses) < few && 2*m.likeness > all[0].likeness {
			misses = append(misses, m.text)
		}
	}
	return misses
}

// compare returns what labels have in place of each pair of a selector that they lack, and a measure of how close they come.
func compare(selector, labels map[string]string) (differences []string, likeness int) {
	const whole = 100
	keys := slices.Sorted(maps.Keys(labels))
	for _, key := range slices.Sorted(maps.Keys(selector)) {
		wanted := selector[key]
		value, has := labels[key]
		switch other := slices.IndexFunc(keys, func(k string) bool { _, asked := selector[k]; return !asked && labels[k] == wanted }); {
		case has && value == wanted:
			likeness += 2 * whole
		case has:
			differences = append(differences, key+"="+value)
			likeness += 1 + whole*sharedEnds(strings.ToLower(value), strings.ToLower(wanted))/max(len(value), len(wanted))
		case other >= 0:
			differences = append(differences, keys[other]+"="+wanted)
			likeness += whole
		default:
			differences = append(differences, "no label "+key)
		}
	}
	return differences, likeness
}

// sharedEnds counts the bytes that two words have in common at their start and their end.
func sharedEnds(a, b string) (n int) {
	for ; a != "" && b != "" && a[0] == b[0]; n++ {
		a, b = a[1:], b[1:]
	}
	for ; a != "" && b != "" && a[len(a)-1] == b[len(b)-1]; n++ {
		a, b = a[:len(a)-1], b[:len(b)-1]
	}
	return n
}

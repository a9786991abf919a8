package podspec

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	resourcehelper "k8s.io/component-helpers/resource"
)

// Requests returns the most that a defaulted pod asks for at any one time, overhead included.
func Requests(spec *v1.PodSpec) v1.ResourceList {
	requests := resourcehelper.PodRequests(&v1.Pod{Spec: *spec}, resourcehelper.PodResourcesOptions{ExcludeOverhead: true})
	if spec.Resources != nil {
		for name, limit := range spec.Resources.Limits {
			if _, requested := requests[name]; !requested {
				requests[name] = limit
			}
		}
	}
	for name, overhead := range spec.Overhead {
		sum := requests[name].DeepCopy()
		sum.Add(overhead)
		requests[name] = sum
	}
	return requests
}

// Limits returns the limits of a defaulted pod as a whole: those that it sets
// for itself, and those that each of its containers has.
func Limits(spec *v1.PodSpec) v1.ResourceList {
	limits := resourcehelper.PodLimits(&v1.Pod{Spec: *spec}, resourcehelper.PodResourcesOptions{})
	for name := range limits {
		lacks := func(r *v1.ResourceRequirements) bool { return r == nil || r.Limits.Name(name, "").IsZero() }
		if lacks(spec.Resources) && slices.ContainsFunc(Containers(spec), func(c *v1.Container) bool { return lacks(&c.Resources) }) {
			delete(limits, name)
		}
	}
	return limits
}

// HostPorts returns the ports of the node that a defaulted pod's apps and sidecars take.
func HostPorts(spec *v1.PodSpec) (ports []v1.ContainerPort) {
	for i, c := range Containers(spec) {
		for _, port := range c.Ports {
			if port.HostPort != 0 && (i >= len(spec.InitContainers) || IsSidecar(c)) {
				ports = append(ports, port)
			}
		}
	}
	return ports
}

package podconfig

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	v1 "k8s.io/api/core/v1"

	"podherd/lifecycle/podspec"
)

// fieldValue resolves a fieldRef.
func (s Sources) fieldValue(path string) (string, error) {
	pod := s.Pod
	of, key, keyed := strings.Cut(strings.TrimSuffix(path, "']"), "['")
	switch of {
	case "metadata.name":
		return pod.Name, nil
	case "metadata.namespace":
		return pod.Namespace, nil
	case "metadata.uid":
		return string(pod.UID), nil
	case "metadata.labels":
		return formatMap(pod.Labels, key, keyed), nil
	case "metadata.annotations":
		return formatMap(pod.Annotations, key, keyed), nil
	case "spec.nodeName":
		return pod.Spec.NodeName, nil
	case "spec.serviceAccountName":
		return cmp.Or(pod.Spec.ServiceAccountName, "default"), nil
	case "status.hostIPs":
		return strings.Join(podspec.HostIPs(&pod.Status), ","), nil
	case "status.podIPs":
		return strings.Join(podspec.PodIPs(&pod.Status), ","), nil
	case "status.hostIP":
		return pod.Status.HostIP, nil
	case "status.podIP":
		return pod.Status.PodIP, nil
	}
	return "", fmt.Errorf("unsupported fieldPath: %s", path)
}

// formatMap returns one value of a map, or all of it.
func formatMap(all map[string]string, key string, keyed bool) string {
	if keyed {
		return all[key]
	}
	var lines []string
	for _, key := range slices.Sorted(maps.Keys(all)) {
		lines = append(lines, key+"="+strconv.Quote(all[key]))
	}
	return strings.Join(lines, "\n")
}

// resourceValue resolves a resourceFieldRef. It reads the container that ref names, or else from own.
func (s Sources) resourceValue(ref *v1.ResourceFieldSelector, own string) (string, error) {
	c := podspec.Container(&s.Pod.Spec, cmp.Or(ref.ContainerName, own))
	if c == nil {
		return "", fmt.Errorf("container %s not found", ref.ContainerName)
	}
	list, text, _ := strings.Cut(ref.Resource, ".")
	name := v1.ResourceName(text)
	amount := c.Resources.Requests[name]
	if list == "limits" {
		if amount = c.Resources.Limits[name]; amount.IsZero() && s.Pod.Spec.Resources != nil {
			amount = s.Pod.Spec.Resources.Limits[name]
		}
		if amount.IsZero() && !strings.HasPrefix(text, v1.ResourceHugePagesPrefix) { // without a limit a container has no huge pages
			amount = s.Allocatable[name]
		}
	}
	value, divisor := amount.Value(), max(1, ref.Divisor.Value())
	if name == v1.ResourceCPU {
		value, divisor = amount.MilliValue(), cmp.Or(ref.Divisor.MilliValue(), 1000)
	}
	return strconv.FormatFloat(math.Ceil(float64(value)/float64(divisor)), 'f', 0, 64), nil
}

package ocispec

import (
	"maps"
	"slices"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	resourcehelper "k8s.io/component-helpers/resource"

	"podherd/lifecycle/podspec"
	"podherd/runtime/internal/cgroup"
)

// ApplyResources applies a container's requests and limits.
func ApplyResources(spec *specs.Spec, pod *v1.Pod, c *v1.Container, driver cgroup.Driver) {
	amounts := v1.ResourceList{}
	// A container without a limit gets the pod's: programs size themselves by their own cgroup.
	if podLevel := pod.Spec.Resources; podLevel != nil {
		maps.Copy(amounts, podLevel.Limits)
	}
	maps.Copy(amounts, c.Resources.Limits)
	limits, resources := cgroup.LimitsOf(c.Resources.Requests, amounts), spec.Linux.Resources
	if driver.CPU || limits.Quota > 0 { // a limit that cannot be enforced must fail the start
		resources.CPU = &specs.LinuxCPU{Shares: &limits.Shares}
	}
	if limits.Quota > 0 {
		resources.CPU.Quota, resources.CPU.Period = &limits.Quota, new(uint64(cgroup.Period))
	}
	if limits.Memory > 0 {
		resources.Memory = &specs.LinuxMemory{Limit: &limits.Memory}
		if driver.Swap {
			resources.Memory.Swap = &limits.Memory // memory and swap together
		}
	}
	if driver.V2 && driver.Memory {
		resources.Unified = map[string]string{"memory.oom.group": "1"}
	}
	for _, name := range slices.Sorted(maps.Keys(amounts)) {
		size, huge := strings.CutPrefix(string(name), v1.ResourceHugePagesPrefix)
		if page, err := resource.ParseQuantity(size); huge && err == nil {
			// The kernel writes 2Mi as 2MB.
			limit, size := amounts[name], strings.Replace(resource.NewQuantity(page.Value(), resource.BinarySI).String(), "i", "B", 1)
			resources.HugepageLimits = append(resources.HugepageLimits, specs.LinuxHugepageLimit{Pagesize: size, Limit: uint64(limit.Value())})
		}
	}
}

// OOMScore ranks a container for the kernel's OOM killer: the more of the
// node's memory it asked for, the later it is killed.
func OOMScore(pod *v1.Pod, c *v1.Container, nodeMemory int64) int {
	switch qos := podspec.QOSClass(&pod.Spec); {
	case qos == v1.PodQOSGuaranteed || pod.Spec.PriorityClassName == "system-node-critical":
		return -997
	case qos == v1.PodQOSBestEffort:
		return 1000
	}
	request := c.Resources.Requests.Memory().Value()
	if isApp := slices.ContainsFunc(pod.Spec.Containers, func(app v1.Container) bool { return app.Name == c.Name }); !isApp && podspec.IsSidecar(c) && len(pod.Spec.Containers) > 0 {
		// A sidecar must not be killed before the apps that rely on it.
		least := slices.MinFunc(pod.Spec.Containers, func(a, b v1.Container) int { return a.Resources.Requests.Memory().Cmp(*b.Resources.Requests.Memory()) })
		request = max(request, least.Resources.Requests.Memory().Value())
	}
	if podLevel := pod.Spec.Resources; podLevel != nil { // what it asks for beyond its containers is shared out evenly
		containers := resourcehelper.AggregateContainerRequests(pod, resourcehelper.PodResourcesOptions{})
		request += max(0, podLevel.Requests.Memory().Value()-containers.Memory().Value()) / int64(len(podspec.Containers(&pod.Spec)))
	}
	return int(min(max(1000-1000*min(request, nodeMemory)/max(nodeMemory, 1), 3), 999))
}

package why

import (
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
)

// unhealthyDevices tells of the devices that the pod has and cannot rely on.
func (f history) unhealthyDevices() (findings []Finding) {
	for _, c := range slices.Concat(f.Pod.Status.InitContainerStatuses, f.Pod.Status.ContainerStatuses) {
		for _, resource := range c.AllocatedResourcesStatus {
			for _, device := range resource.Resources {
				if device.Health != v1.ResourceHealthStatusUnhealthy || c.State.Terminated != nil {
					continue
				}
				findings = append(findings, Finding{
					Severity: Problem, Reason: "DeviceUnhealthy", Container: c.Name,
					Cause:   fmt.Sprintf("Container %s has the device %s of %s, which is unhealthy or no longer offered.", c.Name, device.ResourceID, resource.Name),
					Changes: []Change{advise("Check the device, and the log of its plugin. The pod keeps it; delete the pod to have another one allocated.")},
				})
			}
		}
	}
	return findings
}

package podspec

import v1 "k8s.io/api/core/v1"

// PodIPs returns a pod's addresses, one for each family.
func PodIPs(status *v1.PodStatus) []string {
	if len(status.PodIPs) > 1 {
		return []string{status.PodIP, status.PodIPs[1].IP}
	}
	return []string{status.PodIP}
}

// HostIPs returns those of the pod's node.
func HostIPs(status *v1.PodStatus) []string {
	if len(status.HostIPs) > 1 {
		return []string{status.HostIP, status.HostIPs[1].IP}
	}
	return []string{status.HostIP}
}

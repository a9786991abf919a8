package runtime

import (
	v1 "k8s.io/api/core/v1"

	"podherd/runtime/internal/network"
)

// Connections counts the open TCP connections to some of a pod's ports.
func (r *Runtime) Connections(pod *v1.Pod, ports []int32) (int, error) {
	namespace := r.sandbox(pod).Network()
	if namespace == "" && !pod.Spec.HostNetwork {
		return 0, nil
	}
	return network.Connections(namespace, ports)
}

// RestoreFirewall puts back, in the background, the missing iptables rules of the bridge and of host ports.
func (r *Runtime) RestoreFirewall() { r.network.Restore() }

// HostIP returns the address that pods see as the node's.
func (r *Runtime) HostIP() string { return network.HostIP() }

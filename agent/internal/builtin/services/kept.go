package services

import (
	"net/netip"
	"slices"

	v1 "k8s.io/api/core/v1"

	"podherd/agent/internal/builtin/services/nftables"
	"podherd/lifecycle/podspec"
)

const dnsPort = 53

// keepsAddress reports whether a program of the node keeps the one address that it listens on when a pod or a Service
// takes that port on all addresses. The node's own name servers do, such as libvirt's, unless they are at its main address.
func keepsAddress(listener externalPort, hostIP string) bool {
	address := listener.At.Addr()
	return nftables.IsSpareLoopback(address) || listener.At.Port() == dnsPort && !address.IsUnspecified() && address.String() != hostIP
}

// KeepsAddress reports whether a program that listens there works beside a host port on all addresses.
// That takes a rule, so it blocks while the agent is still making its first try to write the rules.
func (r *Router) KeepsAddress(listener v1.ContainerPort) bool {
	return keepsAddress(externalPortOf(listener), r.cfg.HostIP()) && r.rules.await()
}

// forwardedEverywhere returns the host ports that lead to the pod from all of the node's addresses.
func (ps podState) forwardedEverywhere() (ports []externalPort) {
	if ps.pod == nil || ps.pod.Spec.HostNetwork || !ps.holdsPorts() {
		return nil
	}
	for _, port := range podspec.HostPorts(&ps.pod.Spec) {
		if ext := externalPortOf(port); ext.At.Addr().IsUnspecified() {
			ports = append(ports, ext)
		}
	}
	return ports
}

// keptPorts returns what stays with the node's own programs, of the ports that pods and Services have on all addresses.
// It looks at the listeners only if one of these is the DNS port, and reports that.
func keptPorts(all []*service, pods []podState, hostIP string, listeners func() []v1.ContainerPort) (kept []nftables.Kept, looked bool) {
	var taken []externalPort
	for _, ps := range pods {
		taken = append(taken, ps.forwardedEverywhere()...)
	}
	for _, ext := range taken {
		kept = append(kept, nftables.Kept{Protocol: ext.Protocol, At: ext.At})
	}
	for _, s := range all {
		taken = append(taken, s.allocation.External...)
	}
	everywhere := netip.AddrPortFrom(netip.IPv4Unspecified(), dnsPort)
	if taken = slices.DeleteFunc(taken, func(ext externalPort) bool { return ext.At != everywhere }); len(taken) == 0 {
		return kept, false
	}
	for _, listener := range listeners() {
		if ext := externalPortOf(listener); keepsAddress(ext, hostIP) && slices.ContainsFunc(taken, ext.overlaps) {
			kept = addOnce(kept, nftables.Kept{Protocol: ext.Protocol, At: ext.At})
		}
	}
	return kept, true
}

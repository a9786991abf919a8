package network

import (
	"errors"
	"net"
	"net/netip"
	"slices"

	"github.com/containernetworking/cni/libcni"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"
)

// flowFilter picks flows for the kernel to forget. Rules apply only to a flow's
// first packet, so a client that keeps sending would stay with a port's old owner for ever.
type flowFilter func(*netlink.ConntrackFlow) bool

func (f flowFilter) MatchConntrackFlow(flow *netlink.ConntrackFlow) bool { return f(flow) }

// flowsOf picks those that lead to a pod. One that it began does too: its peer's packets pass as replies.
func flowsOf(pod netip.Addr) flowFilter {
	return func(flow *netlink.ConntrackFlow) bool {
		return addressOf(flow.Forward.SrcIP) == pod || addressOf(flow.Reverse.SrcIP) == pod
	}
}

// flowsPast picks the UDP flows that take packets for a pod's host ports elsewhere, whichever side began them.
func flowsPast(pod netip.Addr, ports []v1.ContainerPort, local []netlink.Addr) flowFilter {
	published := func(ip net.IP, number uint16) bool {
		return slices.ContainsFunc(ports, func(port v1.ContainerPort) bool {
			if port.HostPort != int32(number) {
				return false
			} else if only := net.ParseIP(port.HostIP); only != nil && !only.IsUnspecified() {
				return only.Equal(ip)
			}
			return slices.ContainsFunc(local, func(a netlink.Addr) bool { return a.IP.Equal(ip) })
		})
	}
	return func(flow *netlink.ConntrackFlow) bool {
		return flow.Forward.Protocol == unix.IPPROTO_UDP && !flowsOf(pod)(flow) &&
			(published(flow.Forward.DstIP, flow.Forward.DstPort) || published(flow.Reverse.DstIP, flow.Reverse.DstPort))
	}
}

// takeFlows follows the rules of a pod's host ports.
func (n *Network) takeFlows(pod Pod, ip netip.Addr) {
	ports := slices.DeleteFunc(slices.Clone(pod.Ports), func(port v1.ContainerPort) bool { return port.Protocol != v1.ProtocolUDP })
	if len(ports) == 0 {
		return
	}
	local, err := netlink.AddrList(nil, netlink.FAMILY_V4)
	if errors.Is(err, netlink.ErrDumpInterrupted) { // pods' links come and go
		err = nil
	}
	n.warnOfFlows(pod, errors.Join(err, forgetFlows(flowsPast(ip, ports, local))))
}

// releaseFlows follows the removal of the rules.
func (n *Network) releaseFlows(pod Pod, ip netip.Addr) {
	if ip.IsValid() {
		n.warnOfFlows(pod, forgetFlows(flowsOf(ip)))
	}
}

// publishedAt returns the address that a pod's host ports lead to, if it has any.
func (n *Network) publishedAt(pod Pod, list *libcni.NetworkConfigList, conf *libcni.RuntimeConf) (ip netip.Addr) {
	if len(pod.Ports) == 0 {
		return ip
	}
	result, err := n.cni.GetNetworkListCachedResult(list, conf)
	if err == nil && result != nil {
		ip, _ = addressIn(result, list) // it may have only IPv6
	}
	n.warnOfFlows(pod, err)
	return ip
}

func forgetFlows(filter flowFilter) error {
	_, err := netlink.ConntrackDeleteFilters(netlink.ConntrackTable, unix.AF_INET, filter)
	return err
}

// warnOfFlows does not fail the pod, whose ports work for every new client.
func (n *Network) warnOfFlows(pod Pod, err error) {
	if err != nil {
		n.Logger.Warn("clients that keep sending to a host port may not reach its new owner", "pod", pod.Namespace+"/"+pod.Name, "reason", err)
	}
}

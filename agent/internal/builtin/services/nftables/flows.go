package nftables

import (
	"errors"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"
)

func udpOnly(ports []Port) []Port {
	return slices.DeleteFunc(slices.Clone(ports), func(p Port) bool { return p.Protocol != v1.ProtocolUDP })
}

// keptRoutes describes kept UDP ports as ones that lead to themselves.
func keptRoutes(kept []Kept) (ports []Port) {
	for _, k := range kept {
		if k.Protocol == v1.ProtocolUDP && !k.At.Addr().IsUnspecified() {
			ports = append(ports, Port{Protocol: k.Protocol, Cluster: k.At, Endpoints: []netip.AddrPort{k.At}})
		}
	}
	return ports
}

func sameRoutes(a, b Port) bool {
	return a.Cluster == b.Cluster && slices.Equal(a.External, b.External) && slices.Equal(a.Endpoints, b.Endpoints) && slices.Equal(a.Sources, b.Sources)
}

// staleFlows picks the UDP flows that no longer lead where the rules do. UDP has
// no end of a connection, so a client that keeps sending would stay with its old peer for ever.
type staleFlows struct {
	before, now []Port
	local       []netip.Addr
}

func clearFlows(before, now []Port) error {
	addresses, err := netlink.AddrList(nil, netlink.FAMILY_V4)
	if err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) { // pods' links come and go
		return err
	}
	filter := staleFlows{before: before, now: now}
	for _, address := range addresses {
		filter.local = append(filter.local, addrPort(address.IP, 0).Addr())
	}
	_, err = netlink.ConntrackDeleteFilters(netlink.ConntrackTable, unix.AF_INET, filter)
	if errors.Is(err, unix.ENOENT) { // it timed out meanwhile
		return nil
	}
	return err
}

func addrPort(ip net.IP, port uint16) netip.AddrPort {
	address, _ := netip.AddrFromSlice(ip)
	return netip.AddrPortFrom(address.Unmap(), port)
}

func (s staleFlows) MatchConntrackFlow(flow *netlink.ConntrackFlow) bool {
	if flow.Forward.Protocol != unix.IPPROTO_UDP {
		return false
	}
	asked, reached := addrPort(flow.Forward.DstIP, flow.Forward.DstPort), addrPort(flow.Reverse.SrcIP, flow.Reverse.SrcPort)
	// A server that spoke first, as those of VPNs and SIP do, gets its peer's packets as replies.
	answered, sender := addrPort(flow.Reverse.DstIP, flow.Reverse.DstPort), addrPort(flow.Forward.SrcIP, flow.Forward.SrcPort)
	return s.misleads(asked, reached) || s.misleads(answered, sender)
}

// misleads reports whether the rules would no longer take a packet for asked to reached.
func (s staleFlows) misleads(asked, reached netip.AddrPort) bool {
	was, existed := s.find(s.before, asked)
	if port, found := s.find(s.now, asked); found {
		return !slices.Contains(port.Endpoints, reached) || !slices.Equal(was.Sources, port.Sources)
	}
	return existed && (asked != reached || slices.Contains(was.Endpoints, reached))
}

// find follows the order of the rules: an external port on all addresses comes last.
func (s staleFlows) find(ports []Port, asked netip.AddrPort) (Port, bool) {
	anyPort := netip.AddrPortFrom(asked.Addr(), 0)
	i := slices.IndexFunc(ports, func(p Port) bool {
		return p.Cluster == asked || p.Cluster == anyPort || slices.Contains(p.External, asked)
	})
	if i < 0 && slices.Contains(s.local, asked.Addr()) {
		everywhere := netip.AddrPortFrom(netip.IPv4Unspecified(), asked.Port())
		i = slices.IndexFunc(ports, func(p Port) bool { return slices.Contains(p.External, everywhere) })
	}
	if i < 0 {
		return Port{}, false
	}
	return ports[i], true
}

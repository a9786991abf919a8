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
	if port, found := s.find(s.now, asked); found {
		was, _ := s.find(s.before, asked)
		return !slices.Contains(port.Endpoints, reached) || !slices.Equal(was.Sources, port.Sources)
	}
	port, _ := s.find(s.before, asked)
	return slices.Contains(port.Endpoints, reached)
}

// find follows the order of the rules: an external port on all addresses comes last.
func (s staleFlows) find(ports []Port, asked netip.AddrPort) (Port, bool) {
	i := slices.IndexFunc(ports, func(p Port) bool { return p.Cluster == asked || slices.Contains(p.External, asked) })
	if i < 0 && slices.Contains(s.local, asked.Addr()) {
		everywhere := netip.AddrPortFrom(netip.IPv4Unspecified(), asked.Port())
		i = slices.IndexFunc(ports, func(p Port) bool { return slices.Contains(p.External, everywhere) })
	}
	if i < 0 {
		return Port{}, false
	}
	return ports[i], true
}

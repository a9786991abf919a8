package network

import (
	"cmp"
	"errors"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
	utilnet "k8s.io/apimachinery/pkg/util/net"
)

const ethernetMTU, smallestMTU = 1500, 576

// guestBridges begin the names of the bridges that other programs make for their containers and virtual machines.
var guestBridges = []string{"docker", "podman", "cni-podman", "virbr", "lxcbr", "lxdbr", "incusbr"}

func isGuestBridge(name string) bool {
	return isDockerNetwork(name) || slices.ContainsFunc(guestBridges, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
}

// isDockerNetwork knows the bridge of a user-defined network, as Compose makes. The prefix alone would also match an uplink such as br-lan.
func isDockerNetwork(name string) bool {
	id, found := strings.CutPrefix(name, "br-")
	return found && len(id) == 12 && strings.Trim(id, "0123456789abcdef") == ""
}

// snapshot is the node's IPv4 network at one moment.
type snapshot struct {
	links     map[int]netlink.Link // by index
	addresses []netlink.Addr
	routes    []netlink.Route // of all tables; in each, the preferred one comes first
}

// readSnapshot tries again if a link came or went meanwhile, since the kernel may then leave out another.
func readSnapshot() (s snapshot, err error) {
	for range 10 {
		var addressErr, routeErr error
		links, linkErr := netlink.LinkList()
		s.addresses, addressErr = netlink.AddrList(nil, netlink.FAMILY_V4)
		s.routes, routeErr = netlink.RouteListFiltered(netlink.FAMILY_V4, &netlink.Route{}, netlink.RT_FILTER_TABLE)
		s.links = make(map[int]netlink.Link, len(links))
		for _, link := range links {
			s.links[link.Attrs().Index] = link
		}
		if err = cmp.Or(linkErr, addressErr, routeErr); !errors.Is(err, netlink.ErrDumpInterrupted) {
			break
		}
	}
	return s, err
}

func (s snapshot) linksByName() map[string]netlink.Link {
	named := make(map[string]netlink.Link, len(s.links))
	for _, link := range s.links {
		named[link.Attrs().Name] = link
	}
	return named
}

func addressOf(ip net.IP) netip.Addr {
	address, _ := netip.AddrFromSlice(ip)
	return address.Unmap()
}

func destination(route netlink.Route) netip.Prefix {
	if route.Dst == nil {
		return netip.PrefixFrom(netip.IPv4Unspecified(), 0)
	}
	bits, _ := route.Dst.Mask.Size()
	return netip.PrefixFrom(addressOf(route.Dst.IP), bits)
}

func linksOf(route netlink.Route) []int {
	indexes := []int{route.LinkIndex}
	for _, hop := range route.MultiPath {
		indexes = append(indexes, hop.LinkIndex)
	}
	return indexes
}

func isDefault(route netlink.Route) bool {
	return route.Table == unix.RT_TABLE_MAIN && route.Type == unix.RTN_UNICAST && destination(route).Bits() == 0
}

// hostIP chooses an address by which other machines may reach the node, if it has
// one. That of the default route is best. Without one, current stays while it can.
func (s snapshot) hostIP(bridge string, current netip.Addr) netip.Addr {
	for _, route := range s.routes {
		if !isDefault(route) {
			continue
		}
		for _, a := range s.addresses {
			if slices.Contains(linksOf(route), a.LinkIndex) && a.IP.IsGlobalUnicast() && a.Scope != unix.RT_SCOPE_HOST {
				return addressOf(a.IP)
			}
		}
	}
	var best netip.Addr
	bestRank := -1
	for _, a := range s.addresses {
		link, known := s.links[a.LinkIndex]
		if !known || a.Scope == unix.RT_SCOPE_HOST || a.IP.IsLoopback() {
			continue
		}
		attrs := link.Attrs()
		// Beside the bridge, podherd's own links are those of doctor and of a second agent.
		if attrs.Flags&net.FlagUp == 0 || attrs.Name == bridge || strings.HasPrefix(attrs.Name, networkName) || isGuestBridge(attrs.Name) {
			continue
		}
		rank := 0
		for _, merit := range []bool{a.IP.IsGlobalUnicast(), addressOf(a.IP) == current, attrs.Flags&net.FlagRunning != 0, attrs.Flags&net.FlagLoopback == 0} {
			if rank *= 2; merit { // each outweighs all that follow it
				rank++
			}
		}
		if rank > bestRank {
			best, bestRank = addressOf(a.IP), rank
		}
	}
	return best
}

// ownAddresses leaves out those that stand in until the node has a real one: the bridge's, loopback and link-local.
func (s snapshot) ownAddresses(bridge string) (own []string) {
	for _, a := range s.addresses {
		if link, known := s.links[a.LinkIndex]; a.IP.IsGlobalUnicast() && (!known || link.Attrs().Name != bridge) {
			own = append(own, a.IP.String())
		}
	}
	return own
}

// lastResortHostIP is for a node with no IPv4 address of its own. Pods can still reach it at the bridge's.
func (n *Network) lastResortHostIP() netip.Addr {
	if ip, err := utilnet.ChooseHostInterface(); err == nil && ip.To4() == nil { // the node has only IPv6
		return addressOf(ip)
	} else if n.ConfDir == "" {
		return gateway(n.Subnet)
	}
	return netip.AddrFrom4([4]byte{127, 0, 0, 1})
}

// uplinkMTU is the largest packet, up to Ethernet's, that fits every way out of the node.
// A VPN's way is a default route in a table of its own, or two routes to half of all addresses each.
func (s snapshot) uplinkMTU(hostIP netip.Addr) int {
	mtu, uplinks := ethernetMTU, []int(nil)
	for _, route := range s.routes {
		if route.Type == unix.RTN_UNICAST && destination(route).Bits() <= 1 {
			mtu, uplinks = min(mtu, cmp.Or(route.MTU, mtu)), append(uplinks, linksOf(route)...)
		}
	}
	for _, a := range s.addresses {
		if addressOf(a.IP) == hostIP {
			uplinks = append(uplinks, a.LinkIndex)
		}
	}
	for _, index := range uplinks {
		if link, known := s.links[index]; known {
			mtu = min(mtu, link.Attrs().MTU)
		}
	}
	return max(mtu, smallestMTU)
}

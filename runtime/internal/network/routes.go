package network

import (
	"fmt"
	"net"
	"net/netip"

	"github.com/vishvananda/netlink"
)

// Clash describes a route of the node that lies within the built-in bridge's
// subnet: either those machines or some pods will be out of reach.
func (n *Network) Clash() error {
	if n.ConfDir != "" {
		return nil
	}
	routes, _ := netlink.RouteList(nil, netlink.FAMILY_V4) // with no list there is nothing to report
	for _, route := range routes {
		to, err := netip.ParsePrefix(route.Dst.String())
		if err != nil || to.Bits() < n.Subnet.Bits() || !to.Overlaps(n.Subnet) {
			continue
		}
		if link, err := net.InterfaceByIndex(route.LinkIndex); err == nil && link.Name != n.Bridge {
			return fmt.Errorf("the pod subnet %s clashes with the route to %s on %s; choose a free range with --pod-subnet", n.Subnet, to, link.Name)
		}
	}
	return nil
}

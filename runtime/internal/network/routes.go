package network

import (
	"fmt"
	"net/netip"

	"github.com/vishvananda/netlink"
	utilnet "k8s.io/apimachinery/pkg/util/net"
)

// SubnetConflict describes a route of the node that lies within the built-in bridge's
// subnet: either those machines or some pods will be out of reach.
func (n *Network) SubnetConflict() error {
	if n.ConfDir != "" {
		return nil
	}
	routes, _ := netlink.RouteList(nil, netlink.FAMILY_V4) // with no list there is nothing to report
	for _, route := range routes {
		to, err := netip.ParsePrefix(route.Dst.String())
		if err != nil || to.Bits() < n.Subnet.Bits() || !to.Overlaps(n.Subnet) {
			continue
		}
		if link, err := netlink.LinkByIndex(route.LinkIndex); err == nil && link.Attrs().Name != n.Bridge {
			return fmt.Errorf("the pod subnet %s clashes with the route to %s on %s; choose a free range with --pod-subnet", n.Subnet, to, link.Attrs().Name)
		}
	}
	return nil
}

// HostIP returns the node's own address: that of its default route.
func HostIP() string {
	routes, _ := netlink.RouteList(nil, netlink.FAMILY_V4) // the kernel lists the preferred one first
	for _, route := range routes {
		if route.Dst.String() != "0.0.0.0/0" {
			continue
		}
		addresses, _ := netlink.AddrList(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: route.LinkIndex}}, netlink.FAMILY_V4)
		for _, address := range addresses {
			if address.IP.IsGlobalUnicast() {
				return address.IP.String()
			}
		}
	}
	// This knows the unusual layouts, but reads the link of every pod.
	if ip, err := utilnet.ChooseHostInterface(); err == nil {
		return ip.String()
	}
	return "127.0.0.1"
}

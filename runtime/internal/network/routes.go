package network

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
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

// ensureRoutes puts back the route to the pods, and reports whether it was missing. While there is no default
// route it also keeps one to the cluster IPs: the node's own connections need a route before they are translated.
func (n *Network) ensureRoutes(s snapshot, bridge netlink.Link) (restored bool, err error) {
	const lastResort = 1 << 20 // a metric by which any route of the owner's wins
	index := bridge.Attrs().Index
	to := func(subnet netip.Prefix, metric int) (route *netlink.Route, present bool) {
		present = slices.ContainsFunc(s.routes, func(r netlink.Route) bool {
			return r.Table == unix.RT_TABLE_MAIN && r.LinkIndex == index && destination(r) == subnet
		})
		dst := &net.IPNet{IP: subnet.Addr().AsSlice(), Mask: net.CIDRMask(subnet.Bits(), 32)}
		return &netlink.Route{LinkIndex: index, Dst: dst, Src: gateway(n.Subnet).AsSlice(), Scope: netlink.SCOPE_LINK, Priority: metric}, present
	}
	if pods, present := to(n.Subnet, 0); !present {
		err = netlink.RouteAdd(pods)
		if restored = err == nil; !restored && !errors.Is(err, fs.ErrExist) { // it comes with the bridge's address
			return false, fmt.Errorf("add the route to %s: %w", n.Subnet, err)
		}
	}
	if !n.ServiceSubnet.IsValid() {
		return restored, nil
	}
	services, present := to(n.ServiceSubnet, lastResort)
	switch wanted := !slices.ContainsFunc(s.routes, isDefault); {
	case wanted && !present:
		err = netlink.RouteAdd(services)
	case present && !wanted:
		err = netlink.RouteDel(services)
	default:
		err = nil
	}
	if err != nil && !errors.Is(err, fs.ErrExist) && !errors.Is(err, unix.ESRCH) {
		return restored, fmt.Errorf("change the route to %s: %w", n.ServiceSubnet, err)
	}
	return restored, nil
}

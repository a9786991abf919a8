package services

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	v1 "k8s.io/api/core/v1"

	"podherd/agent/internal/builtin/services/dns"
	"podherd/agent/internal/builtin/services/nftables"
	"podherd/agent/internal/desired/defaults"
)

// savedServices gives a cluster's Services the IPv4 addresses and the ports that they have there.
func savedServices(saved []*v1.Service, domain string) (all []*service) {
	for _, written := range saved {
		s := &service{Service: defaults.Service(written), domain: domain}
		for _, text := range append(slices.Clip(s.Spec.ClusterIPs), s.Spec.ClusterIP) {
			if ip, _ := netip.ParseAddr(text); ip.Is4() {
				s.allocation.ClusterIP = ip
			}
		}
		for _, port := range s.Spec.Ports {
			s.allocation.External = append(s.allocation.External, s.wantedPorts(port)...)
		}
		all = append(all, s)
	}
	return all
}

// localPorts returns the ports that have an endpoint on this node. Any other is left to kube-proxy's last rules, whose
// pods may still be within reach. Without those it is refused while a pod here starts: a connection that found no rule would never find one.
func localPorts(all []*service, pods []podState, clusterDNS netip.Addr, refuse bool) (ports []nftables.Port) {
	for _, s := range all {
		if ip := s.allocation.ClusterIP; !ip.IsValid() || ip == clusterDNS || !slices.ContainsFunc(pods, func(ps podState) bool { return s.selects(ps.pod) }) {
			continue
		}
		for _, port := range s.routes(s.endpoints(pods)) {
			if refuse || len(port.Endpoints) > 0 {
				ports = append(ports, port)
			}
		}
	}
	return ports
}

// localZone has the names of all Services, and of this node's pods.
func localZone(all []*service, pods []podState, domain string, podCIDR netip.Prefix, hostIP netip.Addr) dns.Zone {
	zone := dns.Zone{Loaded: len(all) > 0, Domain: domain, Subnet: podCIDR, Names: records{}, Pods: clients(all, pods, true)}
	zone.Pods[hostIP] = ""
	for _, s := range all {
		records(zone.Names).add(s, s.endpoints(pods))
	}
	return zone
}

// routeOnly keeps a route to each of these addresses, and to no other. The node's
// own connections need one before they are translated, and there may be no default route.
func routeOnly(addresses []netip.Addr, hostIP netip.Addr) error {
	const loopbackIndex, ownProtocol = 1, 86
	present, err := netlink.RouteListFiltered(netlink.FAMILY_V4, &netlink.Route{Protocol: ownProtocol, LinkIndex: loopbackIndex}, netlink.RT_FILTER_PROTOCOL|netlink.RT_FILTER_OIF)
	if errors.Is(err, netlink.ErrDumpInterrupted) { // what it missed is replaced, or deleted the next time
		err = nil
	}
	missing := map[netip.Addr]bool{}
	for _, ip := range addresses {
		missing[ip] = hostIP.Is4() && hostIP.IsGlobalUnicast()
	}
	for _, route := range present {
		if to, _ := netip.ParsePrefix(route.Dst.String()); missing[to.Addr()] && route.Src.Equal(hostIP.AsSlice()) {
			delete(missing, to.Addr())
		} else {
			err = errors.Join(err, netlink.RouteDel(&route))
		}
	}
	for ip, wanted := range missing {
		if wanted {
			route := netlink.Route{Protocol: ownProtocol, LinkIndex: loopbackIndex, Dst: netlink.NewIPNet(ip.AsSlice()), Src: hostIP.AsSlice(), Scope: netlink.SCOPE_LINK, Priority: 1 << 20}
			err = errors.Join(err, netlink.RouteReplace(&route))
		}
	}
	if err != nil {
		return fmt.Errorf("route the cluster IPs: %w", err)
	}
	return nil
}

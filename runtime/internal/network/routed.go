package network

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"podherd/runtime/internal/procs"
)

// A pod that is attached without the add-on has a route of its own, and is on no bridge. A bridge would claim the
// whole podCIDR, as the add-on's does once that is back. A route to one address wins over both, so they work side by side.
const (
	routedPrefix = "vethp" // no other veth of podherd's has a letter past f
	routedChain  = "PODHERD-ROUTED"
	// routedRecord is there while the node may have the rules of such pods.
	routedRecord = "routed-rules"
	// tunnelMTU fits the usual overlays. It is for a pod that has never had the add-on's.
	tunnelMTU = 1400
)

// routedGateway is on the node's end of each such veth.
var routedGateway = netip.MustParseAddr("169.254.86.1")

func routedVethName(uid string) string {
	return routedPrefix + strings.TrimPrefix(hostVethName(uid), "veth")
}

func (n *Network) routedAddress(uid string) netip.Addr {
	all, _ := n.routed.list() // those that can be read
	if i := slices.IndexFunc(all, func(l lease) bool { return l.uid == uid }); i >= 0 {
		return all[i].ip
	}
	return netip.Addr{}
}

// IsRouted reports whether a pod was attached without the add-on.
func (n *Network) IsRouted(uid string) bool { return n.routedAddress(uid).IsValid() }

// attachRouted connects a pod at the IPv4 address that it had, or else at a free one.
func (n *Network) attachRouted(ctx context.Context, pod Pod, before kept) (netip.Addr, error) {
	now, err := n.leaseRouted(pod, before)
	ip := now.ipv4()
	if err != nil {
		return ip, err
	} else if err := n.setRoutedRules(); err != nil {
		return ip, err
	} else if err := addRoutedVeth(pod, ip, cmp.Or(now.MTU, min(n.podMTU(), tunnelMTU))); err != nil || len(pod.Ports) == 0 {
		return ip, err
	}
	list, err := n.portmapPlugin(pod, netip.PrefixFrom(ip, 32))
	if err == nil {
		_, err = n.addPlugins(ctx, list, pod)
	}
	return ip, err
}

func (n *Network) leaseRouted(pod Pod, claim kept) (kept, error) {
	n.routing.Lock()
	defer n.routing.Unlock()
	if len(claim.IPs) == 0 {
		ip, err := freeAddress(n.cluster().PodCIDR, n.allKept())
		if err != nil {
			return claim, fmt.Errorf("the pod had no address before, and %w", err)
		}
		claim.IPs = []netip.Addr{ip}
		n.keep(pod, claim)
	} else if !claim.ipv4().IsValid() {
		return claim, errors.New("the pod has no IPv4 address")
	}
	_ = n.routed.release("") // an agent that died while writing a lease left it empty
	return claim, cmp.Or(os.MkdirAll(n.routed.dir, 0o700), n.routed.take(claim.ipv4(), pod.UID))
}

// proxyEntry has the node answer ARP for a pod on every link, so that pods on the add-on's bridge find it.
func proxyEntry(ip netip.Addr) *netlink.Neigh {
	return &netlink.Neigh{Family: unix.AF_INET, Flags: netlink.NTF_PROXY, IP: ip.AsSlice()}
}

func addRoutedVeth(pod Pod, ip netip.Addr, mtu int) error {
	podNetns, err := netns.GetFromPath(pod.Netns)
	if err != nil {
		return fmt.Errorf("open the pod's network namespace: %w", err)
	}
	defer func() { _ = podNetns.Close() }()
	// A plugin that failed may have left its interface.
	_ = inNetns(pod.Netns, func(inside *netlink.Handle, link netlink.Link) error { return inside.LinkDel(link) })
	veth := netlink.NewVeth(netlink.LinkAttrs{Name: routedVethName(pod.UID), HardwareAddr: hardwareAddress(routedGateway), MTU: mtu, TxQLen: -1})
	veth.PeerName, veth.PeerHardwareAddr, veth.PeerNamespace = podInterface, hardwareAddress(ip), netlink.NsFd(podNetns)
	if err := netlink.LinkAdd(veth); err != nil {
		return fmt.Errorf("add a veth pair: %w", err)
	}
	_ = netlink.LinkSetIP6AddrGenMode(veth, noLinkLocal) // fails where IPv6 is off
	_ = ensureSysctl("net/ipv6/conf/"+veth.Name+"/accept_ra", "0")
	own, peer := netlink.NewIPNet(ip.AsSlice()), netlink.NewIPNet(routedGateway.AsSlice())
	if err := errors.Join(
		netlink.AddrAdd(veth, &netlink.Addr{IPNet: peer}), netlink.LinkSetUp(veth),
		netlink.RouteReplace(&netlink.Route{LinkIndex: veth.Index, Dst: own, Scope: netlink.SCOPE_LINK}), netlink.NeighSet(proxyEntry(ip)),
	); err != nil {
		return fmt.Errorf("route %s to %s: %w", ip, veth.Name, err)
	}
	return inNetns(pod.Netns, func(inside *netlink.Handle, link netlink.Link) error {
		_ = inside.LinkSetIP6AddrGenMode(link, noLinkLocal)
		return errors.Join(
			inside.AddrAdd(link, &netlink.Addr{IPNet: own}), inside.LinkSetUp(link),
			inside.RouteAdd(&netlink.Route{LinkIndex: link.Attrs().Index, Dst: peer, Scope: netlink.SCOPE_LINK}),
			inside.RouteAdd(&netlink.Route{LinkIndex: link.Attrs().Index, Gw: peer.IP}),
		)
	})
}

// detachRouted undoes as much of attachRouted as was done.
func (n *Network) detachRouted(ctx context.Context, pod Pod) error {
	ip := n.routedAddress(pod.UID)
	if !ip.IsValid() {
		return nil
	}
	if err := deleteLink(routedVethName(pod.UID)); err != nil {
		return err
	} else if err := netlink.NeighDel(proxyEntry(ip)); err != nil && !errors.Is(err, unix.ENOENT) {
		return fmt.Errorf("stop answering ARP for %s: %w", ip, err)
	}
	if len(pod.Ports) > 0 { // only portmap has had its DEL, and the add-on may hold the address from before the reboot
		_ = n.runPlugins(ctx, pod.UID, true, func(ctx context.Context) error { n.delUnfinished(ctx, pod); return nil }) // fails only if ctx ends
	}
	if err := n.routed.release(pod.UID); err != nil {
		return err
	}
	if list, err := n.loadUserPlugins(); err == nil {
		n.tendReservations(list, pod.UID)
	}
	return n.setRoutedRules()
}

// masqueradeRules is the content of routedChain. Other nodes see the node's address too: whether the add-on would masquerade is not known.
func masqueradeRules(routed []lease, podCIDR netip.Prefix) []string {
	rules := []string{"-o " + routedPrefix + "+ -j RETURN", "-d 224.0.0.0/4 -j RETURN"}
	if podCIDR.IsValid() {
		rules = append(rules, "-d "+podCIDR.String()+" -j RETURN")
	}
	for _, l := range routed {
		rules = append(rules, "-s "+l.ip.String()+" -j MASQUERADE")
	}
	return rules
}

// setRoutedRules installs the firewall rules of the routed pods, or removes them after the last.
func (n *Network) setRoutedRules() error {
	n.routing.Lock()
	defer n.routing.Unlock()
	routed, err := n.routed.list()
	if err != nil {
		return err
	}
	record := filepath.Join(n.Dir, routedRecord)
	rules := []rule{
		{"nat", "POSTROUTING", commented("-j", routedChain)},
		{"filter", "FORWARD", commented("-i", routedPrefix+"+", "-j", "ACCEPT")},
		{"filter", "FORWARD", commented("-o", routedPrefix+"+", "-j", "ACCEPT")},
	}
	restore := func(lines ...string) error { // the chain's declaration also empties it
		_, err := procs.Run(iptablesTimeout, "*nat\n:"+routedChain+" - [0:0]\n"+strings.Join(lines, "\n")+"\nCOMMIT\n", "iptables-restore", "--wait", "10", "--noflush")
		return err
	}
	if len(routed) == 0 {
		if err = restore(); err == nil { // iptables cannot look for a jump to a chain that is missing
			_, err = setRules(rules, false)
		}
		if err = cmp.Or(err, restore("-X "+routedChain)); err != nil {
			return err
		}
		return os.RemoveAll(record)
	}
	var lines []string
	for _, rule := range masqueradeRules(routed, n.cluster().PodCIDR) {
		lines = append(lines, "-A "+routedChain+" "+rule)
	}
	if err := cmp.Or(os.WriteFile(record, nil, 0o600), ensureSysctl(ipForward, "1"), restore(lines...)); err != nil {
		return err
	}
	_, err = setRules(rules, true)
	return err
}

package network

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"strings"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
)

const (
	podInterface = "eth0"
	// noLinkLocal is IN6_ADDR_GEN_MODE_NONE. Announcing an IPv6 address sends
	// packets to every pod on the bridge, and pods have IPv4 only.
	noLinkLocal = 1
)

func hostVethName(uid string) string { return fmt.Sprintf("veth%.5x", sha256.Sum256([]byte(uid))) }

// hardwareAddress follows from the IP address, so no neighbour's cache is wrong when that is used again.
func hardwareAddress(ip netip.Addr) net.HardwareAddr {
	return append([]byte{0x0a, 0x86}, ip.AsSlice()...)
}

func (n *Network) inSubnet(ip netip.Addr) *netlink.Addr {
	return &netlink.Addr{IPNet: &net.IPNet{IP: ip.AsSlice(), Mask: net.CIDRMask(n.Subnet.Bits(), 32)}}
}

// attachToBridge connects a pod to the built-in bridge.
func (n *Network) attachToBridge(pod Pod) (netip.Addr, error) {
	bridge, err := n.ensureBridge(true)
	if err != nil {
		return netip.Addr{}, err
	}
	ip, err := n.leases.allocate(pod.UID)
	if err != nil {
		return ip, err
	}
	podNetns, err := netns.GetFromPath(pod.Netns)
	if err != nil {
		return ip, fmt.Errorf("open the pod's network namespace: %w", err)
	}
	defer func() { _ = podNetns.Close() }()
	return ip, n.addVeth(bridge, pod.UID, podNetns, ip)
}

func (n *Network) addVeth(bridge netlink.Link, uid string, podNetns netns.NsHandle, ip netip.Addr) error {
	n.podsBridge.Store(int64(bridge.Attrs().Index))
	veth := netlink.NewVeth(netlink.LinkAttrs{Name: hostVethName(uid), MasterIndex: bridge.Attrs().Index, MTU: n.podMTU(), TxQLen: -1})
	veth.PeerName, veth.PeerHardwareAddr, veth.PeerNamespace = podInterface, hardwareAddress(ip), netlink.NsFd(podNetns)
	if err := netlink.LinkAdd(veth); err != nil {
		return fmt.Errorf("add a veth pair to bridge %s: %w", n.Bridge, err)
	}
	_ = netlink.LinkSetIP6AddrGenMode(veth, noLinkLocal) // fails where IPv6 is off
	if err := bringUp(veth); err != nil {
		return err
	}
	if err := n.configurePodInterface(podNetns, ip); err != nil {
		return fmt.Errorf("set up the pod's %s: %w", podInterface, err)
	}
	return nil
}

// bringUp turns on hairpin too, which lets a pod reach itself through a Service or a host port.
func bringUp(veth netlink.Link) error {
	if err := errors.Join(netlink.LinkSetHairpin(veth, true), netlink.LinkSetUp(veth)); err != nil {
		return fmt.Errorf("bring up %s: %w", veth.Attrs().Name, err)
	}
	return nil
}

func (n *Network) configurePodInterface(podNetns netns.NsHandle, ip netip.Addr) error {
	return inOpenNetns(podNetns, func(pod *netlink.Handle, link netlink.Link) error {
		_ = pod.LinkSetIP6AddrGenMode(link, noLinkLocal) // fails where IPv6 is off
		if err := errors.Join(pod.AddrAdd(link, n.inSubnet(ip)), pod.LinkSetUp(link)); err != nil {
			return err
		}
		return pod.RouteAdd(&netlink.Route{LinkIndex: link.Attrs().Index, Gw: gateway(n.Subnet).AsSlice()})
	})
}

// ensureBridge does what is missing and, if the bridge was expected to be whole, reports that as a repair.
func (n *Network) ensureBridge(expected bool) (netlink.Link, error) {
	bridge, damage, err := n.setUpBridge()
	if err != nil {
		return nil, fmt.Errorf("set up bridge %s: %w", n.Bridge, err)
	} else if damage != "" && expected {
		n.Repaired("bridge", fmt.Sprintf("The bridge %s %s; restored it", n.Bridge, damage))
	}
	return bridge, nil
}

// setUpBridge returns the first thing that it found wrong.
func (n *Network) setUpBridge() (bridge netlink.Link, damage string, err error) {
	own := n.inSubnet(gateway(n.Subnet))
	bridge, err = netlink.LinkByName(n.Bridge)
	if _, missing := errors.AsType[netlink.LinkNotFoundError](err); missing {
		// Without an address of its own, a bridge borrows that of a port and changes it as pods go.
		bridge = &netlink.Bridge{LinkAttrs: netlink.LinkAttrs{Name: n.Bridge, HardwareAddr: hardwareAddress(gateway(n.Subnet)), TxQLen: -1}}
		if err, damage = netlink.LinkAdd(bridge), "was deleted"; errors.Is(err, fs.ErrExist) { // another pod was first
			bridge, err = netlink.LinkByName(n.Bridge)
		}
	}
	if err != nil {
		return nil, "", err
	} else if bridge.Type() != "bridge" {
		return nil, "", fmt.Errorf("a %s has that name; delete it, or choose another with --bridge", bridge.Type())
	}
	// A pod must not be able to offer itself as the node's IPv6 router.
	if err := ensureSysctl("net/ipv6/conf/"+n.Bridge+"/accept_ra", "0"); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, "", err
	}
	if err = netlink.AddrAdd(bridge, own); err == nil {
		damage, err = cmp.Or(damage, "had lost its address"), removeOtherAddresses(bridge, own)
	} else if errors.Is(err, fs.ErrExist) {
		err = nil
	}
	if bridge.Attrs().Flags&net.FlagUp == 0 {
		damage, err = cmp.Or(damage, "was down"), errors.Join(err, netlink.LinkSetUp(bridge))
	}
	return bridge, damage, err
}

// removeOtherAddresses clears up after a change of the subnet.
func removeOtherAddresses(bridge netlink.Link, own *netlink.Addr) error {
	all, err := netlink.AddrList(bridge, netlink.FAMILY_V4)
	if err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) {
		return err
	}
	for _, other := range all {
		if !other.Equal(*own) {
			if err := netlink.AddrDel(bridge, &other); err != nil {
				return err
			}
		}
	}
	return nil
}

// sysctl returns "" for one that the kernel lacks.
func sysctl(name string) string {
	text, _ := os.ReadFile("/proc/sys/" + name)
	return strings.TrimSpace(string(text))
}

// ensureSysctl writes only what differs, since /proc/sys may be read-only.
func ensureSysctl(name, value string) error {
	if sysctl(name) == value {
		return nil
	}
	return os.WriteFile("/proc/sys/"+name, []byte(value), 0)
}

// detachFromBridge undoes as much of attachToBridge as was done.
func (n *Network) detachFromBridge(pod Pod) error {
	if err := deleteLink(hostVethName(pod.UID)); err != nil {
		return err
	}
	return n.leases.release(pod.UID)
}

// deleteLink succeeds if the link is gone.
func deleteLink(name string) error {
	link, err := netlink.LinkByName(name)
	if err == nil {
		err = netlink.LinkDel(link)
	}
	if _, gone := errors.AsType[netlink.LinkNotFoundError](err); err != nil && !gone && !errors.Is(err, unix.ENODEV) {
		return fmt.Errorf("delete %s: %w", name, err)
	}
	return nil
}

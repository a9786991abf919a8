package network

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
)

// check follows the node's address and MTU, and puts back what is missing of the bridge, its routes and the pods' veths.
func (n *Network) check(first bool) error {
	s, err := readSnapshot()
	if err != nil {
		return fmt.Errorf("read the node's network: %w", err)
	}
	n.follow(s)
	if err := n.retireBridge(); err != nil || n.ConfDir != "" && !n.formerBridge.Load() {
		return err
	}
	leased, leaseErr := n.leases.list()
	expected := !first || len(leased) > 0 // on a machine that has just booted, nothing is there yet
	bridge, err := n.ensureBridge(expected)
	if !first && n.forwardingDamaged(s) {
		n.Restore()
	}
	if err != nil {
		return err
	}
	restored, routeErr := n.ensureRoutes(s, bridge)
	if restored {
		n.Repaired("route", fmt.Sprintf("The route to the pod subnet %s was deleted; restored it", n.Subnet))
	}
	vethErr := n.repairVeths(s, bridge, leased)
	return cmp.Or(leaseErr, routeErr, vethErr, n.followMTU(bridge, expected), n.routeLocalhost(bridge))
}

func (n *Network) followMTU(bridge netlink.Link, expected bool) error {
	was, mtu := bridge.Attrs().MTU, n.podMTU()
	if was == mtu {
		return nil
	} else if err := netlink.LinkSetMTU(bridge, mtu); err != nil {
		return fmt.Errorf("set the MTU of bridge %s to %d: %w", n.Bridge, mtu, err)
	} else if expected && was != 0 { // one that was just made shows none
		n.Repaired("mtu", fmt.Sprintf("Changed the pods' MTU from %d to %d", was, mtu))
	}
	return nil
}

// routeLocalhost gives a new bridge the setting that the plugin gave the one before it, for host ports on localhost.
func (n *Network) routeLocalhost(bridge netlink.Link) error {
	if bridge.Attrs().Index == n.bridgeIndex {
		return nil
	}
	withPorts, err := n.cni.GetCachedAttachments("")
	if err == nil && len(withPorts) > 0 {
		err = ensureSysctl(n.bridgeSysctl("route_localnet"), "1")
	}
	if err != nil {
		return fmt.Errorf("open host ports on localhost: %w", err)
	}
	n.bridgeIndex = bridge.Attrs().Index
	return nil
}

func attached(veth, bridge netlink.Link) bool {
	return veth.Attrs().MasterIndex == bridge.Attrs().Index && veth.Attrs().Flags&net.FlagUp != 0
}

// onEarlierBridge reports whether a pod still has its gateway on the bridge from before a change of --bridge.
func (n *Network) onEarlierBridge(s snapshot, veth, bridge netlink.Link) bool {
	return veth != nil && veth.Attrs().MasterIndex != bridge.Attrs().Index && slices.ContainsFunc(s.addresses, func(a netlink.Addr) bool {
		return a.LinkIndex == veth.Attrs().MasterIndex && addressOf(a.IP) == gateway(n.Subnet)
	})
}

// repairVeths enters the namespace only of a pod whose veth looks wrong in s.
func (n *Network) repairVeths(s snapshot, bridge netlink.Link, leased []lease) (failed error) {
	links, count := s.linksByName(), 0
	for _, held := range leased {
		veth := links[hostVethName(held.uid)]
		if veth != nil && attached(veth, bridge) && veth.Attrs().MTU == n.podMTU() || !n.Subnet.Contains(held.ip) || n.onEarlierBridge(s, veth, bridge) {
			continue
		}
		err := n.veths.Do(context.Background(), held.uid, func() error {
			reattached, err := n.repairVeth(bridge, held)
			if reattached && err == nil {
				count++
			}
			return err
		})
		if err != nil && failed == nil {
			failed = fmt.Errorf("attach the pod at %s to bridge %s: %w", held.ip, n.Bridge, err)
		}
	}
	if count > 0 {
		n.Repaired("veth", fmt.Sprintf("Pods were cut off from the bridge %s; attached %d again", n.Bridge, count))
	}
	return failed
}

// repairVeth reads all afresh, since the pod may have been attached or detached meanwhile.
func (n *Network) repairVeth(bridge netlink.Link, held lease) (reattached bool, err error) {
	if uid, _ := n.leases.owner(held.ip); uid == "" || uid != held.uid {
		return false, nil
	}
	path := n.Netns(held.uid)
	if path == "" { // its worker makes a new sandbox
		return false, nil
	}
	podNetns, err := netns.GetFromPath(path)
	if err != nil {
		return false, err
	}
	defer func() { _ = podNetns.Close() }()
	pod, err := netlink.NewHandleAt(podNetns, unix.NETLINK_ROUTE)
	if err != nil {
		return false, err
	}
	defer pod.Close()

	inside, err := pod.LinkByName(podInterface)
	if _, deleted := errors.AsType[netlink.LinkNotFoundError](err); deleted {
		if _, missing := netlink.LinkByName(hostVethName(held.uid)); missing == nil { // the pod has renamed its end
			return reattach(hostVethName(held.uid), bridge)
		}
		return true, n.addVeth(bridge, held.uid, podNetns, held.ip)
	} else if err != nil {
		return false, err
	}
	// The plugins of an earlier release chose other names, so the pod's end says which veth is its own.
	veth, err := netlink.LinkByIndex(inside.Attrs().ParentIndex)
	if err != nil || inside.Type() != "veth" || veth.Type() != "veth" || veth.Attrs().ParentIndex != inside.Attrs().Index {
		return false, nil //nolint:nilerr // the pod has made a network of its own
	}
	if mtu := n.podMTU(); veth.Attrs().MTU != mtu {
		if err := errors.Join(pod.LinkSetMTU(inside, mtu), netlink.LinkSetMTU(veth, mtu)); err != nil {
			return false, fmt.Errorf("set its MTU to %d: %w", mtu, err)
		}
	}
	return reattach(veth.Attrs().Name, bridge)
}

// reattach reports whether the veth was off the bridge, or down.
func reattach(name string, bridge netlink.Link) (bool, error) {
	veth, err := netlink.LinkByName(name)
	if err != nil || attached(veth, bridge) {
		return false, err
	} else if err := netlink.LinkSetMaster(veth, bridge); err != nil {
		return true, err
	}
	return true, bringUp(veth)
}

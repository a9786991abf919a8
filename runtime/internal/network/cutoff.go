package network

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"slices"
	"time"

	"github.com/containernetworking/cni/libcni"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

const (
	// cutOffTimeout bounds a plugin that waits for an API server which is away. For hungPause after that, none is run.
	cutOffTimeout, hungPause = 30 * time.Second, 2 * time.Minute
	// heldLabel marks the node's address while it is on lo, so that the next agent knows it.
	heldLabel = "lo:podherd"
)

// Cluster is what the network needs to know of the node's cluster.
type Cluster struct {
	// CutOff says that the API server has been away for a while.
	CutOff bool
	// LastAnswer is zero until the API server has answered this agent.
	LastAnswer time.Time
	// NodeIP and PodCIDR are the Node's IPv4 ones, as it was last seen.
	NodeIP  netip.Addr
	PodCIDR netip.Prefix
}

func (n *Network) cluster() Cluster {
	if !n.AddOn || n.Cluster == nil {
		return Cluster{}
	}
	return n.Cluster()
}

// CanAttach is nil if the add-on is ready, or the node is cut off and attaches pods without it. It does not block.
func (n *Network) CanAttach() error {
	if n.cluster().CutOff {
		return nil
	}
	return n.Ready()
}

func (n *Network) pluginsHang() bool {
	at := n.hungAt.Load()
	return at != nil && time.Since(*at) < hungPause && n.cluster().CutOff
}

// attachToAddOn gives a pod the addresses that it had, if it can. On a node that is cut off, it does without plugins that fail.
func (n *Network) attachToAddOn(ctx context.Context, pod Pod) ([]string, error) {
	before := n.keptBy(pod.UID)
	list, err := n.loadUserPlugins()
	if err == nil {
		var ips []netip.Addr
		if ips, err = n.addAsking(ctx, list, pod, before.IPs); err == nil {
			n.keep(pod, kept{ips, interfaceMTU(pod.Netns)})
			return texts(ips), nil
		}
	}
	if !n.cluster().CutOff {
		return nil, err
	}
	ip, failed := n.attachRouted(ctx, pod, before)
	if failed != nil {
		return nil, fmt.Errorf("%w; and without the add-on: %w", err, failed)
	}
	if list != nil {
		n.tendReservations(list, "")
	}
	pod.Warn("NetworkStandIn", fmt.Sprintf("The node is cut off, so podherd gave the pod %s without the network add-on, whose policies do not apply to it: %v", ip, err))
	return []string{ip.String()}, nil
}

// addAsking runs the plugins, and asks for wanted at the first try. It leaves nothing of a try that failed.
func (n *Network) addAsking(ctx context.Context, list *libcni.NetworkConfigList, pod Pod, wanted []netip.Addr) ([]netip.Addr, error) {
	const tries = 4 // each later one is for a plugin that knows nothing of the routed pods
	err := errors.New("its plugins do not answer")
	for try := 0; try < tries && !n.pluginsHang(); try++ {
		if try > 0 || wanted != nil || !n.tendedLately() {
			n.tendReservations(list, pod.UID)
		}
		var ips []netip.Addr
		pod.wanted, wanted = wanted, nil
		ips, err = n.addPlugins(ctx, askingFor(list, pod.wanted), pod)
		taken := slices.IndexFunc(ips, func(ip netip.Addr) bool { _, free := n.routed.owner(ip); return free == nil })
		if err == nil && taken < 0 {
			return ips, nil
		} else if err == nil {
			err = fmt.Errorf("network %q offers %s, which another pod has", list.Name, ips[taken])
		}
		n.tendedAt.Store(nil)
		asked := pod.wanted != nil
		pod.wanted = nil
		if failed := n.runPlugins(ctx, pod.UID, len(pod.Ports) > 0, func(ctx context.Context) error { return n.delPlugins(ctx, pod) }); failed != nil {
			return nil, errors.Join(err, failed)
		} else if !asked && taken < 0 {
			break
		}
	}
	return nil, err
}

func texts(ips []netip.Addr) (all []string) {
	for _, ip := range ips {
		all = append(all, ip.String())
	}
	return all
}

// keepsNodeIP decides whether the node goes by the address that its cluster knows, and whether it
// must hold that on lo, as when a DHCP server has gone with the uplink. lost is when it was first missed.
func (s snapshot) keepsNodeIP(c Cluster, lost time.Time) (keep, hold bool) {
	if !c.NodeIP.IsGlobalUnicast() {
		return false, false
	} else if s.has(c.NodeIP) {
		return c.CutOff || c.LastAnswer.IsZero(), false
	}
	hold = !slices.ContainsFunc(s.routes, isDefault) && !c.LastAnswer.After(lost) // with either, the node has really moved
	return hold, hold
}

// keepNodeIP returns the address that the node must keep, if there is one. It belongs to follow.
func (n *Network) keepNodeIP(s snapshot) netip.Addr {
	c := n.cluster()
	if s.has(c.NodeIP) || !c.NodeIP.IsValid() {
		n.lostIP = time.Time{}
	} else if n.lostIP.IsZero() {
		n.lostIP = time.Now()
	}
	keep, hold := s.keepsNodeIP(c, n.lostIP)
	var held netip.Addr
	if hold {
		held = c.NodeIP
	}
	if err := s.holdOnly(held); err != nil {
		n.Logger.Warn("cannot change the node's address on lo", "reason", err)
	}
	if n.keepsIP.Store(keep); !keep {
		return netip.Addr{}
	}
	return c.NodeIP
}

// has does not count an address that podherd holds.
func (s snapshot) has(ip netip.Addr) bool {
	return slices.ContainsFunc(s.addresses, func(a netlink.Addr) bool { return a.Label != heldLabel && addressOf(a.IP) == ip })
}

// holdOnly puts ip on lo, if it is valid, and takes off any other that was held.
func (s snapshot) holdOnly(ip netip.Addr) (err error) {
	const loopbackIndex = 1
	lo := &netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: loopbackIndex, Name: "lo"}}
	for _, a := range s.addresses {
		if a.Label == heldLabel && addressOf(a.IP) != ip {
			err = errors.Join(err, netlink.AddrDel(lo, &a))
		}
	}
	if !ip.IsValid() {
		return err
	} else if failed := netlink.AddrAdd(lo, &netlink.Addr{IPNet: netlink.NewIPNet(ip.AsSlice()), Label: heldLabel, Scope: unix.RT_SCOPE_HOST}); !errors.Is(failed, fs.ErrExist) {
		return errors.Join(err, failed)
	}
	return err
}

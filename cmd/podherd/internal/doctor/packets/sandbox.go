package packets

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"runtime"
	"slices"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
)

// sandbox is a network namespace with a veth to the node. Only a descriptor
// holds it, so the kernel removes both even if this process is killed.
type sandbox struct {
	ns   netns.NsHandle
	veth netlink.Link // the node's end
	ip   netip.Addr
}

// inNamespace runs act on a thread that enter has moved to another namespace. The sockets that act opens stay there.
func inNamespace(enter, act func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		home, err := netns.Get()
		if err == nil {
			if err = enter(); err == nil {
				err = act()
			}
			if netns.Set(home) == nil { // else the thread ends with this goroutine
				runtime.UnlockOSThread()
			}
			_ = home.Close()
		}
		done <- err
	}()
	return <-done
}

// do runs act in the sandbox. A nil sandbox is the node.
func (s *sandbox) do(act func() error) error {
	if s == nil {
		return act()
	}
	return inNamespace(func() error { return netns.Set(s.ns) }, act)
}

func withMask(address netip.Prefix) *netlink.Addr {
	return &netlink.Addr{IPNet: &net.IPNet{IP: address.Addr().AsSlice(), Mask: net.CIDRMask(address.Bits(), 32)}}
}

// newSandbox fails with [fs.ErrExist] if another doctor has the address. attrs describe the node's end.
func newSandbox(address netip.Prefix, gateway netip.Addr, attrs netlink.LinkAttrs) (_ *sandbox, err error) {
	s := &sandbox{ip: address.Addr(), ns: netns.None()}
	defer func() {
		if err != nil {
			s.close()
		}
	}()
	create := func() (err error) {
		s.ns, err = netns.New()
		return err
	}
	if err := inNamespace(create, func() error { return nil }); err != nil {
		return nil, fmt.Errorf("make a network namespace: %w", err)
	}
	// The agent takes no address of a link whose name begins so for the node's.
	attrs.Name, attrs.TxQLen, attrs.Flags = fmt.Sprintf("podherd-%x", s.ip.AsSlice()[1:]), -1, net.FlagUp
	veth := netlink.NewVeth(attrs)
	// A pod at this address would have the same hardware address, so no neighbour's cache goes wrong.
	veth.PeerName, veth.PeerNamespace, veth.PeerHardwareAddr = "eth0", netlink.NsFd(s.ns), append([]byte{0x0a, 0x86}, s.ip.AsSlice()...)
	if err := netlink.LinkAdd(veth); err != nil {
		return nil, fmt.Errorf("add a veth pair: %w", err)
	}
	s.veth = veth
	return s, s.do(func() error {
		link, err := netlink.LinkByName(veth.PeerName)
		if err != nil {
			return err
		}
		return cmp.Or(netlink.AddrAdd(link, withMask(address)), netlink.LinkSetUp(link),
			netlink.RouteAdd(&netlink.Route{LinkIndex: link.Attrs().Index, Gw: gateway.AsSlice()}))
	})
}

// close deletes the veth itself, since the kernel would take a moment.
func (s *sandbox) close() {
	if s.veth != nil {
		_ = netlink.LinkDel(s.veth) // it goes with the namespace anyway
	}
	if s.ns.IsOpen() {
		_ = s.ns.Close()
	}
}

// newPod takes the highest free address, which the agent gives out last.
func newPod(bridge netlink.Link, gateway netip.Prefix, leased func(netip.Addr) bool) (*sandbox, error) {
	broadcast := gateway.Addr().As4()
	for i, mask := range net.CIDRMask(gateway.Bits(), 32) {
		broadcast[i] |= ^mask
	}
	for ip := netip.AddrFrom4(broadcast).Prev(); gateway.Addr().Less(ip); ip = ip.Prev() {
		if leased(ip) {
			continue
		}
		attrs := netlink.LinkAttrs{MasterIndex: bridge.Attrs().Index, MTU: bridge.Attrs().MTU}
		if s, err := newSandbox(netip.PrefixFrom(ip, gateway.Bits()), gateway.Addr(), attrs); !errors.Is(err, fs.ErrExist) {
			return s, err
		}
	}
	return nil, fmt.Errorf("no address is free in %s", gateway.Masked())
}

// newOutside stands for another machine. Its addresses are of a range that is reserved for documentation.
func newOutside(own []netlink.Addr) (*sandbox, error) {
	const bits = 30
	for last := byte(253); last > 200; last -= 4 {
		near := netip.PrefixFrom(netip.AddrFrom4([4]byte{203, 0, 113, last}), bits)
		if slices.ContainsFunc(own, func(a netlink.Addr) bool { return near.Contains(addressOf(a.IP)) }) {
			continue
		}
		s, err := newSandbox(netip.PrefixFrom(near.Addr().Next(), bits), near.Addr(), netlink.LinkAttrs{})
		if errors.Is(err, fs.ErrExist) {
			continue
		} else if err != nil {
			return nil, err
		} else if err := netlink.AddrAdd(s.veth, withMask(near)); err != nil {
			s.close()
			return nil, err
		}
		return s, nil
	}
	return nil, errors.New("no address is free in 203.0.113.0/24")
}

func addressOf(ip net.IP) netip.Addr {
	address, _ := netip.AddrFromSlice(ip)
	return address.Unmap()
}

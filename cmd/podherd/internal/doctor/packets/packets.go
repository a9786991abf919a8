// Package packets tests the pods' network with real packets, between the node and
// throwaway network namespaces. None goes to another machine, and nothing is left
// behind. [Send] needs root, and blocks for a few seconds if packets are dropped.
package packets

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/miekg/dns"
	"github.com/vishvananda/netlink"

	"podherd/lifecycle/podspec"
)

// timeout allows for a new link, which may lose its first second of packets.
const timeout = 4 * time.Second

// Path is a way that pods' packets take.
type Path string

// The paths that [Send] tries.
const (
	PodToNode  Path = "pod to node"
	NodeToPod  Path = "node to pod"
	PodToPod   Path = "pod to pod"
	Forwarded  Path = "pod to another network"
	NameServer Path = "pod to name server"
)

// Result says whether a path works.
type Result struct {
	Path Path
	Err  error
}

var (
	// ErrNoBridge says that no agent has made the bridge.
	ErrNoBridge = errors.New("does not exist")
	// ErrBridgeBroken says that the bridge is there, but cannot carry packets.
	ErrBridgeBroken = errors.New("is down, has no address or is no bridge")
	// ErrNotSent says that a packet would have left for another machine.
	ErrNotSent = errors.New("not sent")
)

// Config describes the pods' network.
type Config struct {
	Bridge     string
	NameServer netip.Addr
	// Leased reports whether a pod has the address.
	Leased func(netip.Addr) bool
}

// Send tries every path. Its error says why it could try none.
func Send(ctx context.Context, cfg Config) ([]Result, error) {
	bridge, err := netlink.LinkByName(cfg.Bridge)
	if _, missing := errors.AsType[netlink.LinkNotFoundError](err); missing {
		return nil, fmt.Errorf("the bridge %s %w", cfg.Bridge, ErrNoBridge)
	} else if err != nil {
		return nil, err
	}
	own, err := netlink.AddrList(nil, netlink.FAMILY_V4)
	if err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) { // pods' links come and go
		return nil, err
	}
	i := slices.IndexFunc(own, func(a netlink.Addr) bool { return a.LinkIndex == bridge.Attrs().Index })
	if i < 0 || bridge.Attrs().Flags&net.FlagUp == 0 || bridge.Type() != "bridge" {
		return nil, fmt.Errorf("%s %w", cfg.Bridge, ErrBridgeBroken)
	}
	bits, _ := own[i].Mask.Size()
	gateway := netip.PrefixFrom(addressOf(own[i].IP), bits)

	pod, err := newPod(bridge, gateway, cfg.Leased)
	if err != nil {
		return nil, err
	}
	defer pod.close()
	peer, err := newPod(bridge, gateway, cfg.Leased)
	if err != nil {
		return nil, err
	}
	defer peer.close()
	outside, err := newOutside(own)
	if err != nil {
		return nil, err
	}
	defer outside.close()

	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	try := func(path Path) error {
		switch path {
		case PodToNode:
			return connect(ctx, pod, nil, gateway.Addr())
		case NodeToPod:
			if err := routedThrough(bridge, pod.ip, nil); err != nil {
				return err
			}
			return connect(ctx, nil, pod, pod.ip)
		case PodToPod:
			return connect(ctx, pod, peer, peer.ip)
		case Forwarded:
			if err := routedThrough(outside.veth, outside.ip, &netlink.RouteGetOptions{Iif: cfg.Bridge, SrcAddr: pod.ip.AsSlice()}); err != nil {
				return err
			}
			return connect(ctx, pod, outside, outside.ip)
		default:
			if !slices.ContainsFunc(own, func(a netlink.Addr) bool { return addressOf(a.IP) == cfg.NameServer }) {
				return fmt.Errorf("%w: its address %s is not on lo", ErrNotSent, cfg.NameServer)
			}
			return pod.do(func() error { return query(ctx, cfg.NameServer) })
		}
	}
	results := []Result{{Path: PodToNode}, {Path: NodeToPod}, {Path: PodToPod}, {Path: Forwarded}, {Path: NameServer}}
	var all sync.WaitGroup
	for i := range results {
		all.Go(func() { results[i].Err = try(results[i].Path) })
	}
	all.Wait()
	return results, nil
}

// routedThrough fails if the node would send the packet out of another link, as a VPN's routing rules can make it.
func routedThrough(link netlink.Link, to netip.Addr, from *netlink.RouteGetOptions) error {
	routes, err := netlink.RouteGetWithOptions(to.AsSlice(), from)
	if err != nil {
		return fmt.Errorf("the kernel does not route it: %w", err)
	}
	for _, route := range routes {
		if route.LinkIndex != link.Attrs().Index {
			name := "another link"
			if other, err := net.InterfaceByIndex(route.LinkIndex); err == nil {
				name = other.Name
			}
			return fmt.Errorf("%w: the node routes %s through %s", ErrNotSent, to, name)
		}
	}
	return nil
}

// connect makes a TCP connection to a listener of its own.
func connect(ctx context.Context, from, to *sandbox, address netip.Addr) error {
	var listener *net.TCPListener
	if err := to.do(func() (err error) {
		listener, err = net.ListenTCP("tcp4", &net.TCPAddr{IP: address.AsSlice()})
		return err
	}); err != nil {
		return err
	}
	defer func() { _ = listener.Close() }()
	at, err := netip.ParseAddrPort(listener.Addr().String())
	if err != nil {
		return err
	}
	return from.do(func() error {
		conn, err := new(net.Dialer).DialTCP(ctx, "tcp4", netip.AddrPort{}, at)
		if err != nil {
			return outcome(err)
		}
		return conn.Close()
	})
}

// query asks for a name of the cluster, which the server never forwards. Any reply will do.
func query(ctx context.Context, server netip.Addr) error {
	question, err := new(dns.Msg).SetQuestion("doctor.default.svc."+podspec.ClusterDomain+".", dns.TypeA).Pack()
	if err != nil {
		return err
	}
	conn, err := net.DialUDP("udp4", nil, net.UDPAddrFromAddrPort(netip.AddrPortFrom(server, 53)))
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	for {
		if _, err = conn.Write(question); err == nil {
			_ = conn.SetReadDeadline(time.Now().Add(time.Second)) // fails only if it is closed
			_, err = conn.Read(make([]byte, dns.MinMsgSize))
		}
		if !errors.Is(err, os.ErrDeadlineExceeded) || ctx.Err() != nil {
			return outcome(err)
		}
	}
}

// outcome leaves out the throwaway addresses, which would mean nothing to the reader.
func outcome(err error) error {
	if failure, ok := errors.AsType[net.Error](err); ok && failure.Timeout() {
		return errors.New("no answer")
	} else if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return fmt.Errorf("rejected (%w)", errno)
	}
	return err
}

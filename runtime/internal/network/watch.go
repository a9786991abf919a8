package network

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

const (
	// debounce lets a change that comes in steps, such as a new lease or a firewall's reload, end first.
	debounce = 200 * time.Millisecond
	// checkPause bounds the cost of checks while many pods start, or another program fights over the bridge.
	checkPause = 800 * time.Millisecond
	// retryPeriod is how often a repair that failed is tried again.
	retryPeriod = 3 * time.Second
)

// subscribe returns a socket that is told of each change to links, and to IPv4's addresses, routes and forwarding.
func subscribe() (*os.File, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_ROUTE)
	if err != nil {
		return nil, err
	}
	const groups = unix.RTMGRP_LINK | unix.RTMGRP_IPV4_IFADDR | unix.RTMGRP_IPV4_ROUTE | 1<<(unix.RTNLGRP_IPV4_NETCONF-1)
	if err := unix.Bind(fd, &unix.SockaddrNetlink{Family: unix.AF_NETLINK, Groups: groups}); err != nil {
		return nil, errors.Join(err, unix.Close(fd))
	}
	return os.NewFile(uintptr(fd), "routes"), nil
}

// readChanges signals changed until the socket fails or is closed.
func (n *Network) readChanges(socket *os.File, changed chan<- struct{}) error {
	veths, check := unsettledVeths{}, func() { signal(changed) }
	for buffer := make([]byte, 8<<10); ; {
		size, err := socket.Read(buffer)
		if err != nil && !errors.Is(err, unix.ENOBUFS) {
			return err
		}
		messages, cut := syscall.ParseNetlinkMessage(buffer[:size])
		if err != nil || cut != nil {
			clear(veths) // a deletion may have been lost
			check()
		}
		for _, message := range messages {
			if change, isVeth := parseVethChange(message); isVeth {
				veths.note(change, int(n.podsBridge.Load()), n.podMTU(), check)
			} else if n.matters(message) {
				check()
			}
		}
	}
}

// matters leaves out most routes, which a routing daemon may change all day.
func (n *Network) matters(message syscall.NetlinkMessage) bool {
	if kind := message.Header.Type; kind != unix.RTM_NEWROUTE && kind != unix.RTM_DELROUTE || len(message.Data) < unix.SizeofRtMsg {
		return true
	}
	bits := int(message.Data[1]) // rtm_dst_len
	return bits <= 1 || bits == n.Subnet.Bits() || bits == n.ServiceSubnet.Bits()
}

func signal(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}

// watch returns a channel that signals changes until Close.
func (n *Network) watch() <-chan struct{} {
	changed := n.recheck
	socket, err := subscribe() // before the first check, so that no change falls between the two
	n.maintainer.Go(func() {
		if err == nil {
			go func() { <-n.closing; _ = socket.Close() }()
			err = n.readChanges(socket, changed)
		}
		if !errors.Is(err, os.ErrClosed) {
			n.Problem("watch", fmt.Errorf("changes of the node's network go unnoticed until the agent is restarted: %w", err))
		}
	})
	return changed
}

// maintainLinks checks the network at once, and after each change.
func (n *Network) maintainLinks(changed <-chan struct{}, checked func()) {
	for first := true; ; first = false {
		var retry <-chan time.Time
		err := n.check(first)
		if checked(); err != nil {
			retry = time.After(retryPeriod)
		}
		if !errors.Is(err, netlink.ErrDumpInterrupted) { // which says only that links come and go
			n.Problem("bridge", err)
		}
		n.Changed()
		if !n.sleep(checkPause) {
			return
		}
		select {
		case <-n.closing:
			return
		case <-retry:
		case <-changed:
		}
		if !n.sleep(debounce) {
			return
		}
		select {
		case <-changed: // the check that follows covers it
		default:
		}
	}
}

// sleep reports false if the network was closed meanwhile.
func (n *Network) sleep(d time.Duration) bool {
	select {
	case <-n.closing:
		return false
	case <-time.After(d):
		return true
	}
}

// follow takes the node's address and the pods' MTU from s.
func (n *Network) follow(s snapshot) {
	keptIP := n.keepNodeIP(s)
	s.addresses = slices.DeleteFunc(slices.Clone(s.addresses), func(a netlink.Addr) bool { return a.Label == heldLabel || addressOf(a.IP) == routedGateway })
	own := s.ownAddresses(n.Bridge)
	if keptIP.IsValid() && !slices.Contains(own, keptIP.String()) {
		own = append(own, keptIP.String())
	}
	n.addresses.Store(&own) // first, so that whoever sees a new hostIP sees these too
	hostIP := cmp.Or(keptIP, s.hostIP(n.Bridge, n.HostIP()))
	if n.NodeIP.Is6() || slices.Contains(n.Addresses(), n.NodeIP.String()) { // s has only IPv4
		hostIP = n.NodeIP
	}
	n.mtu.Store(int64(cmp.Or(n.MTU, s.uplinkMTU(hostIP))))
	if !hostIP.IsValid() {
		hostIP = n.lastResortHostIP()
	}
	n.hostIP.Store(&hostIP)
}

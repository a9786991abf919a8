package sandbox

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"os"

	"golang.org/x/sys/unix"
)

// Dial connects to a port of localhost as the pod sees it, over IPv4 or else IPv6.
func (s Sandbox) Dial(ctx context.Context, port uint16) (conn *net.TCPConn, err error) {
	err = s.inNetwork(func() (err error) {
		conn, err = dialLocalhost(ctx, port)
		return err
	})
	return conn, err
}

// SocketTable reads a file of the pod's /proc/net, such as "tcp".
func (s Sandbox) SocketTable(name string) (table []byte, err error) {
	err = s.inNetwork(func() (err error) {
		table, err = os.ReadFile("/proc/thread-self/net/" + name)
		return err
	})
	return table, err
}

// inNetwork calls do on a thread in the pod's network namespace.
func (s Sandbox) inNetwork(do func() error) error {
	if s.Spec.HostNetwork {
		return do()
	}
	pin, err := os.Open(s.find("net"))
	if err != nil {
		return err
	}
	defer pin.Close()
	return onOwnThread(func() error { // a socket keeps its namespace
		if err := unix.Setns(int(pin.Fd()), unix.CLONE_NEWNET); err != nil {
			return fmt.Errorf("enter the pod's network: %w", err)
		}
		return do()
	})
}

// dialLocalhost gives addresses, since a name would be dialled from other goroutines.
func dialLocalhost(ctx context.Context, port uint16) (*net.TCPConn, error) {
	dial := func(address netip.Addr) (*net.TCPConn, error) {
		return new(net.Dialer).DialTCP(ctx, "tcp", netip.AddrPort{}, netip.AddrPortFrom(address, port))
	}
	conn, err := dial(netip.AddrFrom4([4]byte{127, 0, 0, 1}))
	if err != nil {
		if conn, err := dial(netip.IPv6Loopback()); err == nil {
			return conn, nil
		}
	}
	return conn, err
}

package dns

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/miekg/dns"
	"github.com/vishvananda/netlink"
	"golang.org/x/net/netutil"
	"golang.org/x/sys/unix"
)

const maxConnections = 256

// Serve answers at address from the zone in dir, in place of the server that did
// so before. It returns when ctx ends, or when it is told to.
func Serve(ctx context.Context, dir string, address netip.Addr) error {
	// Started as /proc/self/exe, the process would be "exe" in top.
	_ = os.WriteFile("/proc/self/comm", []byte("podherd-names"), 0)
	folder, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer func() { _ = folder.Close() }()
	if err := unix.Flock(int(folder.Fd()), unix.LOCK_EX); err != nil { // one takeover at a time
		return err
	}
	previous, _ := dial(folder)
	udp, tcp, err := openSockets(previous, address)
	if err != nil {
		return err
	}
	if err := changeAddress(netlink.AddrReplace, address); err != nil {
		return err
	}
	ended, h := make(chan error, 3), newHandler(dir, address)
	servers := []*dns.Server{
		{PacketConn: udp, UDPSize: largestDatagram, ReadTimeout: 24 * time.Hour}, // by default it would wake every 2 s, only to read again
		{Listener: netutil.LimitListener(tcp, maxConnections)},
	}
	for _, server := range servers {
		server.Handler = h
		go func() { ended <- server.ActivateAndServe() }()
	}
	control, err := takeControl(folder)
	if err != nil {
		return err
	}
	if previous != nil {
		command := byte(commandHandOver)
		if previous.Address != address {
			command = commandQuit
		}
		_, _ = previous.Write([]byte{command}) // it may have died by itself
		_ = previous.Close()
	}
	_ = unix.Flock(int(folder.Fd()), unix.LOCK_UN)

	commands := make(chan byte, 1)
	go func() { ended <- serveControl(control, serverInfo{thisBuild(), address}, udp, tcp, commands) }()
	select {
	case err = <-ended:
	case <-ctx.Done():
	case command := <-commands:
		if command == commandQuit {
			err = changeAddress(netlink.AddrDel, address)
		}
	}
	grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*upstreamTimeout+time.Second)
	defer cancel()
	for _, server := range servers {
		_ = server.ShutdownContext(grace) // finishes the queries that it has read
	}
	return err
}

func openSockets(previous *controlConn, address netip.Addr) (udp net.PacketConn, tcp net.Listener, err error) {
	var tcpErr error
	if previous != nil && previous.Address == address && len(previous.sockets) == 2 {
		packets, streams := os.NewFile(uintptr(previous.sockets[0]), "udp"), os.NewFile(uintptr(previous.sockets[1]), "tcp")
		udp, err = net.FilePacketConn(packets)
		tcp, tcpErr = net.FileListener(streams)
		return udp, tcp, errors.Join(err, tcpErr, packets.Close(), streams.Close())
	} else if previous != nil {
		previous.dropSockets()
	}
	// Bound before the address is added: if the port is taken, the address may be another agent's.
	early := net.ListenConfig{Control: func(_, _ string, conn syscall.RawConn) (err error) {
		failed := conn.Control(func(fd uintptr) { err = unix.SetsockoptInt(int(fd), unix.SOL_IP, unix.IP_FREEBIND, 1) })
		return errors.Join(failed, err)
	}}
	at := netip.AddrPortFrom(address, Port).String()
	if udp, err = early.ListenPacket(context.Background(), "udp4", at); err == nil {
		tcp, err = early.Listen(context.Background(), "tcp4", at)
	}
	if errors.Is(err, unix.EADDRINUSE) {
		err = fmt.Errorf("%w; a second agent needs a --service-subnet of its own", err)
	}
	return udp, tcp, err
}

// changeAddress works on the loopback interface. With the scope of the host, the address is never the source of the node's own traffic.
func changeAddress(change func(netlink.Link, *netlink.Addr) error, address netip.Addr) error {
	loopback, err := netlink.LinkByName("lo")
	if err == nil {
		err = change(loopback, &netlink.Addr{IPNet: netlink.NewIPNet(address.AsSlice()), Scope: unix.RT_SCOPE_HOST})
	}
	if err != nil && !errors.Is(err, unix.EADDRNOTAVAIL) {
		return fmt.Errorf("address %s on lo: %w", address, err)
	}
	return nil
}

func takeControl(folder *os.File) (*net.UnixListener, error) {
	draft := filepath.Join(folder.Name(), "control.draft")
	_ = os.Remove(draft) // if this fails, so does the bind
	control, err := net.ListenUnix("unix", &net.UnixAddr{Name: socketPath(folder, "control.draft")})
	if err != nil {
		return nil, err
	}
	return control, os.Rename(draft, filepath.Join(folder.Name(), "control"))
}

// serveControl passes on the commands that it reads. It leaves connections open:
// that they close tells the other side that this process has gone.
func serveControl(control *net.UnixListener, info serverInfo, udp net.PacketConn, tcp net.Listener, commands chan<- byte) error {
	text, err := json.Marshal(info)
	if err != nil {
		return err
	}
	rights := unix.UnixRights(descriptor(udp), descriptor(tcp))
	for {
		conn, err := control.AcceptUnix()
		if err != nil {
			return err
		}
		go func() {
			defer func() { _ = conn.Close() }()
			_, _, _ = conn.WriteMsgUnix(text, rights, nil) // a failure shows in the read
			for command := make([]byte, 1); ; commands <- command[0] {
				if _, err := conn.Read(command); err != nil {
					return
				}
			}
		}()
	}
}

// descriptor avoids File, whose Fd would make the shared socket blocking.
func descriptor(socket io.Closer) (number int) {
	if conn, ok := socket.(syscall.Conn); ok {
		if raw, err := conn.SyscallConn(); err == nil {
			_ = raw.Control(func(fd uintptr) { number = int(fd) })
		}
	}
	return number
}

package network

import (
	"encoding/binary"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink/nl"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
)

// openStates are those in which a server may still have something to read or to send.
const openStates = 1<<unix.BPF_TCP_SYN_RECV | 1<<unix.BPF_TCP_ESTABLISHED | 1<<unix.BPF_TCP_CLOSE_WAIT |
	1<<unix.BPF_TCP_FIN_WAIT1 | 1<<unix.BPF_TCP_LAST_ACK | 1<<unix.BPF_TCP_CLOSING

// Connections counts the TCP connections that others have to some ports of a
// network namespace; "" is the node's. The kernel leaves out closed ones, of which a busy server has thousands.
func Connections(namespace string, ports []int32) (open int, err error) {
	podNetns := netns.None()
	if namespace != "" {
		if podNetns, err = netns.GetFromPath(namespace); err != nil {
			return 0, err
		}
		defer func() { _ = podNetns.Close() }()
	}
	socket, err := nl.GetNetlinkSocketAt(podNetns, netns.None(), unix.NETLINK_INET_DIAG)
	if err != nil {
		return 0, err
	}
	defer socket.Close()
	sockets := map[int]*nl.SocketHandle{unix.NETLINK_INET_DIAG: {Socket: socket}}
	for _, family := range []byte{unix.AF_INET, unix.AF_INET6} { // many servers take IPv4 on an IPv6 socket
		query := make([]byte, 56) // struct inet_diag_req_v2
		query[0], query[1] = family, unix.IPPROTO_TCP
		binary.NativeEndian.PutUint32(query[4:], openStates)
		request := nl.NewNetlinkRequest(nl.SOCK_DIAG_BY_FAMILY, unix.NLM_F_DUMP)
		request.Sockets, request.RawData = sockets, query
		err := request.ExecuteIter(unix.NETLINK_INET_DIAG, nl.SOCK_DIAG_BY_FAMILY, func(found []byte) bool { // struct inet_diag_msg
			peer := netip.AddrFrom16([16]byte(found[24:]))
			if family == unix.AF_INET {
				peer = netip.AddrFrom4([4]byte(found[24:]))
			}
			// Connections within the pod, as from a proxy to its app, are not clients.
			if slices.Contains(ports, int32(binary.BigEndian.Uint16(found[4:]))) && (namespace == "" || !peer.Unmap().IsLoopback()) {
				open++
			}
			return true
		})
		if err != nil {
			return 0, err
		}
	}
	return open, nil
}

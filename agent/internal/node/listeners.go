package node

import (
	"encoding/binary"
	"encoding/hex"
	"net/netip"
	"os"
	"strconv"
	"strings"

	v1 "k8s.io/api/core/v1"

	"podherd/internal/apitypes"
)

var socketTables = []struct {
	file     string
	protocol v1.Protocol
}{{"tcp", v1.ProtocolTCP}, {"tcp6", v1.ProtocolTCP}, {"udp", v1.ProtocolUDP}, {"udp6", v1.ProtocolUDP}}

// PodListeners returns where programs in a pod's network wait for traffic. read gives a file of the pod's /proc/net.
func PodListeners(pod *v1.Pod, read func(*v1.Pod, string) ([]byte, error)) (all []apitypes.Listener, err error) {
	for _, table := range socketTables {
		text, err := read(pod, table.file)
		if err != nil && !strings.HasSuffix(table.file, "6") { // missing without IPv6
			return nil, err
		}
		for _, at := range waitingSockets(string(text), table.protocol) {
			all = append(all, apitypes.Listener{At: at, Protocol: table.protocol})
		}
	}
	return all, nil
}

// Listeners returns the ports on which programs in the node's network namespace wait for IPv4 traffic.
func Listeners() (ports []v1.ContainerPort) {
	for _, table := range socketTables {
		text, _ := os.ReadFile("/proc/net/" + table.file) // missing without IPv6
		ports = append(ports, parseListeners(string(text), table.protocol)...)
	}
	return ports
}

func parseListeners(table string, protocol v1.Protocol) (ports []v1.ContainerPort) {
	for _, at := range waitingSockets(table, protocol) {
		if address := at.Addr(); address.Is4() || address.IsUnspecified() {
			ports = append(ports, v1.ContainerPort{HostIP: address.String(), HostPort: int32(at.Port()), Protocol: protocol})
		}
	}
	return ports
}

func waitingSockets(table string, protocol v1.Protocol) (sockets []netip.AddrPort) {
	waiting := map[v1.Protocol]string{v1.ProtocolTCP: "0A", v1.ProtocolUDP: "07"}[protocol] // the kernel's LISTEN and CLOSE
	for line := range strings.Lines(table) {
		words := strings.Fields(line)
		if len(words) < 4 || words[3] != waiting {
			continue
		}
		addressText, portText, _ := strings.Cut(words[1], ":")
		raw, _ := hex.DecodeString(addressText)
		for i := 0; i+4 <= len(raw); i += 4 { // each word is printed in the machine's byte order
			binary.NativeEndian.PutUint32(raw[i:], binary.BigEndian.Uint32(raw[i:]))
		}
		address, _ := netip.AddrFromSlice(raw)
		port, _ := strconv.ParseUint(portText, 16, 16)
		sockets = append(sockets, netip.AddrPortFrom(address.Unmap(), uint16(port)))
	}
	return sockets
}

package stream

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"k8s.io/streaming/pkg/httpstream/wsstream"
)

// The WebSocket protocols that the library speaks. kubectl asks for newer ones, and after a refusal tries again with SPDY.
var (
	execProtocols    = []string{"v4.channel.k8s.io", "v4.base64.channel.k8s.io", "channel.k8s.io", "base64.channel.k8s.io"}
	forwardProtocols = execProtocols[:2]
)

// maxPorts is set by the one byte that names a channel. Each port has two.
const maxPorts = 128

// checkUpgrade says why a request cannot be served. The library would only answer 403.
func checkUpgrade(r *http.Request, protocols []string) error {
	if strings.EqualFold(r.Header.Get("Upgrade"), "SPDY/3.1") {
		return nil
	}
	if wsstream.IsWebSocketRequest(r) {
		for offered := range strings.SplitSeq(r.Header.Get(wsstream.WebSocketProtocolHeader), ",") {
			if offered = strings.TrimSpace(offered); offered == "" || slices.Contains(protocols, offered) {
				return nil
			}
		}
	}
	return fmt.Errorf("this route needs an upgrade to SPDY/3.1, or to a WebSocket with one of the protocols %s", strings.Join(protocols, ", "))
}

// requestedPorts returns the ports that a WebSocket is to be connected to, at once.
// The parameter is "ports" at an API server, and "port" at a kubelet.
func requestedPorts(r *http.Request) (ports []int32, err error) {
	query := r.URL.Query()
	for _, list := range slices.Concat(query["ports"], query["port"]) {
		for text := range strings.SplitSeq(list, ",") {
			port, err := strconv.ParseUint(text, 10, 16)
			if err != nil || port == 0 {
				return nil, fmt.Errorf("a port must be a number from 1 to 65535, not %q", text)
			}
			ports = append(ports, int32(port))
		}
	}
	if len(ports) > maxPorts {
		return nil, fmt.Errorf("at most %d ports can be forwarded at once", maxPorts)
	} else if len(ports) == 0 {
		return nil, errors.New("a WebSocket needs the parameter ports")
	}
	return ports, nil
}

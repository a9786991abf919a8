package metrics

import (
	"os"
	"strconv"
	"strings"

	v1 "k8s.io/api/core/v1"
)

// traffic is one direction of a network interface.
type traffic struct{ bytes, packets, errors, dropped uint64 }

type netInterface struct {
	name           string
	received, sent traffic
}

// interfacesOf returns those of a pod or, given nil, of the node. It returns none of a pod that has just ended.
func (r *Reporter) interfacesOf(pod *v1.Pod) []netInterface {
	var table []byte
	if pod == nil {
		table, _ = os.ReadFile("/proc/self/net/dev")
	} else {
		table, _ = r.Runtime.SocketTable(pod, "dev")
	}
	return parseInterfaces(string(table))
}

// parseInterfaces reads /proc/net/dev. It leaves out loopback, and the node's ends of pods' links, which the pods count.
func parseInterfaces(table string) (found []netInterface) {
	const columns = 16
	for line := range strings.Lines(table) {
		name, rest, _ := strings.Cut(line, ":")
		name, fields := strings.TrimSpace(name), strings.Fields(rest)
		if len(fields) != columns || name == "lo" || strings.HasPrefix(name, "veth") {
			continue
		}
		var n [columns]uint64
		for i, field := range fields {
			n[i], _ = strconv.ParseUint(field, 10, 64)
		}
		found = append(found, netInterface{name, traffic{n[0], n[1], n[2], n[3]}, traffic{n[8], n[9], n[10], n[11]}})
	}
	return found
}

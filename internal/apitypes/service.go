package apitypes

import (
	"net/netip"

	v1 "k8s.io/api/core/v1"
)

// Listener is a socket that waits for traffic.
type Listener struct {
	At       netip.AddrPort `json:"at"`
	Protocol v1.Protocol    `json:"protocol"`
}

// Source is where an object is written.
type Source struct {
	Place string         `json:"place,omitempty"` // file and line
	Lines map[string]int `json:"lines,omitempty"` // by field, as in "spec.ports[0].port"
}

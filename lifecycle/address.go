package lifecycle

import (
	"slices"
	"strings"
)

// HostIPChanged says what the node's address is now. No container restarts for it.
type HostIPChanged struct {
	HostIP string
	// Addresses are all that the node has. A pod in the node's network takes HostIP
	// as its own only once its address is not among them, since its app may listen on that alone.
	Addresses []string
}

func (f HostIPChanged) apply(p *Pod, _ Instant) {
	if p.s.Sandbox == nil { // a pod that has ended keeps its addresses, and a new sandbox brings its own
		return
	}
	if p.s.LastSandbox.HostIP = f.HostIP; p.spec.HostNetwork && !slices.Contains(f.Addresses, p.s.LastSandbox.PodIP) {
		p.s.LastSandbox.PodIP = f.HostIP
	}
	p.s.Sandbox = new(p.s.LastSandbox)
}

// otherFamily may turn false when the node's address changes, and the API server refuses two addresses of one family.
func otherFamily(first, second string) bool {
	return second != "" && strings.Contains(first, ":") != strings.Contains(second, ":")
}

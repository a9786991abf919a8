package lifecycle

// HostIPChanged says what the node's address is now. A pod in the node's
// network has it as its own too. No container restarts for it.
type HostIPChanged struct{ HostIP string }

func (f HostIPChanged) apply(p *Pod, _ Instant) {
	if p.s.Sandbox == nil { // a pod that has ended keeps its addresses, and a new sandbox brings its own
		return
	}
	if p.s.LastSandbox.HostIP = f.HostIP; p.spec.HostNetwork {
		p.s.LastSandbox.PodIP = f.HostIP
	}
	p.s.Sandbox = new(p.s.LastSandbox)
}

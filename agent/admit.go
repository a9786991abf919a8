package agent

import (
	"cmp"

	v1 "k8s.io/api/core/v1"

	"podherd/agent/internal/admission"
	"podherd/agent/internal/host"
)

// openGate describes the machine, and decides by that which pods fit.
func (n *node) openGate() (err error) {
	n.self, err = host.Node(host.Config{Name: n.cfg.NodeName, Labels: n.cfg.NodeLabels, Taints: n.cfg.NodeTaints, StateDir: n.cfg.StateDir})
	n.gate = admission.New(admission.Config{Node: n.self, UnsafeSysctls: n.cfg.AllowedUnsafeSysctls, Priority: n.priority, Classed: n.classed, Listeners: host.Listeners})
	return err
}

func (n *node) priority(pod *v1.Pod) int32 {
	priority, _ := admission.Priority(pod, n.catalog())
	return priority
}

func (n *node) classed(pod *v1.Pod) *v1.Pod {
	pod, _ = admission.WithRuntimeClass(pod, n.catalog())
	return pod
}

// requireClasses has the waiting pods judged by the objects that are now in force.
func (n *node) requireClasses() {
	n.gate.Set("classes", func(pod *v1.Pod) admission.Hold {
		_, priority := admission.Priority(pod, n.catalog())
		_, runtime := admission.WithRuntimeClass(pod, n.catalog())
		return cmp.Or(priority, runtime)
	})
}

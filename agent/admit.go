package agent

import (
	"cmp"

	v1 "k8s.io/api/core/v1"

	"podherd/agent/internal/node"
	"podherd/agent/internal/pods/admission"
)

// openGate describes the machine, and decides by that which pods fit.
func (a *agent) openGate() (err error) {
	a.self, err = node.Node(node.Config{Name: a.cfg.NodeName, Labels: a.cfg.NodeLabels, Taints: a.cfg.NodeTaints, StateDir: a.cfg.StateDir})
	a.gate = admission.New(admission.Config{Node: a.self, UnsafeSysctls: a.cfg.AllowedUnsafeSysctls, Priority: a.priority, Classed: a.classed, Listeners: node.Listeners})
	return err
}

func (a *agent) priority(pod *v1.Pod) int32 {
	priority, _ := admission.Priority(pod, a.catalog())
	return priority
}

func (a *agent) classed(pod *v1.Pod) *v1.Pod {
	pod, _ = admission.WithRuntimeClass(pod, a.catalog())
	return pod
}

// requireClasses has the waiting pods judged by the objects that are now in force.
func (a *agent) requireClasses() {
	a.gate.Set("classes", func(pod *v1.Pod) admission.Hold {
		_, priority := admission.Priority(pod, a.catalog())
		_, runtime := admission.WithRuntimeClass(pod, a.catalog())
		return cmp.Or(priority, runtime)
	})
}

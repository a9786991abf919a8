package agent

import (
	"context"

	v1 "k8s.io/api/core/v1"

	"podherd/agent/internal/pods/admission"
	"podherd/agent/internal/source/manifest"
	"podherd/lifecycle"
	"podherd/runtime"
)

// clusterAdmission lists what a cluster's pod must pass. Only a node that has left its cluster can have one with no a.cluster.
func (a *agent) clusterAdmission(ctx context.Context) admission.Cluster {
	c := a.cluster
	if c == nil {
		return admission.Cluster{Node: func() *v1.Node { return nil }, Waits: []admission.Rule{
			func(*v1.Pod) lifecycle.Held {
				return lifecycle.Held{Message: "this node is no longer in the pod's cluster"}
			},
		}}
	}
	return admission.Cluster{
		Node:     c.node.Current,
		ReadNode: func(ctx context.Context) (*v1.Node, error) { return c.client.Nodes().Get(ctx, a.cfg.NodeName) },
		Waits:    []admission.Rule{a.drainer.Rule, a.recovery.Rule},
		Rejects: []admission.Rule{
			admission.OSRule,
			admission.FieldsRule(manifest.Unsupported),
			func(pod *v1.Pod) lifecycle.Held {
				return a.evictor.Rule(admission.Classes(a.objectsOf).Priority(pod), pod)
			},
			admission.SysctlRule(a.cfg.AllowedUnsafeSysctls),
			admission.AppArmorRule(runtime.HasAppArmor),
		},
		Preempt: func(pod *v1.Pod, fact lifecycle.Rejected) {
			go func() { _, _ = a.supervisor.Submit(ctx, pod, fact) }() // fails only for a pod that has gone
		},
	}
}

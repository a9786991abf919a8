package agent

import (
	"context"

	v1 "k8s.io/api/core/v1"

	"podherd/agent/internal/node"
	"podherd/agent/internal/pods/admission"
	"podherd/agent/internal/source/manifest"
	clusterstatus "podherd/agent/internal/status/cluster"
	"podherd/lifecycle"
	"podherd/runtime"
)

// openClusterPods makes the parts that write pods and events to the API server.
func (a *agent) openClusterPods() {
	c := a.cluster
	c.pods = clusterstatus.NewPods(clusterstatus.PodsConfig{
		Client: c.client, NodeName: a.cfg.NodeName, Logger: a.cfg.Logger, WithClasses: admission.Classes(a.objectsOf).Apply,
		Node:       func() *v1.Node { return c.node.Current() },
		Unmanaged:  func(pod *v1.Pod) bool { return a.recovery.Rule(pod) != lifecycle.Held{} },
		Backlogged: func() bool { return a.runtime.Backlogged() },
		Record:     func(pod *v1.Pod, event lifecycle.Event) { a.events.RecordPod(pod, event) },
	})
	c.events = clusterstatus.NewEvents(c.pods)
}

// deleteState keeps that of a cluster's pod until its end is written, or an agent that restarts would have to report it as Failed.
func (a *agent) deleteState(pod *v1.Pod) {
	if a.cluster != nil && ofCluster(pod) && !a.cluster.link.leaving.Load() {
		a.cluster.pods.AfterEnd(pod, func() {
			a.cluster.saved.Flush(context.Background()) // first its Secrets go, and a list that still has it is known to be stale
			a.store.Delete(pod.UID)
		})
	} else {
		a.store.Delete(pod.UID)
	}
}

func (c *cluster) eventSink() func(*v1.Event) {
	if c == nil {
		return nil
	}
	return c.events.Add
}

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
		LastNode: c.objects.LastNode,
		ReadNode: func(ctx context.Context) (*v1.Node, error) { return c.client.Nodes().Get(ctx, a.cfg.NodeName) },
		Waits:    []admission.Rule{a.drainer.Rule, a.recovery.Rule, c.objects.Rule, a.devices.Rule},
		Rejects: []admission.Rule{
			admission.OSRule,
			admission.FieldsRule(func(pod *v1.Pod) []string { return manifest.Unsupported(pod, node.HasSELinux()) }),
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

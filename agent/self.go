package agent

import (
	"context"
	"strings"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podherd/agent/internal/node"
)

// containerdPatience is how long containerd may take to answer before the node is not ready.
const containerdPatience = 3 * time.Second

// readiness remembers since when the node has been seen as it is.
type readiness struct {
	mu   sync.Mutex
	last v1.NodeCondition
}

func (r *readiness) observe(next v1.NodeCondition) v1.NodeCondition {
	r.mu.Lock()
	defer r.mu.Unlock()
	if next.Status != r.last.Status {
		next.LastTransitionTime = metav1.Now()
		next.LastHeartbeatTime = next.LastTransitionTime
		r.last = next
	}
	return r.last
}

// describeSelf returns the node as it is now. Nothing is measured until someone asks.
func (a *agent) describeSelf(ctx context.Context) *v1.Node {
	self := a.self.DeepCopy()
	self.Spec.Unschedulable = a.store.Drained()
	self.Status.NodeInfo = node.Info()
	self.Status.Addresses = []v1.NodeAddress{{Type: v1.NodeInternalIP, Address: a.runtime.HostIP()}, {Type: v1.NodeHostName, Address: self.Name}}

	asking, cancel := context.WithTimeout(ctx, containerdPatience)
	defer cancel()
	ready := v1.NodeCondition{Type: v1.NodeReady, Status: v1.ConditionTrue, Reason: "AgentReady", Message: "the agent and containerd answer"}
	if version, err := a.runtime.Version(asking); err == nil {
		self.Status.NodeInfo.ContainerRuntimeVersion = "containerd://" + strings.TrimPrefix(version, "v")
	} else {
		ready.Status, ready.Reason, ready.Message = v1.ConditionFalse, "ContainerdNotReady", "containerd does not answer: "+err.Error()
	}
	if ctx.Err() == nil {
		self.Status.Conditions = []v1.NodeCondition{a.readiness.observe(ready)}
	}
	return self
}

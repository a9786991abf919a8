package node

import (
	"context"
	"strings"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// containerdTimeout is how long containerd may take to answer before the node is not ready.
const containerdTimeout = 3 * time.Second

// Status describes the node as it is now. Nothing is measured until someone asks. It is safe for concurrent use.
type Status struct {
	// Node is the part that does not change.
	Node    *v1.Node
	Runtime interface {
		HostIP() string
		Version(context.Context) (string, error)
	}
	Drained func() bool

	mu    sync.Mutex
	ready v1.NodeCondition // as it was when its status last changed
}

// Describe waits a little for containerd.
func (s *Status) Describe(ctx context.Context) *v1.Node {
	self := s.Node.DeepCopy()
	self.Spec.Unschedulable = s.Drained()
	self.Status.NodeInfo = systemInfo()
	self.Status.Addresses = []v1.NodeAddress{{Type: v1.NodeInternalIP, Address: s.Runtime.HostIP()}, {Type: v1.NodeHostName, Address: self.Name}}

	asking, cancel := context.WithTimeout(ctx, containerdTimeout)
	defer cancel()
	ready := v1.NodeCondition{Type: v1.NodeReady, Status: v1.ConditionTrue, Reason: "AgentReady", Message: "the agent and containerd answer"}
	if version, err := s.Runtime.Version(asking); err == nil {
		self.Status.NodeInfo.ContainerRuntimeVersion = "containerd://" + strings.TrimPrefix(version, "v")
	} else {
		ready.Status, ready.Reason, ready.Message = v1.ConditionFalse, "ContainerdNotReady", "containerd does not answer: "+err.Error()
	}
	if ctx.Err() != nil { // a client that has left says nothing about containerd
		return self
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if ready.Status != s.ready.Status {
		ready.LastTransitionTime = metav1.Now()
		ready.LastHeartbeatTime = ready.LastTransitionTime
		s.ready = ready
	}
	self.Status.Conditions = []v1.NodeCondition{s.ready}
	return self
}

package node

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podherd/internal/sorting"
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
	// AddDevices, if set, adds to the capacity and the allocatable resources.
	AddDevices func(context.Context, *v1.NodeStatus)

	mu         sync.Mutex
	conditions []v1.NodeCondition
}

// SetCondition adds or replaces a condition, and sets its times. Any but Ready
// is a problem while it is true, and "podherd why" prints its message. It does not block.
func (s *Status) SetCondition(next v1.NodeCondition) {
	s.mu.Lock()
	defer s.mu.Unlock()
	next.LastTransitionTime = metav1.Now()
	i := slices.IndexFunc(s.conditions, func(c v1.NodeCondition) bool { return c.Type == next.Type })
	if i < 0 {
		i, s.conditions = len(s.conditions), append(s.conditions, v1.NodeCondition{})
	} else if s.conditions[i].Status == next.Status {
		next.LastTransitionTime = s.conditions[i].LastTransitionTime
	}
	next.LastHeartbeatTime = next.LastTransitionTime
	s.conditions[i] = next
}

// Conditions returns them by type, with Ready last as on Kubernetes.
func (s *Status) Conditions() []v1.NodeCondition {
	s.mu.Lock()
	defer s.mu.Unlock()
	order := func(c v1.NodeCondition) string { return strings.Replace(string(c.Type), string(v1.NodeReady), "~", 1) }
	return sorting.Sorted(slices.Values(s.conditions), func(a, b v1.NodeCondition) int { return cmp.Compare(order(a), order(b)) })
}

// Describe waits a little for containerd.
func (s *Status) Describe(ctx context.Context) *v1.Node {
	self := s.Node.DeepCopy()
	self.Spec.Unschedulable = s.Drained()
	if s.AddDevices != nil {
		s.AddDevices(ctx, &self.Status)
	}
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
	if ctx.Err() == nil { // a client that has left says nothing about containerd
		s.SetCondition(ready)
	}
	self.Status.Conditions = s.Conditions()
	return self
}

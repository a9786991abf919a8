package cluster

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// cloudTaint is that of a Node whose addresses a cloud provider writes.
const cloudTaint = "node.cloudprovider.kubernetes.io/uninitialized"

// ownNodeConditions leave out NetworkUnavailable, which belongs to the network add-on.
var ownNodeConditions = []v1.NodeConditionType{v1.NodeMemoryPressure, v1.NodeDiskPressure, v1.NodePIDPressure, v1.NodeReady}

// nodeStatus is the part of a Node's status that the node itself writes.
type nodeStatus struct {
	v1.NodeStatus
	// gone are the resources that the API server has and should not.
	gone []v1.ResourceName
}

// nodeCondition returns the zero value for one that the Node does not have.
func nodeCondition(node *v1.Node, kind v1.NodeConditionType) (found v1.NodeCondition) {
	if i := slices.IndexFunc(node.Status.Conditions, func(c v1.NodeCondition) bool { return c.Type == kind }); i >= 0 {
		found = node.Status.Conditions[i]
	}
	return found
}

// nodeStatusFor also reports whether the API server has something else, heartbeats apart.
func nodeStatusFor(self, remote *v1.Node, now time.Time) (s nodeStatus, changed bool) {
	same, has := equality.Semantic.DeepEqual, remote.Status
	s.NodeStatus = self.Status
	s.Conditions, s.Allocatable = nil, maps.Clone(s.Allocatable)
	for _, kind := range ownNodeConditions {
		own, before := nodeCondition(self, kind), nodeCondition(remote, kind)
		if own.Type == "" {
			continue
		}
		if own.LastHeartbeatTime, own.LastTransitionTime = metav1.NewTime(now), before.LastTransitionTime; own.Status != before.Status {
			own.LastTransitionTime = own.LastHeartbeatTime
		}
		// A shortage's message has figures that change at every check, so it waits for the next write.
		changed = changed || own.Status != before.Status || own.Reason != before.Reason || kind == v1.NodeReady && own.Message != before.Message
		s.Conditions = append(s.Conditions, own)
	}

	// Others add extended resources to the capacity, and all of those are allocatable. Those of device plugins are the node's own.
	capacity := maps.Clone(s.Capacity)
	for name, amount := range has.Capacity {
		if _, own := capacity[name]; !own && strings.Contains(string(name), "/") {
			capacity[name], s.Allocatable[name] = amount, amount
		}
	}
	for _, list := range []v1.ResourceList{has.Capacity, has.Allocatable} {
		for name := range list {
			if _, stays := capacity[name]; !stays {
				s.gone = append(s.gone, name)
			}
		}
	}

	s.NodeInfo.Swap = has.NodeInfo.Swap // a kubelet's, which no patch of ours removes
	if s.Images == nil {
		s.Images = has.Images
	}
	if slices.ContainsFunc(self.Spec.Taints, func(t v1.Taint) bool { return t.Key == cloudTaint }) && len(has.Addresses) > 0 {
		s.Addresses = nil
	}
	return s, changed || !same(capacity, has.Capacity) || !same(s.Allocatable, has.Allocatable) ||
		s.Addresses != nil && !same(s.Addresses, has.Addresses) || !same(s.NodeInfo, has.NodeInfo) || s.DaemonEndpoints != has.DaemonEndpoints ||
		!slices.Equal(s.VolumesInUse, has.VolumesInUse) ||
		!same(s.Images, has.Images) || has.RuntimeHandlers != nil && !same(s.RuntimeHandlers, has.RuntimeHandlers) // an older server drops them
}

// patch leaves alone the conditions and resources of other writers, whenever they wrote them.
func (s nodeStatus) patch() ([]byte, error) {
	type address struct {
		*v1.NodeAddress
		Patch string `json:"$patch,omitempty"`
	}
	type resources map[v1.ResourceName]*resource.Quantity
	var patch struct {
		Status struct {
			v1.NodeStatus
			Capacity     resources             `json:"capacity"`
			Allocatable  resources             `json:"allocatable"`
			Addresses    []address             `json:"addresses,omitempty"`
			Images       []v1.ContainerImage   `json:"images"`
			VolumesInUse []v1.UniqueVolumeName `json:"volumesInUse"`
		} `json:"status"`
	}
	withGone := func(list v1.ResourceList) resources {
		all := resources{}
		for _, name := range s.gone {
			all[name] = nil
		}
		for name, amount := range list {
			all[name] = &amount
		}
		return all
	}
	p := &patch.Status
	p.NodeStatus, p.Capacity, p.Allocatable, p.Images = s.NodeStatus, withGone(s.Capacity), withGone(s.Allocatable), s.Images
	p.VolumesInUse = s.VolumesInUse
	for _, a := range s.Addresses {
		p.Addresses = append(p.Addresses, address{NodeAddress: &a})
	}
	if p.Addresses != nil { // merged by type, the addresses of two families would become one
		p.Addresses = append(p.Addresses, address{Patch: "replace"})
	}
	return json.Marshal(patch)
}

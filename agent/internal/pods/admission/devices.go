package admission

import (
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"

	"podherd/agent/internal/desired"
	"podherd/lifecycle"
)

// devicesFor returns nil for a pod that asks for none.
func (q *queue) devicesFor(w *waiter) v1.ResourceList {
	if q.cfg.Devices == nil || !slices.ContainsFunc(w.info.resources, desired.Extended) {
		return nil
	}
	return q.cfg.Devices()
}

// withDevices puts the devices as they are now in the place of a Node's figures, which lag.
func withDevices(node *v1.Node, devices v1.ResourceList) *v1.Node {
	if len(devices) == 0 {
		return node
	}
	now := *node
	now.Status.Allocatable = v1.ResourceList{}
	maps.Copy(now.Status.Allocatable, node.Status.Allocatable)
	maps.Copy(now.Status.Allocatable, devices)
	return &now
}

// rejectionFor names a shortage of devices first, since the kubelet allocates before it counts.
func rejectionFor(short []shortage, devices v1.ResourceList) lifecycle.Held {
	for _, s := range short {
		if _, isDevice := devices[s.name]; isDevice {
			return desired.AllocationFailed(desired.DeviceShortage{Name: s.name, Requested: s.requested, Available: max(0, s.capacity-s.used), Healthy: s.capacity})
		}
	}
	return short[0].rejection()
}

package cluster

import (
	"encoding/json"
	"slices"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
)

// statusPatch returns nil if the API server has the status that it should.
func statusPatch(pair podPair) ([]byte, error) {
	if pair.local.Pod == nil {
		return nil, nil
	}
	// Only the new side has the UID, so it is in the patch, which then fails on a successor.
	patch, err := diff(&v1.Pod{Status: pair.remote.Status}, &v1.Pod{ObjectMeta: metav1.ObjectMeta{UID: pair.remote.UID}, Status: mergeStatus(pair.local.Pod, pair.remote)})
	if string(patch) == `{"metadata":{"uid":"`+string(pair.remote.UID)+`"}}` {
		return nil, err
	}
	return patch, err
}

func diff[T *v1.Pod | *v1.Node](before, after T) ([]byte, error) {
	old, err := json.Marshal(before)
	if err != nil {
		return nil, err
	}
	next, err := json.Marshal(after)
	if err != nil {
		return nil, err
	}
	return strategicpatch.CreateTwoWayMergePatch(old, next, before)
}

// mergeStatus returns the node's status with what others wrote.
func mergeStatus(local, remote *v1.Pod) v1.PodStatus {
	status := local.Status
	status.ObservedGeneration, status.ResourceClaimStatuses = local.Generation, remote.Status.ResourceClaimStatuses
	status.Conditions = slices.Clone(remote.Status.Conditions)
	for _, own := range local.Status.Conditions {
		own.ObservedGeneration = local.Generation
		if i := slices.IndexFunc(status.Conditions, func(c v1.PodCondition) bool { return c.Type == own.Type }); i < 0 {
			status.Conditions = append(status.Conditions, own)
		} else if own.Type != v1.PodScheduled {
			status.Conditions[i] = own
		}
	}
	return status
}

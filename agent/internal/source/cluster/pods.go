// Package cluster is the source of the pods that an API server binds to this
// node, and of the objects that they refer to. It only reads: status/cluster
// writes. Read [FollowPods] first, then [Objects].
package cluster

import (
	"context"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"

	"podherd/agent/internal/desired"
	"podherd/internal/apiserver"
)

// PodsConfig connects the source to the rest of the agent.
type PodsConfig struct {
	Client   *apiserver.Client
	NodeName string
	Want     func(desired.Set)
	// Listed and Seen get the pods as the API server has them, mirror pods too, once Want has returned for them.
	Listed func([]*v1.Pod)
	Seen   func(pod *v1.Pod, deleted bool)
}

// FollowPods hands over the node's pods at every change, until ctx ends. The first set comes from a whole list.
func FollowPods(ctx context.Context, cfg PodsConfig) {
	known := map[types.UID]knownPod{}
	cfg.Client.Pods("").Follow(ctx, fields.OneTermEqualSelector("spec.nodeName", cfg.NodeName), apiserver.Follower[*v1.Pod]{
		Listed: func(pods []*v1.Pod) {
			before := known
			known = make(map[types.UID]knownPod, len(pods))
			for _, pod := range pods {
				known[pod.UID], _ = before[pod.UID].next(pod)
			}
			cfg.Want(setOf(known))
			cfg.Listed(pods)
		},
		Changed: func(pod *v1.Pod, deleted bool) {
			next, changed := known[pod.UID].next(pod)
			if known[pod.UID] = next; changed {
				cfg.Want(setOf(known)) // also before a deletion, whose last state has the shortest grace period
			}
			if deleted {
				delete(known, pod.UID)
				cfg.Want(setOf(known))
			}
			cfg.Seen(pod, deleted)
		},
	})
}

// knownPod is a pod as it was last seen, and what that asks of the node.
type knownPod struct {
	latest *v1.Pod
	wanted desired.Pod
}

// next reports no change for the echo of the node's own status.
func (k knownPod) next(pod *v1.Pod) (next knownPod, changed bool) {
	wanted := desiredPod(pod)
	if k.latest != nil && equality.Semantic.DeepEqual(k.wanted.Written, wanted.Written) {
		wanted.Written = k.wanted.Written
	}
	return knownPod{pod, wanted}, k.wanted.Written != wanted.Written || k.wanted.Over != wanted.Over
}

func desiredPod(pod *v1.Pod) desired.Pod {
	written := &v1.Pod{ObjectMeta: pod.ObjectMeta, Spec: pod.Spec}
	written.ResourceVersion, written.Finalizers = "", nil
	if desired.Finished(pod) { // whoever wrote that, the pod must not run on
		written.Status.Phase = pod.Status.Phase
	}
	for _, gate := range pod.Spec.ReadinessGates {
		if i := slices.IndexFunc(pod.Status.Conditions, func(c v1.PodCondition) bool { return c.Type == gate.ConditionType }); i >= 0 {
			written.Status.Conditions = append(written.Status.Conditions, pod.Status.Conditions[i])
		}
	}
	return desired.Pod{Written: written, Reported: &pod.Status, UID: pod.UID, Source: string(desired.Cluster), Over: pod.DeletionTimestamp != nil || desired.Finished(pod)}
}

func setOf(known map[types.UID]knownPod) desired.Set {
	set := desired.Set{Origin: desired.Cluster, Complete: true, Policy: desired.Policy{FromAPIServer: true, WhyRemoved: "it was deleted", Forced: true}}
	for pod := range maps.Values(known) {
		if _, mirror := pod.latest.Annotations[v1.MirrorPodAnnotationKey]; !mirror {
			set.Pods = append(set.Pods, pod.wanted)
		}
	}
	return set
}

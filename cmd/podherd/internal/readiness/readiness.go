// Package readiness says how far a pod, a workload or a Service has come toward
// what its manifest asks for. It only computes: read [State] first.
package readiness

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
)

// State is Done, Failed for good, or neither yet.
type State struct {
	Done, Failed bool
	Text         string
}

func done(text string) State   { return State{Done: true, Text: text} }
func failed(text string) State { return State{Failed: true, Text: text} }

func waiting(format string, args ...any) State { return State{Text: fmt.Sprintf(format, args...)} }

// IsReady reports whether a pod's Ready condition is true.
func IsReady(pod *v1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c v1.PodCondition) bool { return c.Type == v1.PodReady && c.Status == v1.ConditionTrue })
}

// Pod is done when it is ready or has succeeded.
func Pod(pod *v1.Pod) State {
	switch status := pod.Status; {
	case pod.DeletionTimestamp != nil:
		return waiting("the old pod is stopping")
	case status.Phase == v1.PodSucceeded:
		return done("succeeded")
	case status.Phase == v1.PodFailed:
		return failed("failed")
	case IsReady(pod):
		return done("ready")
	}
	for _, c := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if w := c.State.Waiting; w != nil && w.Reason != "PodInitializing" && pod.Status.Message == "" {
			return waiting("container %s: %s", c.Name, w.Reason)
		}
	}
	return waiting("%s", cmp.Or(pod.Status.Message, "not ready yet"))
}

// Deployment is done when all its pods are new and available.
func Deployment(d *appsv1.Deployment) State {
	s, want := d.Status, *d.Spec.Replicas
	switch {
	case s.UpdatedReplicas == want && s.Replicas == want && s.AvailableReplicas == want:
		return done("successfully rolled out")
	case slices.ContainsFunc(s.Conditions, func(c appsv1.DeploymentCondition) bool { return c.Reason == "ProgressDeadlineExceeded" }):
		return failed("exceeded its progress deadline")
	case d.Spec.Paused:
		return waiting("paused, with %d of %d replicas updated", s.UpdatedReplicas, want)
	}
	return waiting("%d of %d replicas updated, %d old, %d available", s.UpdatedReplicas, want, s.Replicas-s.UpdatedReplicas, s.AvailableReplicas)
}

// StatefulSet is done when all its pods are available, and those that its strategy replaces are new.
func StatefulSet(set *appsv1.StatefulSet) State {
	s, want, strategy := set.Status, *set.Spec.Replicas, set.Spec.UpdateStrategy
	updates := want
	if strategy.Type == appsv1.OnDeleteStatefulSetStrategyType {
		updates = 0
	} else if strategy.RollingUpdate != nil {
		updates = max(0, want-*strategy.RollingUpdate.Partition)
	}
	if s.UpdatedReplicas >= updates && s.Replicas == want && s.AvailableReplicas == want {
		return done("successfully rolled out")
	}
	return waiting("%d of %d replicas updated, %d available", s.UpdatedReplicas, want, s.AvailableReplicas)
}

// DaemonSet is done when its pod, if the node has one, is new and available.
func DaemonSet(set *appsv1.DaemonSet) State {
	switch s := set.Status; {
	case s.DesiredNumberScheduled == 0:
		return done("has no pod, as this node does not match")
	case s.UpdatedNumberScheduled == 0 && set.Spec.UpdateStrategy.Type != appsv1.OnDeleteDaemonSetStrategyType:
		return waiting("its pod is being replaced")
	case s.NumberAvailable == 0:
		return waiting("its pod is not available yet")
	}
	return done("successfully rolled out")
}

// Job is done when it is complete, or its manifest suspends it.
func Job(job *batchv1.Job) State {
	for _, c := range job.Status.Conditions {
		switch c.Type {
		case batchv1.JobComplete:
			return done("complete")
		case batchv1.JobFailureTarget:
			return failed("failed: " + c.Message)
		default:
		}
	}
	if *job.Spec.Suspend {
		return done("suspended")
	}
	return waiting("%d running, %d succeeded, %d failed", job.Status.Active, job.Status.Succeeded, job.Status.Failed)
}

// Service is done unless it lacks an address or a port, which may yet come free.
func Service(service *v1.Service) State {
	for _, c := range service.Status.Conditions {
		if strings.HasSuffix(c.Reason, "NotAllocated") || c.Reason == "PortAlreadyAllocated" || c.Reason == "FailedSync" {
			return waiting("%s", c.Message)
		}
	}
	return done("in force")
}

package api

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podherd/agent/internal/desired"
	"podherd/agent/internal/status/cache"
	"podherd/lifecycle/podspec"
)

func podResource(store *cache.Store[*v1.Pod]) *resource[*v1.Pod, *v1.Pod] {
	return &resource[*v1.Pod, *v1.Pod]{
		kind:    v1.SchemeGroupVersion.WithKind("Pod"),
		plural:  "pods",
		store:   store,
		convert: servedPod,
		fields: map[string]func(*v1.Pod) string{
			"spec.nodeName":            func(p *v1.Pod) string { return p.Spec.NodeName },
			"spec.restartPolicy":       func(p *v1.Pod) string { return string(p.Spec.RestartPolicy) },
			"spec.schedulerName":       func(p *v1.Pod) string { return p.Spec.SchedulerName },
			"spec.serviceAccountName":  func(p *v1.Pod) string { return p.Spec.ServiceAccountName },
			"spec.hostNetwork":         func(p *v1.Pod) string { return strconv.FormatBool(p.Spec.HostNetwork) },
			"status.phase":             func(p *v1.Pod) string { return string(p.Status.Phase) },
			"status.podIP":             func(p *v1.Pod) string { return p.Status.PodIP },
			"status.nominatedNodeName": func(p *v1.Pod) string { return p.Status.NominatedNodeName },
		},
		columns: []metav1.TableColumnDefinition{
			column("Name", always), column("Ready", always), column("Status", always),
			column("Restarts", always), column("Age", always),
			column("IP", wide), column("Node", wide), column("Nominated Node", wide), column("Readiness Gates", wide),
		},
		cells: podCells, shortNames: []string{"po"}, categories: []string{"all"},
	}
}

func servedPod(stored *v1.Pod) *v1.Pod {
	pod := *stored
	pod.TypeMeta = metav1.TypeMeta{Kind: "Pod", APIVersion: "v1"}
	return &pod
}

func podCells(pod *v1.Pod, now time.Time) []any {
	s := summarise(pod)
	return []any{
		pod.Name, fmt.Sprintf("%d/%d", s.ready, s.total), s.status, s.restarts.text(now), age(pod.CreationTimestamp.Time, now),
		orNone(pod.Status.PodIP), orNone(pod.Spec.NodeName), orNone(pod.Status.NominatedNodeName), readinessGates(pod),
	}
}

// summary is a pod in the three columns that people read first.
type summary struct {
	ready, total int
	status       string
	restarts     restarts
}

func summarise(pod *v1.Pod) summary {
	s := summary{status: cmp.Or(pod.Status.Reason, string(pod.Status.Phase)), total: len(pod.Spec.Containers)}
	for i := range pod.Spec.InitContainers {
		if podspec.IsSidecar(&pod.Spec.InitContainers[i]) {
			s.total++
		}
	}
	initialising, sidecarRestarts := s.walkInit(pod)
	if !initialising || isTrue(pod, v1.PodInitialized) {
		s.restarts = sidecarRestarts
		s.walkApps(pod)
	}
	s.status = cmp.Or(heldUpBy(pod), s.status)
	if pod.DeletionTimestamp != nil && pod.Status.Phase != v1.PodSucceeded && pod.Status.Phase != v1.PodFailed {
		s.status = "Terminating"
	}
	return s
}

// heldUpBy returns why a pod is not admitted, or "".
func heldUpBy(pod *v1.Pod) string {
	if rejected(pod) {
		return pod.Status.Reason
	} else if pod.Status.Phase != v1.PodPending {
		return ""
	}
	reason := pod.Status.Reason
	for _, c := range pod.Status.Conditions {
		if c.Type == v1.PodScheduled && c.Status == v1.ConditionFalse {
			reason = cmp.Or(reason, c.Reason)
		}
	}
	if pod.Status.Message != "" {
		return cmp.Or(reason, string(v1.PodPending))
	}
	return reason
}

// rejected reports whether a cluster's pod was refused for good. Its containers seem to wait.
func rejected(pod *v1.Pod) bool {
	status := &pod.Status
	return desired.OriginOf(pod) == desired.Cluster && status.Phase == v1.PodFailed && status.Reason != "" &&
		(!desired.Admitted(pod) || status.Reason == desired.ReasonUnsupported)
}

// walkInit stops at the first init container that holds up the rest.
func (s *summary) walkInit(pod *v1.Pod) (initialising bool, ofSidecars restarts) {
	for i := range pod.Status.InitContainerStatuses {
		c := &pod.Status.InitContainerStatuses[i]
		spec := podspec.Container(&pod.Spec, c.Name)
		sidecar := spec != nil && podspec.IsSidecar(spec)
		s.restarts.add(c)
		if sidecar {
			ofSidecars.add(c)
		}
		switch waiting, ended := c.State.Waiting, c.State.Terminated; {
		case ended != nil && ended.ExitCode == 0:
			continue
		case sidecar && c.Started != nil && *c.Started:
			if c.Ready {
				s.ready++
			}
			continue
		case ended != nil:
			s.status = "Init:" + endReason(ended)
		case waiting != nil && waiting.Reason != "" && waiting.Reason != "PodInitializing":
			s.status = "Init:" + waiting.Reason
		default:
			s.status = fmt.Sprintf("Init:%d/%d", i, len(pod.Spec.InitContainers))
		}
		return true, ofSidecars
	}
	return false, ofSidecars
}

// walkApps goes backwards, so that the first app's trouble is the one shown.
func (s *summary) walkApps(pod *v1.Pod) {
	var serving bool
	var failure string
	for i := range slices.Backward(pod.Status.ContainerStatuses) {
		c := &pod.Status.ContainerStatuses[i]
		s.restarts.add(c)
		switch waiting, ended := c.State.Waiting, c.State.Terminated; {
		case waiting != nil && waiting.Reason != "":
			s.status = waiting.Reason
		case ended != nil:
			s.status = endReason(ended)
			if ended.ExitCode != 0 {
				failure = s.status
			}
		case c.Ready && c.State.Running != nil:
			serving = true
			s.ready++
		}
	}
	switch {
	case s.status != "Completed":
	case serving && isTrue(pod, v1.PodReady):
		s.status = "Running"
	case failure != "":
		s.status = failure
	case serving:
		s.status = "NotReady"
	}
}

func endReason(ended *v1.ContainerStateTerminated) string {
	switch {
	case ended.Reason != "":
		return ended.Reason
	case ended.Signal != 0:
		return fmt.Sprintf("Signal:%d", ended.Signal)
	}
	return fmt.Sprintf("ExitCode:%d", ended.ExitCode)
}

type restarts struct {
	count int
	last  time.Time
}

func (r *restarts) add(c *v1.ContainerStatus) {
	r.count += int(c.RestartCount)
	if ended := c.LastTerminationState.Terminated; ended != nil && ended.FinishedAt.After(r.last) {
		r.last = ended.FinishedAt.Time
	}
}

func (r *restarts) text(now time.Time) string {
	if r.count == 0 || r.last.IsZero() {
		return strconv.Itoa(r.count)
	}
	return fmt.Sprintf("%d (%s ago)", r.count, age(r.last, now))
}

func readinessGates(pod *v1.Pod) string {
	if len(pod.Spec.ReadinessGates) == 0 {
		return orNone("")
	}
	open := 0
	for _, gate := range pod.Spec.ReadinessGates {
		if isTrue(pod, gate.ConditionType) {
			open++
		}
	}
	return fmt.Sprintf("%d/%d", open, len(pod.Spec.ReadinessGates))
}

func isTrue(pod *v1.Pod, condition v1.PodConditionType) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c v1.PodCondition) bool {
		return c.Type == condition && c.Status == v1.ConditionTrue
	})
}

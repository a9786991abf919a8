// Package describe lays out an object for reading, in the manner of kubectl
// describe. Control characters are escaped. It only formats: it asks neither
// the agent nor the clock. Read [Pod] first.
package describe

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/duration"
)

// sourceAnnotation holds the file and line where a pod is written.
const sourceAnnotation = "podherd/source"

// Pod writes a pod, and then its events in the order given.
func Pod(w io.Writer, pod *v1.Pod, events []v1.Event, now time.Time) error {
	s := sheet{text: &strings.Builder{}}
	identity(s, pod)
	status(s, pod)
	if len(pod.Spec.InitContainers) > 0 {
		containers(s.section("Init Containers"), pod.Spec.InitContainers, pod.Status.InitContainerStatuses)
	}
	containers(s.section("Containers"), pod.Spec.Containers, pod.Status.ContainerStatuses)
	if pod.Spec.Resources != nil {
		resources(s.section("Resources"), pod.Spec.Resources)
	}
	conditions(s, pod)
	volumes(s, pod.Spec.Volumes)
	s.optional("QoS Class", string(pod.Status.QOSClass))
	s.optional("Restart Policy", string(pod.Spec.RestartPolicy))
	if grace := pod.Spec.TerminationGracePeriodSeconds; grace != nil {
		s.field("Grace Period", text(grace)+"s")
	}
	if deadline := pod.Spec.ActiveDeadlineSeconds; deadline != nil {
		s.field("Active Deadline", text(deadline)+"s")
	}
	if len(pod.Spec.NodeSelector) > 0 {
		s.field("Node-Selectors", pairs(pod.Spec.NodeSelector, "=")...)
	}
	history(s, events, now)
	return s.writeTo(w)
}

func identity(s sheet, pod *v1.Pod) {
	s.field("Name", pod.Name)
	s.field("Namespace", pod.Namespace)
	s.optional("Source", pod.Annotations[sourceAnnotation])
	s.optional("Priority", text(pod.Spec.Priority))
	s.optional("Priority Class Name", pod.Spec.PriorityClassName)
	s.optional("Runtime Class Name", text(pod.Spec.RuntimeClassName))
	s.optional("Service Account", pod.Spec.ServiceAccountName)
	s.field("Node", cmp.Or(strings.TrimSuffix(pod.Spec.NodeName+"/"+pod.Status.HostIP, "/"), none))
	s.time("Start Time", pod.Status.StartTime)
	s.field("Labels", pairs(pod.Labels, "=")...)
	annotations := maps.Clone(pod.Annotations)
	delete(annotations, sourceAnnotation)
	delete(annotations, v1.LastAppliedConfigAnnotation)
	s.field("Annotations", pairs(annotations, ": ")...)
	for _, owner := range pod.OwnerReferences {
		if owner.Controller != nil && *owner.Controller {
			s.field("Controlled By", owner.Kind+"/"+owner.Name)
		}
	}
}

func status(s sheet, pod *v1.Pod) {
	if phase := pod.Status.Phase; pod.DeletionTimestamp != nil && phase != v1.PodSucceeded && phase != v1.PodFailed {
		s.field("Status", "Terminating")
		s.time("Deadline", pod.DeletionTimestamp)
	} else {
		s.field("Status", string(phase))
	}
	s.optional("Reason", pod.Status.Reason)
	s.optional("Message", pod.Status.Message)
	s.field("IP", cmp.Or(pod.Status.PodIP, none))
	if len(pod.Status.PodIPs) > 1 {
		s.field("IPs", each(pod.Status.PodIPs, func(ip v1.PodIP) string { return ip.IP })...)
	}
	if pod.Spec.HostNetwork {
		s.field("Host Network", "True")
	}
}

func conditions(s sheet, pod *v1.Pod) {
	if len(pod.Spec.ReadinessGates) > 0 {
		s.field("Readiness Gates", each(pod.Spec.ReadinessGates, func(g v1.PodReadinessGate) string { return string(g.ConditionType) })...)
	}
	if len(pod.Status.Conditions) == 0 {
		return
	}
	table := s.section("Conditions")
	table.row("Type", "Status")
	for _, c := range pod.Status.Conditions {
		verdict := string(c.Status)
		if why := cmp.Or(c.Message, c.Reason); why != "" {
			verdict += " (" + why + ")"
		}
		table.row(string(c.Type), verdict)
	}
}

func history(s sheet, events []v1.Event, now time.Time) {
	if len(events) == 0 {
		s.field("Events")
		return
	}
	table := s.section("Events")
	table.row("Type", "Reason", "Age", "From", "Message")
	table.row("----", "------", "----", "----", "-------")
	for i := range events {
		e := &events[i]
		age := duration.HumanDuration(now.Sub(e.LastTimestamp.Time))
		if e.Count > 1 {
			age += fmt.Sprintf(" (x%d over %s)", e.Count, duration.HumanDuration(now.Sub(e.FirstTimestamp.Time)))
		}
		message := strings.TrimSpace(e.Message)
		if path := e.InvolvedObject.FieldPath; path != "" {
			message = path + ": " + message
		}
		table.row(e.Type, e.Reason, age, e.Source.Component, message)
	}
}

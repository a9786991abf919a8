// Package describe lays out an object for reading, in the manner of kubectl
// describe. Control characters are escaped. It only formats: it asks neither
// the agent nor the clock. Read [Pod] first.
package describe

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/duration"

	"podherd/internal/apitypes"
)

// Pod writes a pod, and then its events in the order given.
func Pod(out io.Writer, pod *v1.Pod, events []v1.Event, now time.Time) error {
	w := newWriter()
	podHeader(w, pod)
	podStatus(w, pod)
	allContainers(w, &pod.Spec, &pod.Status)
	if pod.Spec.Resources != nil {
		resources(w.section("Resources"), pod.Spec.Resources)
	}
	conditions(w, pod)
	volumes(w, pod.Spec.Volumes)
	w.optional("QoS Class", string(pod.Status.QOSClass))
	w.optional("Restart Policy", string(pod.Spec.RestartPolicy))
	if grace := pod.Spec.TerminationGracePeriodSeconds; grace != nil {
		w.field("Grace Period", valueOf(grace)+"s")
	}
	if deadline := pod.Spec.ActiveDeadlineSeconds; deadline != nil {
		w.field("Active Deadline", valueOf(deadline)+"s")
	}
	if len(pod.Spec.NodeSelector) > 0 {
		w.field("Node-Selectors", pairs(pod.Spec.NodeSelector, "=")...)
	}
	eventTable(w, events, now)
	return w.flush(out)
}

func podHeader(w writer, pod *v1.Pod) {
	w.field("Name", pod.Name)
	w.field("Namespace", pod.Namespace)
	w.optional("Source", pod.Annotations[apitypes.SourceAnnotation])
	w.optional("Priority", valueOf(pod.Spec.Priority))
	w.optional("Priority Class Name", pod.Spec.PriorityClassName)
	w.optional("Runtime Class Name", valueOf(pod.Spec.RuntimeClassName))
	w.optional("Service Account", pod.Spec.ServiceAccountName)
	w.field("Node", cmp.Or(strings.TrimSuffix(pod.Spec.NodeName+"/"+pod.Status.HostIP, "/"), none))
	w.time("Start Time", pod.Status.StartTime)
	w.labelsAndAnnotations(pod)
	for _, owner := range pod.OwnerReferences {
		if owner.Controller != nil && *owner.Controller {
			w.field("Controlled By", owner.Kind+"/"+owner.Name)
		}
	}
}

func podStatus(w writer, pod *v1.Pod) {
	if phase := pod.Status.Phase; pod.DeletionTimestamp != nil && phase != v1.PodSucceeded && phase != v1.PodFailed {
		w.field("Status", "Terminating")
		w.time("Deadline", pod.DeletionTimestamp)
	} else {
		w.field("Status", string(phase))
	}
	w.optional("Reason", pod.Status.Reason)
	w.optional("Message", pod.Status.Message)
	w.field("IP", cmp.Or(pod.Status.PodIP, none))
	if len(pod.Status.PodIPs) > 1 {
		w.field("IPs", each(pod.Status.PodIPs, func(ip v1.PodIP) string { return ip.IP })...)
	}
	if pod.Spec.HostNetwork {
		w.field("Host Network", "True")
	}
}

func conditions(w writer, pod *v1.Pod) {
	if len(pod.Spec.ReadinessGates) > 0 {
		w.field("Readiness Gates", each(pod.Spec.ReadinessGates, func(g v1.PodReadinessGate) string { return string(g.ConditionType) })...)
	}
	if len(pod.Status.Conditions) == 0 {
		return
	}
	table := w.section("Conditions")
	table.row("Type", "Status")
	for _, c := range pod.Status.Conditions {
		status := string(c.Status)
		if why := cmp.Or(c.Message, c.Reason); why != "" {
			status += " (" + why + ")"
		}
		table.row(string(c.Type), status)
	}
}

func eventTable(w writer, events []v1.Event, now time.Time) {
	if len(events) == 0 {
		w.field("Events")
		return
	}
	table := w.section("Events")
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

package why

import (
	"fmt"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"

	"podherd/internal/apitypes"
	"podherd/internal/servicespec"
	"podherd/lifecycle/podspec"
)

// targetPort explains the first pod that one of the Service's ports cannot reach.
func (s ServiceState) targetPort(index int, serving []*v1.Pod, now time.Time) []Finding {
	port, field := s.Service.Spec.Ports[index], fmt.Sprintf("spec.ports[%d].targetPort", index)
	if !slices.ContainsFunc(serving, func(pod *v1.Pod) bool { return servicespec.TargetPort(port, &pod.Spec) != 0 }) {
		return []Finding{s.unknownPortName(port, field, serving[0])}
	}
	var deaf []*v1.Pod
	answered := false
	for _, pod := range serving {
		listeners, known := s.Listeners[pod.Name]
		if target := servicespec.TargetPort(port, &pod.Spec); !known || target == 0 { // a pod without the name gets no traffic
			continue
		} else if slices.ContainsFunc(listenersOn(listeners, target, port.Protocol), func(l apitypes.Listener) bool {
			return l.At.Addr().IsUnspecified() || l.At.Addr().String() == pod.Status.PodIP
		}) {
			answered = true
		} else {
			deaf = append(deaf, pod)
		}
	}
	if len(deaf) == 0 {
		return nil
	}
	finding := s.notListening(port, field, deaf[0])
	starting := !slices.ContainsFunc(deaf, func(pod *v1.Pod) bool { return !isSettling(pod, now) })
	if starting {
		finding.Evidence = append(finding.Evidence, "The pod is new. If it only needs time, a readinessProbe on this port keeps traffic away until then.")
	}
	if answered {
		finding.Evidence = append(finding.Evidence, "Other pods do listen there, so only some connections fail.")
	}
	// A headless Service forwards nothing, and its ports are often there only for form's sake.
	if starting && answered || s.Service.Spec.ClusterIP == v1.ClusterIPNone || mayRedirect(deaf[0]) {
		finding.Severity = Warning
	}
	return []Finding{finding}
}

func listenersOn(all []apitypes.Listener, port int32, protocol v1.Protocol) []apitypes.Listener {
	return slices.DeleteFunc(slices.Clone(all), func(l apitypes.Listener) bool { return int32(l.At.Port()) != port || l.Protocol != protocol })
}

// mayRedirect reports whether a pod asks to set firewall rules of its own, which can take traffic to a port with no socket.
func mayRedirect(pod *v1.Pod) bool {
	return slices.ContainsFunc(podspec.Containers(&pod.Spec), func(c *v1.Container) bool {
		s := c.SecurityContext
		return s != nil && s.Capabilities != nil && (slices.Contains(s.Capabilities.Add, "NET_ADMIN") || slices.Contains(s.Capabilities.Add, "CAP_NET_ADMIN"))
	})
}

func (s ServiceState) unknownPortName(port v1.ServicePort, field string, pod *v1.Pod) Finding {
	var declared []string
	for _, own := range servicespec.ContainerPorts(&pod.Spec) {
		declared = append(declared, strings.TrimSpace(fmt.Sprintf("%s %d/%s", own.Name, own.ContainerPort, own.Protocol)))
	}
	return Finding{
		Severity: Problem, Reason: "UnknownPortName", Evidence: []string{fmt.Sprintf("pod/%s declares %s.", pod.Name, fewOf(declared, "no port"))},
		Cause:   fmt.Sprintf("Its port %d leads to the %s port named %q, which none of its pods has.", port.Port, port.Protocol, port.TargetPort.StrVal),
		Changes: []Change{s.change(field, "Give the port's number, or a name from the container's ports.")},
	}
}

func (s ServiceState) notListening(port v1.ServicePort, field string, pod *v1.Pod) Finding {
	listeners, target := s.Listeners[pod.Name], servicespec.TargetPort(port, &pod.Spec)
	var all []string
	for _, l := range listeners {
		all = append(all, fmt.Sprintf("%s/%s", l.At, l.Protocol))
	}
	slices.Sort(all)
	finding := Finding{
		Severity: Problem, Reason: "NotListening", Evidence: []string{fmt.Sprintf("pod/%s listens on %s.", pod.Name, fewOf(slices.Compact(all), "no port"))},
		Cause:   fmt.Sprintf("Its port %d leads to port %d/%s of pod/%s, where nothing listens.", port.Port, target, port.Protocol, pod.Name),
		Changes: []Change{s.change(field, "Give the port that the program listens on, or make it listen on %d.", target)},
	}
	if pod.Spec.HostNetwork {
		finding.Evidence = append(finding.Evidence, "It is in the node's network, so that list has other programs' ports too.")
	}
	if elsewhere := listenersOn(listeners, target, port.Protocol); len(elsewhere) > 0 {
		finding.Reason = "ListensOnOtherAddress"
		finding.Cause = fmt.Sprintf("Its port %d leads to %s:%d in pod/%s, but the program listens only on %s.", port.Port, pod.Status.PodIP, target, pod.Name, elsewhere[0].At)
		finding.Changes = []Change{advise("Make the program listen on 0.0.0.0.")}
	} else if i := slices.IndexFunc(listeners, func(l apitypes.Listener) bool { return int32(l.At.Port()) == target }); i >= 0 {
		finding.Changes = []Change{s.change(strings.TrimSuffix(field, "targetPort")+"protocol", "The program listens on that port with %s.", listeners[i].Protocol)}
	}
	return finding
}

func fewOf(items []string, none string) string {
	const few = 8
	if len(items) == 0 {
		return none
	} else if len(items) > few {
		return fmt.Sprintf("%s and %d more", strings.Join(items[:few], ", "), len(items)-few)
	}
	return strings.Join(items, ", ")
}

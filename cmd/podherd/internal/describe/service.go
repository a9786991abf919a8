package describe

import (
	"cmp"
	"fmt"
	"io"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	discovery "k8s.io/api/discovery/v1"
)

const unset = "<unset>"

// Service writes a Service with the endpoints of each port, and then its events.
func Service(out io.Writer, service *v1.Service, slices []discovery.EndpointSlice, events []v1.Event, now time.Time) error {
	w, spec := newWriter(), &service.Spec
	w.field("Name", service.Name)
	w.field("Namespace", service.Namespace)
	w.labelsAndAnnotations(service)
	w.field("Selector", cmp.Or(strings.Join(pairs(spec.Selector, "="), ","), none))
	w.field("Type", string(spec.Type))
	w.optional("IP", spec.ClusterIP)
	w.optional("External Name", spec.ExternalName)
	w.optional("External IPs", strings.Join(spec.ExternalIPs, ","))
	w.optional("LoadBalancer Ingress", strings.Join(each(service.Status.LoadBalancer.Ingress, func(i v1.LoadBalancerIngress) string { return i.IP }), ","))
	w.optional("LoadBalancer Source Ranges", strings.Join(spec.LoadBalancerSourceRanges, ","))
	for _, port := range spec.Ports {
		name := cmp.Or(port.Name, unset)
		w.field("Port", fmt.Sprintf("%s  %d/%s", name, port.Port, port.Protocol))
		w.field("TargetPort", fmt.Sprintf("%s/%s", &port.TargetPort, port.Protocol))
		if port.NodePort != 0 {
			w.field("NodePort", fmt.Sprintf("%s  %d/%s", name, port.NodePort, port.Protocol))
		}
		w.field("Endpoints", endpointsOf(slices, port.Name)...)
	}
	w.field("Session Affinity", string(spec.SessionAffinity))
	for _, condition := range service.Status.Conditions {
		w.field("Problems", condition.Message)
	}
	eventTable(w, events, now)
	return w.flush(out)
}

func endpointsOf(slices []discovery.EndpointSlice, portName string) (lines []string) {
	for _, slice := range slices {
		for _, port := range slice.Ports {
			for _, e := range slice.Endpoints {
				if valueOf(port.Name) == portName {
					lines = append(lines, strings.Join(e.Addresses, ",")+":"+valueOf(port.Port)+endpointState(e))
				}
			}
		}
	}
	return lines
}

func endpointState(e discovery.Endpoint) string {
	state := "not ready"
	if valueOf(e.Conditions.Terminating) == "true" {
		state = "terminating"
	} else if valueOf(e.Conditions.Ready) == "true" {
		state = "ready"
	}
	if e.TargetRef != nil {
		state = e.TargetRef.Name + ", " + state
	}
	return " (" + state + ")"
}

// EndpointSlice writes a slice's ports and endpoints.
func EndpointSlice(out io.Writer, slice *discovery.EndpointSlice) error {
	w := newWriter()
	w.field("Name", slice.Name)
	w.field("Namespace", slice.Namespace)
	w.field("Labels", pairs(slice.Labels, "=")...)
	w.field("AddressType", string(slice.AddressType))
	w.field("Ports", each(slice.Ports, func(p discovery.EndpointPort) string {
		return fmt.Sprintf("%s  %s/%s", cmp.Or(valueOf(p.Name), unset), valueOf(p.Port), valueOf(p.Protocol))
	})...)
	w.field("Endpoints", each(slice.Endpoints, func(e discovery.Endpoint) string { return strings.Join(e.Addresses, ",") + endpointState(e) })...)
	return w.flush(out)
}

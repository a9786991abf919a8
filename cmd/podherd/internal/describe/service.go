package describe

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	discovery "k8s.io/api/discovery/v1"
)

const unset = "<unset>"

// Service writes a Service with the endpoints of each port, and then its events.
func Service(w io.Writer, service *v1.Service, slices []discovery.EndpointSlice, events []v1.Event, now time.Time) error {
	s, spec := sheet{text: &strings.Builder{}}, &service.Spec
	s.field("Name", service.Name)
	s.field("Namespace", service.Namespace)
	s.field("Labels", pairs(service.Labels, "=")...)
	annotations := maps.Clone(service.Annotations)
	delete(annotations, v1.LastAppliedConfigAnnotation)
	s.field("Annotations", pairs(annotations, ": ")...)
	s.field("Selector", cmp.Or(strings.Join(pairs(spec.Selector, "="), ","), none))
	s.field("Type", string(spec.Type))
	s.optional("IP", spec.ClusterIP)
	s.optional("External Name", spec.ExternalName)
	s.optional("External IPs", strings.Join(spec.ExternalIPs, ","))
	s.optional("LoadBalancer Ingress", strings.Join(each(service.Status.LoadBalancer.Ingress, func(i v1.LoadBalancerIngress) string { return i.IP }), ","))
	s.optional("LoadBalancer Source Ranges", strings.Join(spec.LoadBalancerSourceRanges, ","))
	for _, port := range spec.Ports {
		name := cmp.Or(port.Name, unset)
		s.field("Port", fmt.Sprintf("%s  %d/%s", name, port.Port, port.Protocol))
		s.field("TargetPort", fmt.Sprintf("%s/%s", &port.TargetPort, port.Protocol))
		if port.NodePort != 0 {
			s.field("NodePort", fmt.Sprintf("%s  %d/%s", name, port.NodePort, port.Protocol))
		}
		s.field("Endpoints", endpointsOf(slices, port.Name)...)
	}
	s.field("Session Affinity", string(spec.SessionAffinity))
	for _, condition := range service.Status.Conditions {
		s.field("Problems", condition.Message)
	}
	history(s, events, now)
	return s.writeTo(w)
}

func endpointsOf(slices []discovery.EndpointSlice, portName string) (lines []string) {
	for _, slice := range slices {
		for _, port := range slice.Ports {
			for _, e := range slice.Endpoints {
				if text(port.Name) == portName {
					lines = append(lines, strings.Join(e.Addresses, ",")+":"+text(port.Port)+standing(e))
				}
			}
		}
	}
	return lines
}

func standing(e discovery.Endpoint) string {
	state := "not ready"
	if text(e.Conditions.Terminating) == "true" {
		state = "terminating"
	} else if text(e.Conditions.Ready) == "true" {
		state = "ready"
	}
	if e.TargetRef != nil {
		state = e.TargetRef.Name + ", " + state
	}
	return " (" + state + ")"
}

// EndpointSlice writes a slice's ports and endpoints.
func EndpointSlice(w io.Writer, slice *discovery.EndpointSlice) error {
	s := sheet{text: &strings.Builder{}}
	s.field("Name", slice.Name)
	s.field("Namespace", slice.Namespace)
	s.field("Labels", pairs(slice.Labels, "=")...)
	s.field("AddressType", string(slice.AddressType))
	s.field("Ports", each(slice.Ports, func(p discovery.EndpointPort) string {
		return fmt.Sprintf("%s  %s/%s", cmp.Or(text(p.Name), unset), text(p.Port), text(p.Protocol))
	})...)
	s.field("Endpoints", each(slice.Endpoints, func(e discovery.Endpoint) string { return strings.Join(e.Addresses, ",") + standing(e) })...)
	return s.writeTo(w)
}

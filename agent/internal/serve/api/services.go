package api

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	discovery "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"podherd/agent/internal/desired"
	"podherd/agent/internal/status/cache"
)

// Services serves Services and their endpoints.
type Services struct{ *cache.Objects }

func (s Services) register(r *router) {
	(&resource[*v1.Service, *v1.Service]{
		kind: v1.SchemeGroupVersion.WithKind("Service"), plural: "services", store: s.Services, convert: asStored[*v1.Service], cells: serviceCells,
		shortNames: []string{"svc"}, categories: []string{"all"},
		columns: append(plainColumns("Name", "Type", "Cluster-IP", "External-IP", "Port(s)", "Age"), column("Selector", wide)),
		fields: map[string]func(*v1.Service) string{
			"spec.type":      func(s *v1.Service) string { return string(s.Spec.Type) },
			"spec.clusterIP": func(s *v1.Service) string { return s.Spec.ClusterIP },
		},
	}).register(r)
	(&resource[*discovery.EndpointSlice, *discovery.EndpointSlice]{
		kind: discovery.SchemeGroupVersion.WithKind("EndpointSlice"), plural: "endpointslices", store: s.EndpointSlices, convert: asStored[*discovery.EndpointSlice],
		columns: plainColumns("Name", "AddressType", "Ports", "Endpoints", "Age"), cells: sliceCells,
	}).register(r)
	(&resource[*desired.Endpoints, *desired.Endpoints]{
		kind: v1.SchemeGroupVersion.WithKind("Endpoints"), plural: "endpoints", store: s.Endpoints, convert: asStored[*desired.Endpoints],
		columns: []metav1.TableColumnDefinition{column("Name", always), column("Endpoints", always), column("Age", always)}, cells: endpointsCells,
		shortNames: []string{"ep"},
	}).register(r)
}

func serviceCells(s *v1.Service, now time.Time) []any {
	var external, ports []string
	for _, ingress := range s.Status.LoadBalancer.Ingress {
		external = append(external, ingress.IP)
	}
	switch external = append(external, s.Spec.ExternalIPs...); {
	case s.Spec.Type == v1.ServiceTypeExternalName:
		external = []string{s.Spec.ExternalName}
	case s.Spec.Type == v1.ServiceTypeLoadBalancer && len(external) == 0:
		external = []string{"<pending>"}
	}
	for _, port := range s.Spec.Ports {
		if port.NodePort != 0 {
			ports = append(ports, fmt.Sprintf("%d:%d/%s", port.Port, port.NodePort, port.Protocol))
		} else {
			ports = append(ports, fmt.Sprintf("%d/%s", port.Port, port.Protocol))
		}
	}
	return []any{
		s.Name, s.Spec.Type, orNone(s.Spec.ClusterIP), orNone(strings.Join(external, ",")), orNone(strings.Join(ports, ",")),
		age(s.CreationTimestamp.Time, now), labels.FormatLabels(s.Spec.Selector),
	}
}

func sliceCells(s *discovery.EndpointSlice, now time.Time) []any {
	var ports, addresses []string
	for _, port := range s.Ports {
		ports = append(ports, fmt.Sprint(*port.Port))
	}
	for _, e := range s.Endpoints {
		addresses = append(addresses, e.Addresses...)
	}
	return []any{s.Name, s.AddressType, cmp.Or(firstFew(ports), "<unset>"), cmp.Or(firstFew(addresses), "<unset>"), age(s.CreationTimestamp.Time, now)}
}

func endpointsCells(e *desired.Endpoints, now time.Time) []any {
	var all []string
	for _, subset := range e.Subsets {
		for _, address := range subset.Addresses {
			for _, port := range subset.Ports {
				all = append(all, fmt.Sprintf("%s:%d", address.IP, port.Port))
			}
			if len(subset.Ports) == 0 {
				all = append(all, address.IP)
			}
		}
	}
	return []any{e.Name, orNone(firstFew(all)), age(e.CreationTimestamp.Time, now)}
}

func firstFew(items []string) string {
	const few = 3
	if len(items) <= few {
		return strings.Join(items, ",")
	}
	return fmt.Sprintf("%s + %d more...", strings.Join(items[:few], ","), len(items)-few)
}

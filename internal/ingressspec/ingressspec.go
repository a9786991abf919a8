// Package ingressspec says which class, Services and ports an Ingress means.
// Its functions are pure, and take objects as they are written or as they are served.
package ingressspec

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	v1 "k8s.io/api/core/v1"
	networking "k8s.io/api/networking/v1"
)

// ClassAnnotation is the older way to name a class. It needs no IngressClass.
const ClassAnnotation = "kubernetes.io/ingress.class"

// HasClass reports whether an Ingress names its class, in either way.
func HasClass(ingress *networking.Ingress) bool {
	_, annotated := ingress.Annotations[ClassAnnotation]
	return annotated || ingress.Spec.IngressClassName != nil
}

// IsDefault reports whether a class asks for the Ingresses that name none.
func IsDefault(class *networking.IngressClass) bool {
	return class.Annotations[networking.AnnotationIsDefaultIngressClass] == "true"
}

// DefaultClass returns the newest default class, and of equally new ones the first by name. It returns nil if there is none.
func DefaultClass(classes []*networking.IngressClass) *networking.IngressClass {
	defaults := slices.DeleteFunc(slices.Clone(classes), func(c *networking.IngressClass) bool { return !IsDefault(c) })
	if len(defaults) == 0 {
		return nil
	}
	return slices.MinFunc(defaults, func(a, b *networking.IngressClass) int {
		return cmp.Or(b.CreationTimestamp.Compare(a.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
	})
}

// Route is one path of a rule, or the default backend.
type Route struct {
	networking.IngressBackend
	Field      string // of the backend, as in "spec.defaultBackend"
	Host, Path string // empty for any
}

// Requests says which requests take the route, as in "requests for shop.example.com/api".
func (r Route) Requests() string {
	if r.Host+r.Path == "" {
		return "requests that match nothing else"
	}
	return "requests for " + r.Host + r.Path
}

// Routes lists the default backend, if there is one, and then the rules' paths.
func Routes(spec *networking.IngressSpec) (routes []Route) {
	if spec.DefaultBackend != nil {
		routes = append(routes, Route{IngressBackend: *spec.DefaultBackend, Field: "spec.defaultBackend"})
	}
	for i, rule := range spec.Rules {
		if rule.HTTP == nil {
			continue
		}
		for j, path := range rule.HTTP.Paths {
			routes = append(routes, Route{path.Backend, fmt.Sprintf("spec.rules[%d].http.paths[%d].backend", i, j), rule.Host, path.Path})
		}
	}
	return routes
}

// PortName is a backend's port as it is written: a name or a number.
func PortName(port networking.ServiceBackendPort) string {
	return cmp.Or(port.Name, strconv.Itoa(int(port.Number)))
}

// FindPort returns the Service's port that a backend means, or nil.
func FindPort(service *v1.ServiceSpec, port networking.ServiceBackendPort) *v1.ServicePort {
	for i, own := range service.Ports {
		if isTCP(own) && (port.Name == "" && own.Port == port.Number || port.Name != "" && own.Name == port.Name) {
			return &service.Ports[i]
		}
	}
	return nil
}

func isTCP(port v1.ServicePort) bool { return cmp.Or(port.Protocol, v1.ProtocolTCP) == v1.ProtocolTCP }

// MissingPort says why a Service does not have a backend's port, as in "has no TCP port 81; it has http 80". It returns "" if it does.
func MissingPort(service *v1.ServiceSpec, port networking.ServiceBackendPort) string {
	// With an ExternalName, a number is that of the other host.
	if FindPort(service, port) != nil || service.Type == v1.ServiceTypeExternalName && port.Name == "" {
		return ""
	}
	var has []string
	hint := ""
	for _, own := range service.Ports {
		if !isTCP(own) {
			continue
		}
		if own.TargetPort.String() == PortName(port) {
			hint = fmt.Sprintf(" (%s is its targetPort, and an Ingress names the Service's own port)", PortName(port))
		}
		has = append(has, strings.TrimSpace(fmt.Sprintf("%s %d", own.Name, own.Port)))
	}
	return fmt.Sprintf("has no TCP port %s; it has %s%s", PortName(port), cmp.Or(strings.Join(has, ", "), "none"), hint)
}

package describe

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	discovery "k8s.io/api/discovery/v1"
	networking "k8s.io/api/networking/v1"

	"podherd/internal/ingressspec"
)

// Ingress writes each route with the endpoints that it leads to. services and endpoints are those of its namespace.
func Ingress(out io.Writer, ingress *networking.Ingress, services []v1.Service, endpoints []discovery.EndpointSlice) error {
	w := newWriter()
	w.field("Name", ingress.Name)
	w.field("Namespace", ingress.Namespace)
	w.labelsAndAnnotations(ingress)
	w.field("Ingress Class", cmp.Or(valueOf(ingress.Spec.IngressClassName), none))
	w.field("Address", each(ingress.Status.LoadBalancer.Ingress, func(at networking.IngressLoadBalancerIngress) string { return at.IP })...)
	w.field("TLS", each(ingress.Spec.TLS, func(tls networking.IngressTLS) string {
		return cmp.Or(tls.SecretName, "the controller's own certificate") + " terminates " + cmp.Or(strings.Join(tls.Hosts, ","), "*")
	})...)
	rules := w.section("Rules")
	rules.row("Host", "Path", "Backend", "Endpoints")
	for _, route := range ingressspec.Routes(&ingress.Spec) {
		backend, leadsTo := backendOf(route, services, endpoints)
		rules.row(cmp.Or(route.Host, "*"), cmp.Or(route.Path, "*"), backend, cmp.Or(leadsTo, none))
	}
	return w.flush(out)
}

func backendOf(route ingressspec.Route, services []v1.Service, endpoints []discovery.EndpointSlice) (backend, leadsTo string) {
	if route.Service == nil {
		return route.Resource.Kind + "/" + route.Resource.Name, ""
	}
	name := route.Service.Name
	backend = name + ":" + ingressspec.PortName(route.Service.Port)
	i := slices.IndexFunc(services, func(s v1.Service) bool { return s.Name == name })
	if i < 0 {
		return backend, "<no such Service>"
	} else if services[i].Spec.Type == v1.ServiceTypeExternalName {
		return backend, services[i].Spec.ExternalName
	}
	port := ingressspec.FindPort(&services[i].Spec, route.Service.Port)
	if port == nil {
		return backend, "<no such port>"
	}
	own := slices.DeleteFunc(slices.Clone(endpoints), func(s discovery.EndpointSlice) bool { return s.Labels[discovery.LabelServiceName] != name })
	return backend, strings.Join(endpointsOf(own, port.Name), ", ")
}

// IngressClass writes a class and its controller.
func IngressClass(out io.Writer, class *networking.IngressClass) error {
	w := newWriter()
	w.field("Name", class.Name)
	w.labelsAndAnnotations(class)
	w.field("Controller", class.Spec.Controller)
	if ref := class.Spec.Parameters; ref != nil {
		w.field("Parameters", fmt.Sprintf("%s/%s", ref.Kind, ref.Name))
	}
	return w.flush(out)
}

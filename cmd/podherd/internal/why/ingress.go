package why

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	discovery "k8s.io/api/discovery/v1"
	networking "k8s.io/api/networking/v1"

	"podherd/internal/apitypes"
	"podherd/internal/ingressspec"
)

// IngressState is what a diagnosis reads of an Ingress.
type IngressState struct {
	Ingress  *networking.Ingress
	Source   apitypes.Source
	Classes  []*networking.IngressClass
	Watchers apitypes.Watchers
	// Services and Slices are those of every namespace.
	Services []*v1.Service
	Slices   []*discovery.EndpointSlice
	// Secrets has, by name, those that it names and that exist.
	Secrets map[string]TLSSecret
}

// Service returns the one of that name in the Ingress's namespace, or nil.
func (s IngressState) Service(name string) *v1.Service {
	if i := slices.IndexFunc(s.Services, func(o *v1.Service) bool { return o.Namespace == s.Ingress.Namespace && o.Name == name }); i >= 0 {
		return s.Services[i]
	}
	return nil
}

// Ingress diagnoses an Ingress. parts are reports on its Services.
func Ingress(s IngressState, parts []Report, now time.Time) Report {
	routes := ingressspec.Routes(&s.Ingress.Spec)
	r := Report{Subject: "ingress/" + s.Ingress.Name, Source: s.Source.Place, Findings: slices.Concat(s.class(), s.controller(now))}
	for _, route := range routes {
		r.Findings = append(r.Findings, s.route(route)...)
	}
	for i := range s.Ingress.Spec.TLS {
		r.Findings = append(r.Findings, s.certificate(i, now)...)
	}
	r.Parts = slices.DeleteFunc(slices.Clone(parts), Report.hasNoFindings)
	if r = r.finish(); r.Well {
		r.Summary = "has " + count(len(routes), "route") + ", and is read by " + strings.Join(s.controllers(), ", ")
	} else {
		r.Summary = "does not serve all that it should"
	}
	return r
}

func (s IngressState) change(field, format string, args ...any) Change {
	return changeAt(s.Source, field, format, args...)
}

func (s IngressState) class() []Finding {
	const field = "spec.ingressClassName"
	var known []string
	for _, class := range s.Classes {
		known = append(known, class.Name)
	}
	evidence := []string{"The classes on this node: " + cmp.Or(strings.Join(known, ", "), "none") + "."}
	switch name := s.Ingress.Spec.IngressClassName; {
	case name != nil && !slices.Contains(known, *name):
		return []Finding{{
			Severity: Problem, Reason: "MissingIngressClass", Cause: fmt.Sprintf("There is no IngressClass %q, so no controller takes it.", *name), Evidence: evidence,
			Changes: []Change{s.change(field, "Name your controller's class, or add that IngressClass to a manifest.")},
		}}
	case !ingressspec.HasClass(s.Ingress):
		return []Finding{{
			Severity: Warning, Reason: "NoIngressClass", Cause: "It names no class, and none is the default. Not every controller takes such an Ingress.", Evidence: evidence,
			Changes: []Change{s.change(field, "Name your controller's class.")},
		}}
	}
	return nil
}

// viewers watch Ingresses, but route nothing.
var viewers = []string{"kubectl", "k9s", "prometheus", "go-http-client", "curl"}

func (s IngressState) controllers() []string {
	return slices.DeleteFunc(slices.Clone(s.Watchers.Programs), func(program string) bool { return slices.Contains(viewers, strings.ToLower(program)) })
}

// reconnecting is the longest back-off of client-go's informers.
const reconnecting = time.Minute

func (s IngressState) controller(now time.Time) []Finding {
	running, wanted := s.controllers(), ""
	if i := slices.IndexFunc(s.Classes, func(c *networking.IngressClass) bool {
		return c.Name == *cmp.Or(s.Ingress.Spec.IngressClassName, new(""))
	}); i >= 0 {
		wanted = s.Classes[i].Spec.Controller
	}
	if len(running) > 0 {
		if wanted == "" || slices.ContainsFunc(running, func(program string) bool { return sharesAName(program, wanted) }) {
			return nil
		}
		return []Finding{{
			Severity: Warning, Reason: "OtherController",
			Cause:   fmt.Sprintf("Its class is for the controller %s. Going by the names, that is not what watches Ingresses here: %s.", wanted, strings.Join(running, ", ")),
			Changes: []Change{s.change("spec.ingressClassName", "Name the class of the controller that runs.")},
		}}
	}
	finding := Finding{
		Severity: Problem, Reason: "NoController", Cause: "No Ingress controller watches the API, and podherd routes no HTTP by itself.",
		Changes: []Change{s.change("spec.ingressClassName", `Run %s as a pod, with a ServiceAccount that may list and watch Ingresses. If you do, see "podherd why" and that pod's log.`,
			cmp.Or(wanted, "a controller such as Traefik"))},
	}
	if up := now.Sub(s.Watchers.Since); up < reconnecting {
		finding.Evidence = []string{fmt.Sprintf("The agent started %s ago. A controller that ran before keeps routing, and may take a minute to connect again.", roundedSpan(up))}
	}
	return []Finding{finding}
}

// sharesAName is true of "nginx-ingress-controller" and "k8s.io/ingress-nginx".
func sharesAName(program, controller string) bool {
	return slices.ContainsFunc(strings.Split(strings.ToLower(program), "-"), func(word string) bool {
		return word != "ingress" && word != "controller" && strings.Contains(controller, word)
	})
}

func (s IngressState) route(route ingressspec.Route) []Finding {
	problem := func(reason, field, advice, format string, args ...any) []Finding {
		cause := fmt.Sprintf(format, args...) + ", so " + route.Requests() + " fail."
		return []Finding{{Severity: Problem, Reason: reason, Cause: cause, Changes: []Change{s.change(route.Field+field, "%s", advice)}}}
	}
	if route.Service == nil {
		return problem("ResourceBackend", ".resource", "Name a Service instead.", "A controller cannot read a %s on this node", route.Resource.Kind)
	}
	name, service := route.Service.Name, s.Service(route.Service.Name)
	if service == nil {
		found := problem("MissingService", ".service.name", "Correct the name, or add that Service to a manifest.", "There is no Service %q in namespace %q", name, s.Ingress.Namespace)
		for _, other := range s.Services {
			if other.Name == name {
				found[0].Evidence = append(found[0].Evidence, fmt.Sprintf("Namespace %q has one, but an Ingress leads only to Services in its own.", other.Namespace))
			}
		}
		return found
	}
	if missing := ingressspec.MissingPort(&service.Spec, route.Service.Port); missing != "" {
		return problem("MissingServicePort", ".service.port", "Give the name or the number of one of the Service's ports.", "Service %q %s", name, missing)
	}
	if service.Spec.Type != v1.ServiceTypeExternalName && !s.hasReadyEndpoint(service, ingressspec.FindPort(&service.Spec, route.Service.Port).Name) {
		return problem(noReadyEndpoints, ".service.name", "Get a pod of that Service ready, or name another Service.",
			"Service %q has no ready endpoint for port %s", name, ingressspec.PortName(route.Service.Port))
	}
	return nil
}

const noReadyEndpoints = "NoReadyEndpoints"

func (s IngressState) hasReadyEndpoint(service *v1.Service, portName string) bool {
	return slices.ContainsFunc(s.Slices, func(slice *discovery.EndpointSlice) bool {
		return slice.Namespace == service.Namespace && slice.Labels[discovery.LabelServiceName] == service.Name &&
			slices.ContainsFunc(slice.Ports, func(p discovery.EndpointPort) bool { return *cmp.Or(p.Name, new("")) == portName }) &&
			slices.ContainsFunc(slice.Endpoints, func(e discovery.Endpoint) bool { return *cmp.Or(e.Conditions.Ready, new(true)) })
	})
}

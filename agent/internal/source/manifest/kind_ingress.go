package manifest

import (
	"cmp"
	"net/netip"
	"strings"

	networking "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"podherd/internal/ingressspec"
)

const maxControllerName = 250

var (
	wildcardHost   = nameRule{validation.IsWildcardDNS1123Subdomain, `"*" only as the whole first part of a name, as in "*.example.com"`}
	controllerName = nameRule{func(name string) (problems []string) {
		for _, err := range validation.IsDomainPrefixedPath(field.NewPath(""), name) {
			problems = append(problems, err.Detail)
		}
		return problems
	}, `a domain and a path, as in "traefik.io/ingress-controller"`}
)

func checkIngress(r *report, written *networking.Ingress) {
	validateMetadata(r, &written.ObjectMeta)
	spec := &written.Spec
	if class := spec.IngressClassName; class != nil {
		r.name("spec.ingressClassName", *class, dnsSubdomain)
		if other, set := written.Annotations[ingressspec.ClassAnnotation]; set && other != *class {
			r.fail("metadata.annotations["+ingressspec.ClassAnnotation+"]", "must be the same as spec.ingressClassName; remove the annotation")
		}
	}
	if len(spec.Rules) == 0 && spec.DefaultBackend == nil {
		r.fail("spec", "needs rules or a defaultBackend")
	}
	for i, rule := range spec.Rules {
		validateIngressRule(r, item("spec.rules", i), rule)
	}
	for _, route := range ingressspec.Routes(spec) {
		validateIngressBackend(r, route.Field, route.IngressBackend)
	}
	for i, tls := range spec.TLS {
		for j, host := range tls.Hosts {
			validateIngressHost(r, item(item("spec.tls", i)+".hosts", j), host)
		}
		r.optionalName(item("spec.tls", i)+".secretName", tls.SecretName, dnsSubdomain)
	}
}

func validateIngressHost(r *report, path, host string) {
	if strings.Contains(host, "*") {
		r.name(path, host, wildcardHost)
	} else {
		r.name(path, host, dnsSubdomain)
	}
}

func validateIngressRule(r *report, at string, rule networking.IngressRule) {
	if _, err := netip.ParseAddr(rule.Host); err == nil {
		r.fail(at+".host", "must be a name, not an IP address; a rule without a host takes all requests")
	} else if rule.Host != "" {
		validateIngressHost(r, at+".host", rule.Host)
	}
	if rule.HTTP == nil {
		return
	}
	if len(rule.HTTP.Paths) == 0 {
		r.fail(at+".http.paths", "is required")
	}
	for i, path := range rule.HTTP.Paths {
		validateIngressPath(r, item(at+".http.paths", i), path.Path, *cmp.Or(path.PathType, new(networking.PathType)))
	}
}

func validateIngressPath(r *report, at, path string, kind networking.PathType) {
	oneOf(r, at+".pathType", &kind, "Prefix", "Exact", "ImplementationSpecific")
	literal := kind == networking.PathTypePrefix || kind == networking.PathTypeExact
	if (literal || path != "") && !strings.HasPrefix(path, "/") {
		r.fail(at+".path", `must begin with "/"`)
	}
	if !literal {
		return
	}
	for _, part := range []string{"//", "/./", "/../", "%2f", "%2F"} {
		if strings.Contains(path, part) {
			r.fail(at+".path", "must not contain %q", part)
		}
	}
	for _, end := range []string{"/.", "/.."} {
		if strings.HasSuffix(path, end) {
			r.fail(at+".path", "must not end in %q", end)
		}
	}
}

func validateIngressBackend(r *report, at string, backend networking.IngressBackend) {
	switch service, resource := backend.Service, backend.Resource; {
	case service != nil && resource != nil:
		r.fail(at, "may have a service or a resource, not both")
	case resource != nil:
		validateReference(r, at+".resource", resource.APIGroup, resource.Kind, resource.Name)
		r.warn(at+".resource", "leads nowhere: a controller cannot read custom resources on this node")
	case service == nil:
		r.fail(at, "needs a service, as in {service: {name: web, port: {number: 80}}}")
	default:
		r.name(at+".service.name", service.Name, dnsLabel)
		validateBackendPort(r, at+".service.port", service.Port)
	}
}

func validateBackendPort(r *report, at string, port networking.ServiceBackendPort) {
	switch {
	case port.Name != "" && port.Number != 0:
		r.fail(at, "may have a name or a number, not both")
	case port.Name != "":
		r.name(at+".name", port.Name, portName)
	case port.Number != 0:
		between(r, at+".number", port.Number, 1, 65535)
	default:
		r.fail(at, "needs a name or a number")
	}
}

// validateReference checks the fields that name an object of any kind.
func validateReference(r *report, at string, group *string, kind, name string) {
	if group != nil {
		r.name(at+".apiGroup", *group, dnsSubdomain)
	}
	r.name(at+".kind", kind, pathSegment)
	r.name(at+".name", name, pathSegment)
}

func checkIngressClass(r *report, written *networking.IngressClass) {
	validateMetadata(r, &written.ObjectMeta)
	r.name("spec.controller", written.Spec.Controller, controllerName)
	atMost(r, "spec.controller", len(written.Spec.Controller), maxControllerName, "characters")
	ref := written.Spec.Parameters
	if ref == nil {
		return
	}
	const at = "spec.parameters"
	validateReference(r, at, ref.APIGroup, ref.Kind, ref.Name)
	oneOf(r, at+".scope", ref.Scope, "Cluster", "Namespace")
	if ref.Scope != nil && *ref.Scope == networking.IngressClassParametersReferenceScopeNamespace {
		r.name(at+".namespace", *cmp.Or(ref.Namespace, new("")), dnsLabel)
	} else if ref.Namespace != nil {
		r.fail(at+".namespace", "needs scope: Namespace")
	}
	if ref.APIGroup != nil {
		r.warn(at, "has no effect: a controller cannot read custom resources on this node")
	}
}

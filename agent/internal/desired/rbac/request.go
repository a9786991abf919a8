package rbac

import (
	"fmt"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
)

const (
	metricsPath = "/metrics"
	// ownGroup has podherd's own routes, which are for those who administer the node.
	ownGroup = "podherd"
)

// Request is what a client asks for, in the terms of a rule.
type Request struct {
	Verb string
	// Path is set if the request is for no resource, and then nothing below is.
	Path                                          string
	Group, Resource, Subresource, Namespace, Name string
	// Below is what follows the subresource in the path, as in nodes/NAME/proxy/BELOW.
	Below string
}

// Reading returns the only verbs that a role can grant.
func Reading() []string { return []string{"get", "list", "watch"} }

// forEveryone needs no binding.
var forEveryone = []rbacv1.PolicyRule{
	{Verbs: []string{"create"}, APIGroups: []string{"authorization.k8s.io"}, Resources: []string{"selfsubjectaccessreviews", "selfsubjectrulesreviews"}},
	{Verbs: []string{"create"}, APIGroups: []string{"authentication.k8s.io"}, Resources: []string{"selfsubjectreviews"}},
	{Verbs: []string{"get"}, NonResourceURLs: []string{
		"/api", "/api/*", "/apis", "/apis/*", "/healthz", "/healthz/*", "/livez", "/livez/*", "/readyz", "/readyz/*", "/openapi/*", "/version", "/version/",
	}},
}

func (r Request) isOwnRoute() bool {
	return r.Group == ownGroup || strings.HasPrefix(r.Path+"/", "/apis/"+ownGroup+"/")
}

func (r Request) isForEveryone() bool {
	return !r.isOwnRoute() && slices.ContainsFunc(forEveryone, r.Matches)
}

// FullResource is the resource as a rule names it, as in "pods/log".
func (r Request) FullResource() string {
	if r.Subresource == "" {
		return r.Resource
	}
	return r.Resource + "/" + r.Subresource
}

// isNeverRead is true of a subresource that does more than show something. One that is not known counts as such.
func isNeverRead(resource string) bool {
	_, sub, _ := strings.Cut(resource, "/")
	return !slices.Contains([]string{"", "status", "scale", "log", "metrics", "stats"}, sub) && resource != "nodes/proxy"
}

// whyNever returns why no role can grant the request, or "" if one can.
func (r Request) whyNever() string {
	isMetrics := func(path string) bool { return strings.HasPrefix(path+"/", metricsPath+"/") }
	switch {
	case r.isOwnRoute():
		return "podherd's own routes are never open to a service account"
	case isNeverRead(r.FullResource()):
		return r.FullResource() + " is never open to a service account, whatever its roles say"
	case !slices.Contains(Reading(), r.Verb):
		return "a service account can only get, list and watch, whatever its roles say"
	case r.Path != "" && (!isMetrics(r.Path) || r.Verb != "get"):
		return "a role can grant only get of " + metricsPath + " among nonResourceURLs"
	case r.Subresource == "proxy" && r.Below != "" && !isMetrics("/"+r.Below) && r.Below != "stats/summary":
		return "nodes/proxy opens only the node's metrics to a service account"
	}
	return ""
}

// NeverGranted returns the verbs and the resources that a rule names in vain.
func NeverGranted(rule rbacv1.PolicyRule) (verbs, resources []string) {
	if len(rule.Resources) > 0 && !slices.ContainsFunc(rule.Resources, func(resource string) bool { return !strings.HasPrefix(resource, "selfsubject") }) {
		return nil, nil
	}
	return slices.DeleteFunc(slices.Clone(rule.Verbs), func(verb string) bool { return slices.Contains(Reading(), verb) }),
		slices.DeleteFunc(slices.Clone(rule.Resources), func(resource string) bool { return !isNeverRead(resource) })
}

func listed(list []string, word string) bool {
	return slices.Contains(list, "*") || slices.Contains(list, word)
}

// Matches reports whether a rule covers the request.
func (r Request) Matches(rule rbacv1.PolicyRule) bool {
	if !listed(rule.Verbs, r.Verb) {
		return false
	} else if r.Path != "" {
		return slices.ContainsFunc(rule.NonResourceURLs, func(url string) bool {
			prefix, open := strings.CutSuffix(url, "*")
			return url == r.Path || open && strings.HasPrefix(r.Path, prefix)
		})
	}
	return listed(rule.APIGroups, r.Group) &&
		(listed(rule.Resources, r.FullResource()) || r.Subresource != "" && slices.Contains(rule.Resources, "*/"+r.Subresource)) &&
		(len(rule.ResourceNames) == 0 || r.Name != "" && slices.Contains(rule.ResourceNames, r.Name))
}

// rule is the one that would allow the request, in YAML.
func (r Request) rule() string {
	if r.Path != "" {
		return fmt.Sprintf("{nonResourceURLs: [%q], verbs: [%s]}", r.Path, r.Verb)
	}
	return fmt.Sprintf("{apiGroups: [%q], resources: [%q], verbs: [%s]}", r.Group, r.FullResource(), r.Verb)
}

// String has the words of Kubernetes' refusals, which people search for.
func (r Request) String() string {
	if r.Path != "" {
		return fmt.Sprintf("%s path %q", r.Verb, r.Path)
	}
	scope := "at the cluster scope"
	if r.Namespace != "" {
		scope = fmt.Sprintf("in the namespace %q", r.Namespace)
	}
	return fmt.Sprintf("%s resource %q in API group %q %s", r.Verb, r.FullResource(), r.Group, scope)
}

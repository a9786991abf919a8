package manifest

import (
	"strings"

	v1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podherd/agent/internal/desired/defaults"
	"podherd/agent/internal/desired/rbac"
)

// pathSegment allows names such as "system:metrics-reader".
var pathSegment = nameRule{content.IsPathSegmentName, `no "/" or "%", and not "." or ".."`}

func checkServiceAccount(r *report, written *v1.ServiceAccount) {
	validateMetadata(r, &written.ObjectMeta)
	if len(written.Secrets) > 0 {
		r.note("secrets", "has no effect: pods get their tokens from the node")
	}
}

func checkRole(r *report, written *rbacv1.Role) {
	validateNamedMetadata(r, &written.ObjectMeta, pathSegment)
	validateRules(r, written.Rules, false)
}

func checkClusterRole(r *report, written *rbacv1.ClusterRole) {
	validateNamedMetadata(r, &written.ObjectMeta, pathSegment)
	validateRules(r, written.Rules, true)
	if written.AggregationRule == nil {
		return
	}
	const field = "aggregationRule.clusterRoleSelectors"
	if len(written.AggregationRule.ClusterRoleSelectors) == 0 {
		r.fail(field, "needs at least one selector")
	}
	for i, selector := range written.AggregationRule.ClusterRoleSelectors {
		if _, err := metav1.LabelSelectorAsSelector(&selector); err != nil {
			r.fail(item(field, i), "%v", err)
		}
	}
	if len(written.Rules) > 0 {
		r.note("rules", "has no effect: the rules that aggregationRule selects take their place")
	}
}

func validateRules(r *report, rules []rbacv1.PolicyRule, ofCluster bool) {
	for i, rule := range rules {
		at := item("rules", i)
		switch forURLs := len(rule.NonResourceURLs) > 0; {
		case len(rule.Verbs) == 0:
			r.fail(at+".verbs", "is required, as in [get, list, watch]")
		case forURLs && !ofCluster:
			r.fail(at+".nonResourceURLs", "only a ClusterRole can have these")
		case forURLs && len(rule.APIGroups)+len(rule.Resources)+len(rule.ResourceNames) > 0:
			r.fail(at+".nonResourceURLs", "cannot be in one rule with apiGroups, resources or resourceNames; write two rules")
		case !forURLs && len(rule.APIGroups) == 0:
			r.fail(at+".apiGroups", `is required; [""] is the group of pods, Services and Secrets`)
		case !forURLs && len(rule.Resources) == 0:
			r.fail(at+".resources", "is required, as in [pods]")
		}
		if verbs, resources := rbac.NeverGranted(rule); len(verbs) > 0 {
			r.warn(at+".verbs", "pods can only get, list and watch, so %s will allow nothing more", strings.Join(verbs, ", "))
		} else if len(resources) > 0 {
			r.warn(at+".resources", "%s will never be allowed: pods can only read", strings.Join(resources, ", "))
		}
	}
}

func checkRoleBinding(r *report, written *rbacv1.RoleBinding) {
	validateNamedMetadata(r, &written.ObjectMeta, pathSegment)
	oneOf(r, "roleRef.kind", &written.RoleRef.Kind, "Role", "ClusterRole")
	validateBinding(r, &written.RoleRef, written.Subjects, false)
}

func checkClusterRoleBinding(r *report, written *rbacv1.ClusterRoleBinding) {
	validateNamedMetadata(r, &written.ObjectMeta, pathSegment)
	oneOf(r, "roleRef.kind", &written.RoleRef.Kind, "ClusterRole")
	validateBinding(r, &written.RoleRef, written.Subjects, true)
}

func validateBinding(r *report, role *rbacv1.RoleRef, subjects []rbacv1.Subject, ofCluster bool) {
	oneOf(r, "roleRef.apiGroup", &role.APIGroup, "", rbacv1.GroupName)
	r.name("roleRef.name", role.Name, pathSegment)
	for i, subject := range subjects {
		at := item("subjects", i)
		oneOf(r, at+".kind", &subject.Kind, rbacv1.ServiceAccountKind, rbacv1.UserKind, rbacv1.GroupKind)
		if subject.Kind != rbacv1.ServiceAccountKind {
			oneOf(r, at+".apiGroup", &subject.APIGroup, "", rbacv1.GroupName)
			if r.require(at+".name", subject.Name) && !strings.HasPrefix(subject.Name, "system:serviceaccount") && subject.Name != "system:authenticated" {
				r.note(at+".name", "has no effect: only service accounts are bound by roles here")
			}
			continue
		}
		if r.name(at+".name", subject.Name, dnsSubdomain); subject.APIGroup != "" {
			r.fail(at+".apiGroup", "must be empty for a ServiceAccount")
		}
		if ofCluster {
			r.require(at+".namespace", subject.Namespace)
		}
		if subject.Namespace != "" && len(dnsLabel.validate(subject.Namespace)) > 0 { // Kubernetes takes any text here
			r.warn(at+".namespace", "%q is no namespace's name, so this binds no account", subject.Namespace)
		}
	}
}

func validateToken(r *report, at string, token *v1.ServiceAccountTokenProjection, paths map[string]string) {
	validateFile(r, at, token.Path, nil, paths)
	notNegative(r, at+".user", token.User)
	if seconds := token.ExpirationSeconds; seconds != nil && (*seconds < defaults.MinTokenSeconds || *seconds > defaults.MaxTokenSeconds) {
		r.warn(at+".expirationSeconds", "a token lasts from %d to %d seconds, so the nearer of these is used", defaults.MinTokenSeconds, int64(defaults.MaxTokenSeconds))
	}
}

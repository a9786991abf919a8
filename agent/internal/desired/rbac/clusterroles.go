package rbac

import (
	"slices"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"podherd/agent/internal/desired/catalog"
)

const aggregateTo = "rbac.authorization.k8s.io/aggregate-to-"

// builtIn returns Kubernetes' roles for users, cut down to reading.
func builtIn() []*rbacv1.ClusterRole {
	read := func(group string, resources ...string) rbacv1.PolicyRule {
		return rbacv1.PolicyRule{Verbs: Reading(), APIGroups: []string{group}, Resources: resources}
	}
	role := func(name, partOf string, rules ...rbacv1.PolicyRule) *rbacv1.ClusterRole {
		r := &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: name}, Rules: rules}
		r.SetGroupVersionKind(rbacv1.SchemeGroupVersion.WithKind("ClusterRole"))
		if catalog.Identify(r, time.Time{}); partOf != "" {
			r.Labels = map[string]string{aggregateTo + partOf: "true"}
		}
		if len(rules) == 0 {
			r.AggregationRule = &rbacv1.AggregationRule{ClusterRoleSelectors: []metav1.LabelSelector{{MatchLabels: map[string]string{aggregateTo + name: "true"}}}}
		}
		return r
	}
	return []*rbacv1.ClusterRole{
		role("cluster-admin", "", read("*", "*"), rbacv1.PolicyRule{Verbs: []string{"get"}, NonResourceURLs: []string{"*"}}),
		role("admin", ""), role("edit", "admin"), role("view", "edit"),
		role("system:aggregate-to-admin", "admin", read(rbacv1.GroupName, "roles", "rolebindings")),
		role("system:aggregate-to-edit", "edit", read("", "secrets")),
		role("system:aggregate-to-view", "view",
			read("", "configmaps", "endpoints", "events", "namespaces", "persistentvolumeclaims", "persistentvolumeclaims/status",
				"pods", "pods/log", "pods/status", "serviceaccounts", "services", "services/status"),
			read("apps", "controllerrevisions", "daemonsets", "daemonsets/status", "deployments", "deployments/scale", "deployments/status",
				"replicasets", "replicasets/scale", "replicasets/status", "statefulsets", "statefulsets/scale", "statefulsets/status"),
			read("batch", "cronjobs", "cronjobs/status", "jobs", "jobs/status"),
			read("discovery.k8s.io", "endpointslices"), read("events.k8s.io", "events"), read("metrics.k8s.io", "pods", "nodes"),
			read("networking.k8s.io", "ingresses", "ingresses/status")),
	}
}

// IsBuiltIn reports whether a ClusterRole needs no file.
func IsBuiltIn(name string) bool {
	return slices.ContainsFunc(builtIn(), func(role *rbacv1.ClusterRole) bool { return role.Name == name })
}

// ClusterRoles returns shallow copies of those of the files, and the built-in ones that no file replaces.
// One with an aggregationRule has the rules that this selects, in place of its own.
func ClusterRoles(objects catalog.Catalog) []*rbacv1.ClusterRole {
	all := catalog.Identified[rbacv1.ClusterRole](objects)
	for _, role := range builtIn() {
		if catalog.Get[*rbacv1.ClusterRole](objects, "", role.Name).Object == nil {
			all = append(all, role)
		}
	}
	parts := map[*rbacv1.ClusterRole][]*rbacv1.ClusterRole{}
	for _, role := range all {
		if role.AggregationRule != nil {
			parts[role] = selected(role.AggregationRule, all)
		}
	}
	for role := range parts {
		role.Rules = nil
		seen := map[*rbacv1.ClusterRole]bool{}
		for queue := slices.Clone(parts[role]); len(queue) > 0; queue = queue[1:] {
			part := queue[0]
			if !seen[part] && part.AggregationRule == nil {
				role.Rules = append(role.Rules, part.Rules...)
			} else if !seen[part] {
				queue = append(queue, parts[part]...)
			}
			seen[part] = true
		}
	}
	return all
}

func selected(rule *rbacv1.AggregationRule, all []*rbacv1.ClusterRole) (parts []*rbacv1.ClusterRole) {
	for _, written := range rule.ClusterRoleSelectors {
		selector, err := metav1.LabelSelectorAsSelector(&written)
		for _, role := range all {
			if err == nil && selector.Matches(labels.Set(role.Labels)) {
				parts = append(parts, role)
			}
		}
	}
	return parts
}

// Package rbac says what a service account may read, by the roles and bindings
// of the manifests. It only computes. Read [Policy.Decide] first.
package rbac

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"

	"podherd/agent/internal/desired/catalog"
)

const (
	accountPrefix = "system:serviceaccount:"
	authenticated = "system:authenticated"
)

// User is who makes a request.
type User struct {
	Name   string
	Groups []string
}

// AccountUser is the user of a service account's tokens.
func AccountUser(namespace, name string) User {
	return User{accountPrefix + namespace + ":" + name, []string{"system:serviceaccounts", "system:serviceaccounts:" + namespace, authenticated}}
}

// Impersonated is the user that kubectl's --as and --as-group name.
func Impersonated(name string, groups []string) User {
	account, isAccount := strings.CutPrefix(name, accountPrefix)
	if namespace, own, whole := strings.Cut(account, ":"); isAccount && whole && len(groups) == 0 {
		return AccountUser(namespace, own)
	}
	if name != "system:anonymous" && !slices.Contains(groups, authenticated) {
		groups = append(slices.Clip(groups), authenticated)
	}
	return User{name, groups}
}

// Policy is all bindings, each with the rules of its role. It never changes.
type Policy struct{ bindings []binding }

type binding struct {
	namespace, name string // a ClusterRoleBinding has no namespace
	subjects        []rbacv1.Subject
	role            rbacv1.RoleRef
	rules           []rbacv1.PolicyRule
	roleMissing     bool
}

// New reads the roles and bindings among objects.
func New(objects catalog.Catalog) *Policy {
	p, clusterRoles := &Policy{}, ClusterRoles(objects)
	add := func(b binding) {
		i := slices.IndexFunc(clusterRoles, func(role *rbacv1.ClusterRole) bool { return role.Name == b.role.Name })
		if role := catalog.Get[*rbacv1.Role](objects, b.namespace, b.role.Name).Object; b.role.Kind == "Role" && role != nil {
			b.rules = role.Rules
		} else if b.role.Kind == "ClusterRole" && i >= 0 {
			b.rules = clusterRoles[i].Rules
		} else {
			b.roleMissing = true
		}
		p.bindings = append(p.bindings, b)
	}
	for _, b := range catalog.Objects[*rbacv1.ClusterRoleBinding](objects) {
		add(binding{name: b.Name, subjects: b.Subjects, role: b.RoleRef})
	}
	for _, b := range catalog.Objects[*rbacv1.RoleBinding](objects) {
		add(binding{namespace: b.Namespace, name: b.Name, subjects: b.Subjects, role: b.RoleRef})
	}
	return p
}

func (b binding) String() string {
	if b.namespace == "" {
		return fmt.Sprintf("ClusterRoleBinding %q", b.name)
	}
	return fmt.Sprintf("RoleBinding %q", b.namespace+"/"+b.name)
}

func (b binding) names(user User) bool {
	return slices.ContainsFunc(b.subjects, func(s rbacv1.Subject) bool {
		switch s.Kind {
		case rbacv1.ServiceAccountKind:
			return user.Name == accountPrefix+cmp.Or(s.Namespace, b.namespace)+":"+s.Name
		case rbacv1.GroupKind:
			return slices.Contains(user.Groups, s.Name)
		}
		return s.Kind == rbacv1.UserKind && s.Name == user.Name
	})
}

func (b binding) reaches(namespace string) bool { return b.namespace == "" || b.namespace == namespace }

// Binds reports whether any binding names the user, or one of its groups.
func (p *Policy) Binds(user User) bool {
	return slices.ContainsFunc(p.bindings, func(b binding) bool { return b.names(user) })
}

// Decide reports whether the user may make the request, and why.
func (p *Policy) Decide(user User, r Request) (allowed bool, reason string) {
	if r.isForEveryone() {
		return true, "everyone who is authenticated may"
	} else if why := r.whyNever(); why != "" {
		return false, why
	}
	var hint string
	for _, b := range p.bindings {
		if !b.names(user) {
			continue
		}
		switch matches := slices.ContainsFunc(b.rules, r.Matches); {
		case matches && b.reaches(r.Namespace):
			return true, fmt.Sprintf("allowed by %s of %s %q", b, b.role.Kind, b.role.Name)
		case matches:
			hint = fmt.Sprintf("; %s has one, but counts only in its own namespace", b)
		case b.roleMissing && hint == "":
			hint = fmt.Sprintf("; %s names the %s %q, which is in no file", b, b.role.Kind, b.role.Name)
		}
	}
	return false, "no role that is bound to it has a rule such as " + r.rule() + hint
}

// Rules returns what the user may do in a namespace: the rules of its roles, cut down to reading.
func (p *Policy) Rules(user User, namespace string) []rbacv1.PolicyRule {
	all := slices.Clone(forEveryone)
	for _, b := range p.bindings {
		if !b.names(user) || !b.reaches(namespace) {
			continue
		}
		for _, rule := range b.rules {
			verbs := slices.DeleteFunc(Reading(), func(verb string) bool { return !listed(rule.Verbs, verb) })
			if resources := slices.DeleteFunc(slices.Clone(rule.Resources), isNeverRead); len(verbs) > 0 && len(resources) > 0 {
				all = append(all, rbacv1.PolicyRule{Verbs: verbs, APIGroups: rule.APIGroups, Resources: resources, ResourceNames: rule.ResourceNames})
			}
			if metrics := (Request{Verb: "get", Path: metricsPath}); b.namespace == "" && metrics.Matches(rule) {
				all = append(all, rbacv1.PolicyRule{Verbs: []string{metrics.Verb}, NonResourceURLs: []string{metrics.Path}})
			}
		}
	}
	return all
}

package api

import (
	"time"

	v1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"

	"podherd/agent/internal/status/cache"
)

// Accounts serves service accounts, roles and bindings.
type Accounts struct{ *cache.Accounts }

func (g Accounts) register(r *router) {
	(&resource[*v1.ServiceAccount, *v1.ServiceAccount]{
		kind: v1.SchemeGroupVersion.WithKind("ServiceAccount"), plural: "serviceaccounts", shortNames: []string{"sa"},
		store: g.ServiceAccounts, convert: asStored[*v1.ServiceAccount], columns: plainColumns("Name", "Age"), cells: nameAndAge[*v1.ServiceAccount],
	}).register(r)
	(&resource[*rbacv1.Role, *rbacv1.Role]{
		kind: rbacv1.SchemeGroupVersion.WithKind("Role"), plural: "roles",
		store: g.Roles, convert: asStored[*rbacv1.Role], columns: plainColumns("Name", "Age"), cells: nameAndAge[*rbacv1.Role],
	}).register(r)
	(&resource[*rbacv1.ClusterRole, *rbacv1.ClusterRole]{
		kind: rbacv1.SchemeGroupVersion.WithKind("ClusterRole"), plural: "clusterroles", clusterScoped: true,
		store: g.ClusterRoles, convert: asStored[*rbacv1.ClusterRole], columns: plainColumns("Name", "Age"), cells: nameAndAge[*rbacv1.ClusterRole],
	}).register(r)
	(&resource[*rbacv1.RoleBinding, *rbacv1.RoleBinding]{
		kind: rbacv1.SchemeGroupVersion.WithKind("RoleBinding"), plural: "rolebindings",
		store: g.RoleBindings, convert: asStored[*rbacv1.RoleBinding], columns: plainColumns("Name", "Role", "Age"),
		cells: func(b *rbacv1.RoleBinding, now time.Time) []any { return bindingCells(b, b.RoleRef, now) },
	}).register(r)
	(&resource[*rbacv1.ClusterRoleBinding, *rbacv1.ClusterRoleBinding]{
		kind: rbacv1.SchemeGroupVersion.WithKind("ClusterRoleBinding"), plural: "clusterrolebindings", clusterScoped: true,
		store: g.ClusterRoleBindings, convert: asStored[*rbacv1.ClusterRoleBinding], columns: plainColumns("Name", "Role", "Age"),
		cells: func(b *rbacv1.ClusterRoleBinding, now time.Time) []any { return bindingCells(b, b.RoleRef, now) },
	}).register(r)
}

func nameAndAge[O object](o O, now time.Time) []any {
	return []any{o.GetName(), age(o.GetCreationTimestamp().Time, now)}
}

func bindingCells(b object, role rbacv1.RoleRef, now time.Time) []any {
	return []any{b.GetName(), role.Kind + "/" + role.Name, age(b.GetCreationTimestamp().Time, now)}
}

package cache

import (
	v1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"

	"podherd/agent/internal/desired"
	"podherd/agent/internal/desired/catalog"
	"podherd/agent/internal/desired/rbac"
)

// Accounts has the stores of service accounts, roles and bindings.
type Accounts struct {
	ServiceAccounts     *Store[*v1.ServiceAccount]
	Roles               *Store[*rbacv1.Role]
	RoleBindings        *Store[*rbacv1.RoleBinding]
	ClusterRoles        *Store[*rbacv1.ClusterRole]
	ClusterRoleBindings *Store[*rbacv1.ClusterRoleBinding]
}

// NewAccounts returns stores that are loading until the first [Accounts.Set].
func NewAccounts() *Accounts {
	a := &Accounts{New[*v1.ServiceAccount](), New[*rbacv1.Role](), New[*rbacv1.RoleBinding](), New[*rbacv1.ClusterRole](), New[*rbacv1.ClusterRoleBinding]()}
	for _, store := range a.stores() {
		store.BeginLoading()
	}
	return a
}

func (a *Accounts) stores() []loader {
	return []loader{a.ServiceAccounts, a.Roles, a.RoleBindings, a.ClusterRoles, a.ClusterRoleBindings}
}

// Set replaces all with those among objects.
func (a *Accounts) Set(objects catalog.Catalog) {
	accounts := rbac.ServiceAccounts(objects)
	for _, o := range accounts {
		o.ObjectMeta = desired.ServedMeta(o.ObjectMeta)
	}
	Replace(a.ServiceAccounts, accounts)
	roles := catalog.Identified[rbacv1.Role](objects)
	for _, o := range roles {
		o.ObjectMeta = desired.ServedMeta(o.ObjectMeta)
	}
	Replace(a.Roles, roles)
	clusterRoles := rbac.ClusterRoles(objects)
	for _, o := range clusterRoles {
		o.ObjectMeta = desired.ServedMeta(o.ObjectMeta)
	}
	Replace(a.ClusterRoles, clusterRoles)
	bindings := catalog.Identified[rbacv1.RoleBinding](objects)
	for _, o := range bindings {
		o.ObjectMeta, o.RoleRef.APIGroup = desired.ServedMeta(o.ObjectMeta), rbacv1.GroupName
	}
	Replace(a.RoleBindings, bindings)
	clusterBindings := catalog.Identified[rbacv1.ClusterRoleBinding](objects)
	for _, o := range clusterBindings {
		o.ObjectMeta, o.RoleRef.APIGroup = desired.ServedMeta(o.ObjectMeta), rbacv1.GroupName
	}
	Replace(a.ClusterRoleBindings, clusterBindings)
	endLoading(a.stores())
}

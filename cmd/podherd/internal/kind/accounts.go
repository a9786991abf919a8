package kind

const rbac = "apis/rbac.authorization.k8s.io/v1"

// The kinds that say what pods may read.
var (
	ServiceAccount     = Kind{Plural: "serviceaccounts", Singular: "serviceaccount", Short: "sa", API: core}
	Role               = Kind{Plural: "roles", Singular: "role", API: rbac}
	RoleBinding        = Kind{Plural: "rolebindings", Singular: "rolebinding", API: rbac}
	ClusterRole        = Kind{Plural: "clusterroles", Singular: "clusterrole", API: rbac, ClusterScoped: true}
	ClusterRoleBinding = Kind{Plural: "clusterrolebindings", Singular: "clusterrolebinding", API: rbac, ClusterScoped: true}

	Access = Set{ServiceAccount, Role, RoleBinding, ClusterRole, ClusterRoleBinding}
)

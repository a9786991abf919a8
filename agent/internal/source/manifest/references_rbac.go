package manifest

import (
	"cmp"

	v1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"

	"podherd/agent/internal/desired/rbac"
)

// checkAccess checks what an account or a binding names, and the account of a pod.
func (f *folder) checkAccess(o *located) {
	switch value := o.Value.(type) {
	case *v1.ServiceAccount:
		f.checkPullSecrets(o, "imagePullSecrets", value.ImagePullSecrets)
	case *rbacv1.RoleBinding:
		f.checkBinding(o, value.RoleRef, value.Subjects)
	case *rbacv1.ClusterRoleBinding:
		f.checkBinding(o, value.RoleRef, value.Subjects)
	}
	if o.pod == nil {
		return
	}
	if name, mount := rbac.AccountName(&o.pod.Spec), o.pod.Spec.AutomountServiceAccountToken; name != rbac.DefaultAccount && (mount == nil || *mount) {
		f.find(o, o.template+"spec.serviceAccountName", "ServiceAccount", o.pod.Namespace, name, "the pod still runs, and may read what is bound to that name")
	}
}

func (f *folder) checkBinding(o *located, role rbacv1.RoleRef, subjects []rbacv1.Subject) {
	if role.Kind != "ClusterRole" || !rbac.IsBuiltIn(role.Name) {
		f.find(o, "roleRef.name", role.Kind, o.Value.GetNamespace(), role.Name, "the binding grants nothing")
	}
	for i, subject := range subjects {
		if subject.Kind == rbacv1.ServiceAccountKind && subject.Name != rbac.DefaultAccount {
			namespace := cmp.Or(subject.Namespace, o.Value.GetNamespace())
			f.find(o, item("subjects", i)+".name", subject.Kind, namespace, subject.Name, "the binding counts only for pods that name it in namespace "+namespace)
		}
	}
}

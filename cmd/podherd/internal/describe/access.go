package describe

import (
	"fmt"
	"io"

	v1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Access describes a service account, a role or a binding.
func Access(out io.Writer, object metav1.Object) error {
	w := newWriter()
	w.field("Name", object.GetName())
	w.optional("Namespace", object.GetNamespace())
	w.labelsAndAnnotations(object)
	switch o := object.(type) {
	case *v1.ServiceAccount:
		w.field("Image pull secrets", each(o.ImagePullSecrets, func(ref v1.LocalObjectReference) string { return ref.Name })...)
		w.optional("Automount token", valueOf(o.AutomountServiceAccountToken))
	case *rbacv1.Role:
		w.policyRules(o.Rules)
	case *rbacv1.ClusterRole:
		w.policyRules(o.Rules)
	case *rbacv1.RoleBinding:
		w.binding(o.RoleRef, o.Subjects)
	case *rbacv1.ClusterRoleBinding:
		w.binding(o.RoleRef, o.Subjects)
	}
	return w.flush(out)
}

func (w writer) policyRules(rules []rbacv1.PolicyRule) {
	under := w.section("PolicyRule")
	under.row("Resources", "Non-Resource URLs", "Resource Names", "Verbs")
	for _, rule := range rules {
		for _, group := range rule.APIGroups {
			for _, resource := range rule.Resources {
				if group != "" {
					resource += "." + group
				}
				under.row(resource, "[]", fmt.Sprint(rule.ResourceNames), fmt.Sprint(rule.Verbs))
			}
		}
		if len(rule.NonResourceURLs) > 0 {
			under.row("", fmt.Sprint(rule.NonResourceURLs), "[]", fmt.Sprint(rule.Verbs))
		}
	}
}

func (w writer) binding(role rbacv1.RoleRef, subjects []rbacv1.Subject) {
	w.field("Role", role.Kind+"/"+role.Name)
	under := w.section("Subjects")
	under.row("Kind", "Name", "Namespace")
	for _, subject := range subjects {
		under.row(subject.Kind, subject.Name, subject.Namespace)
	}
}

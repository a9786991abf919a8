package rbac

import (
	"cmp"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podherd/agent/internal/desired/catalog"
	"podherd/agent/internal/desired/defaults"
)

// DefaultAccount is that of a pod which names none. It needs no file.
const DefaultAccount = "default"

// AccountName returns the name of a pod's service account.
func AccountName(spec *v1.PodSpec) string {
	return cmp.Or(spec.ServiceAccountName, spec.DeprecatedServiceAccount, DefaultAccount)
}

// ServiceAccounts returns shallow copies of those of the files, and the default one of each namespace that the files use.
func ServiceAccounts(objects catalog.Catalog) []*v1.ServiceAccount {
	namespaces := map[string]bool{metav1.NamespaceDefault: true}
	for _, e := range objects.All() {
		namespaces[e.Object.GetNamespace()] = true
	}
	all := catalog.Identified[v1.ServiceAccount](objects)
	for namespace := range namespaces {
		if namespace != "" && catalog.Get[*v1.ServiceAccount](objects, namespace, DefaultAccount).Object == nil {
			account := &v1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: DefaultAccount}}
			account.SetGroupVersionKind(v1.SchemeGroupVersion.WithKind("ServiceAccount"))
			catalog.Identify(account, time.Time{})
			all = append(all, account)
		}
	}
	return all
}

// AccountOf returns what a pod, as written, gets from its service account. An account without a file has no settings.
func (p *Policy) AccountOf(written *v1.Pod, objects catalog.Catalog) (given defaults.Account) {
	name := AccountName(&written.Spec)
	account := cmp.Or(catalog.Get[*v1.ServiceAccount](objects, written.Namespace, name).Object, &v1.ServiceAccount{})
	if asked := cmp.Or(written.Spec.AutomountServiceAccountToken, account.AutomountServiceAccountToken); asked != nil {
		given.Token = *asked
	} else {
		given.Token = name != DefaultAccount || p.Binds(AccountUser(written.Namespace, name))
	}
	given.Token = given.Token || defaults.HasTokenVolume(written) // which gives way to the node's own
	if len(written.Spec.ImagePullSecrets) == 0 {
		given.PullSecrets = account.ImagePullSecrets
	}
	return given
}

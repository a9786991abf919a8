package manifest

import (
	v1 "k8s.io/api/core/v1"

	"podherd/agent/internal/source/manifest/document"
)

const tokenless = "the pod will get no API token, as " + noAPI

// judgeAccount warns a pod that expects an API token. A cluster gives one to
// every pod, so only asking for it, or for an account of one's own, counts.
func judgeAccount(r *report, path string, written *v1.PodSpec) {
	field, account := path+".serviceAccountName", written.ServiceAccountName
	if account == "" {
		field, account = path+".serviceAccount", written.DeprecatedServiceAccount
	}
	switch mount := written.AutomountServiceAccountToken; {
	case mount != nil && *mount:
		r.warn(path+".automountServiceAccountToken", "%s", tokenless)
	case account == "" || account == "default":
	case mount == nil:
		r.warn(field, "%s; if it needs none, set automountServiceAccountToken: false", tokenless)
	default:
		r.note(field, "has no effect: %s", noAPI)
	}
}

// warnOfAccountLogins is about the one part of a ServiceAccount that pods here would miss.
func warnOfAccountLogins(r *report, doc document.Document) {
	var account struct {
		Logins []document.Document `json:"imagePullSecrets"`
	}
	if lines, _ := document.Peek(doc, &account); len(account.Logins) > 0 {
		(&report{parser: r.parser, lines: lines}).warn("imagePullSecrets", "pods will not get these secrets; list them in each pod's imagePullSecrets")
	}
}

package manifest

import (
	v1 "k8s.io/api/core/v1"

	"podherd/agent/internal/desired/defaults"
	"podherd/agent/internal/source/manifest/document"
)

func checkPod(r *report, written *v1.Pod) {
	validateMetadata(r, &written.ObjectMeta)
	checkPodSpec(r, "spec", written)
	checkSize(r, "spec", &v1.PodTemplateSpec{ObjectMeta: written.ObjectMeta, Spec: written.Spec}, nil, "spec", 1)
	validateRestartOnChange(r, "metadata.annotations", written.Annotations)
	noteExported(r, written)
}

// checkPodSpec checks the spec of a pod or a template, and returns it with its defaults.
func checkPodSpec(r *report, path string, written *v1.Pod) *v1.PodSpec {
	spec := &defaults.Pod(written).Spec
	validateSpec(r, path, spec)
	checkPodFields(r, path, canonical(written))
	checkServiceAccount(r, path, &written.Spec)
	return spec
}

// noteExported is about what a cluster adds to a pod, and "kubectl get -o yaml" then prints.
func noteExported(r *report, written *v1.Pod) {
	if defaults.WasScheduled(written) {
		r.note("spec.nodeName", "has no effect: it was set by the cluster that this pod was exported from")
	}
	if defaults.HasTokenVolume(written) {
		r.note(item("spec.volumes", len(written.Spec.Volumes)-1), "is not mounted: %s", noAPI)
	}
}

const noTokenMessage = "the pod will get no API token, as " + noAPI

// checkServiceAccount warns a pod that expects an API token. A cluster gives one to
// every pod, so only asking for it, or for an account of one's own, counts.
func checkServiceAccount(r *report, path string, written *v1.PodSpec) {
	field, account := path+".serviceAccountName", written.ServiceAccountName
	if account == "" {
		field, account = path+".serviceAccount", written.DeprecatedServiceAccount
	}
	switch mount := written.AutomountServiceAccountToken; {
	case mount != nil && *mount:
		r.warn(path+".automountServiceAccountToken", "%s", noTokenMessage)
	case account == "" || account == "default":
	case mount == nil:
		r.warn(field, "%s; if it needs none, set automountServiceAccountToken: false", noTokenMessage)
	default:
		r.note(field, "has no effect: %s", noAPI)
	}
}

// warnOfAccountPullSecrets covers the one part of a ServiceAccount that pods here would miss.
func warnOfAccountPullSecrets(r *report, doc document.Document) {
	var account struct {
		PullSecrets []document.Document `json:"imagePullSecrets"`
	}
	if lines, _ := document.Peek(doc, &account); len(account.PullSecrets) > 0 {
		(&report{parser: r.parser, lines: lines}).warn("imagePullSecrets", "pods will not get these secrets; list them in each pod's imagePullSecrets")
	}
}

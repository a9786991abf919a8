package manifest

import (
	v1 "k8s.io/api/core/v1"

	"podherd/agent/internal/desired/defaults"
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
	return spec
}

// noteExported is about what a cluster adds to a pod, and "kubectl get -o yaml" then prints.
func noteExported(r *report, written *v1.Pod) {
	if defaults.WasScheduled(written) {
		r.note("spec.nodeName", "has no effect: it was set by the cluster that this pod was exported from")
	}
	if defaults.HasTokenVolume(written) {
		r.note(item("spec.volumes", len(written.Spec.Volumes)-1), "gives way to this node's own volume with a token")
	}
}

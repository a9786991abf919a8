package manifest

import (
	v1 "k8s.io/api/core/v1"

	"podherd/agent/internal/desired/defaults"
)

func noteExported(r *report, written *v1.Pod) {
	if defaults.WasScheduled(written) {
		r.note("spec.nodeName", "has no effect: it was set by the cluster that this pod was exported from")
	}
	if defaults.HasTokenVolume(written) {
		r.note(item("spec.volumes", len(written.Spec.Volumes)-1), "is not mounted: %s", noAPI)
	}
}

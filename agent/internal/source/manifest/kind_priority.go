package manifest

import (
	"strings"

	schedulingv1 "k8s.io/api/scheduling/v1"
)

func isBuiltInPriorityClass(name string) bool {
	return name == "system-node-critical" || name == "system-cluster-critical"
}

func checkPriorityClass(r *report, written *schedulingv1.PriorityClass) {
	validateMetadata(r, &written.ObjectMeta)
	const highest = 1_000_000_000
	switch {
	case isBuiltInPriorityClass(written.Name):
		r.note("metadata.name", "has no effect: this class is built in")
	case strings.HasPrefix(written.Name, "system-"):
		r.fail("metadata.name", `names that begin with "system-" are reserved`)
	case written.Value > highest:
		r.fail("value", "must be at most %d, not %d", highest, written.Value)
	}
	oneOf(r, "preemptionPolicy", written.PreemptionPolicy, "PreemptLowerPriority", "Never")
}

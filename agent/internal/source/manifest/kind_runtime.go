package manifest

import (
	"maps"
	"slices"

	nodev1 "k8s.io/api/node/v1"
)

func checkRuntimeClass(r *report, written *nodev1.RuntimeClass) {
	validateMetadata(r, &written.ObjectMeta)
	r.name("handler", written.Handler, dnsLabel)
	if overhead := written.Overhead; overhead != nil {
		for _, name := range slices.Sorted(maps.Keys(overhead.PodFixed)) {
			validateQuantity(r, "overhead.podFixed["+string(name)+"]", name, overhead.PodFixed)
		}
		refuseDevices(r, "overhead.podFixed", overhead.PodFixed)
	}
	if scheduling := written.Scheduling; scheduling != nil {
		validateLabels(r, "scheduling.nodeSelector", scheduling.NodeSelector)
		validateTolerations(r, "scheduling.tolerations", scheduling.Tolerations)
	}
}

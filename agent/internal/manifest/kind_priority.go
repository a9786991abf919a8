package manifest

import schedulingv1 "k8s.io/api/scheduling/v1"

func checkPriorityClass(r *report, written *schedulingv1.PriorityClass) {
	validateMetadata(r, &written.ObjectMeta)
}

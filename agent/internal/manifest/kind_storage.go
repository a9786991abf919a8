package manifest

import v1 "k8s.io/api/core/v1"

func checkClaim(r *report, written *v1.PersistentVolumeClaim) {
	validateMetadata(r, &written.ObjectMeta)
}

func checkPersistentVolume(r *report, written *v1.PersistentVolume) {
	validateMetadata(r, &written.ObjectMeta)
}

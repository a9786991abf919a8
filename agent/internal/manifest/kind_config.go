package manifest

import v1 "k8s.io/api/core/v1"

func checkConfigMap(r *report, written *v1.ConfigMap) {
	validateMetadata(r, &written.ObjectMeta)
}

func checkSecret(r *report, written *v1.Secret) {
	validateMetadata(r, &written.ObjectMeta)
	for key, value := range written.StringData {
		if written.Data == nil {
			written.Data = map[string][]byte{}
		}
		written.Data[key] = []byte(value)
	}
	written.StringData = nil
}

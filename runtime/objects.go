package runtime

import v1 "k8s.io/api/core/v1"

// Objects finds what pods refer to. Each function returns nil for an object
// that does not exist, and must not block. The runtime changes no object.
type Objects struct {
	ConfigMap func(namespace, name string) *v1.ConfigMap
	// Secret's result has its stringData merged into Data.
	Secret func(namespace, name string) *v1.Secret
}

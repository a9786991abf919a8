package agent

import (
	v1 "k8s.io/api/core/v1"

	"podherd/agent/internal/catalog"
	"podherd/runtime"
)

// catalog returns the objects that are in force.
func (n *node) catalog() catalog.Catalog {
	if snapshot := n.snapshot.Load(); snapshot != nil {
		return snapshot.Objects
	}
	return catalog.Catalog{}
}

// objects lets the runtime look up what pods refer to.
func (n *node) objects() runtime.Objects {
	return runtime.Objects{
		ConfigMap: func(namespace, name string) *v1.ConfigMap {
			return catalog.Get[*v1.ConfigMap](n.catalog(), namespace, name).Object
		},
		Secret: func(namespace, name string) *v1.Secret {
			return catalog.Get[*v1.Secret](n.catalog(), namespace, name).Object
		},
	}
}

package api

import (
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"podherd/agent/internal/status/cache"
)

// NoCustomResources serves an empty list of CustomResourceDefinitions. Clients such as k9s ask for it until they get one.
type NoCustomResources struct{}

func (NoCustomResources) register(r *router) {
	type definition = *metav1.PartialObjectMetadata
	(&resource[definition, definition]{
		kind:   schema.GroupVersionKind{Group: "apiextensions.k8s.io", Version: "v1", Kind: "CustomResourceDefinition"},
		plural: "customresourcedefinitions", shortNames: []string{"crd", "crds"}, clusterScoped: true,
		store: cache.New[definition](), convert: asStored[definition],
		columns: plainColumns("Name"), cells: func(d definition, _ time.Time) []any { return []any{d.Name} },
	}).register(r)
}

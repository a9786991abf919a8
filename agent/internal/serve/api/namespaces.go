package api

import (
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podherd/agent/internal/status/cache"
)

// Namespaces serves those that files declare, and those that a served object of any kind is in.
type Namespaces struct {
	Store *cache.Namespaces
	// Created is when the machine was set up. It counts for every namespace.
	Created metav1.Time
}

func (g Namespaces) register(r *router) {
	r.namespaces = g.Store
	(&resource[*v1.Namespace, *v1.Namespace]{
		kind: v1.SchemeGroupVersion.WithKind("Namespace"), plural: "namespaces", shortNames: []string{"ns"}, clusterScoped: true,
		store: g.Store.Store,
		convert: func(stored *v1.Namespace) *v1.Namespace {
			served := *stored
			served.UID, served.CreationTimestamp = stableUID("namespace", stored.Name), g.Created
			return &served
		},
		fields:  map[string]func(*v1.Namespace) string{"status.phase": func(n *v1.Namespace) string { return string(n.Status.Phase) }},
		columns: plainColumns("Name", "Status", "Age"),
		cells: func(n *v1.Namespace, now time.Time) []any {
			return []any{n.Name, n.Status.Phase, age(n.CreationTimestamp.Time, now)}
		},
	}).register(r)
}

// countNamespaces is called once every kind is registered.
func (r *router) countNamespaces() {
	if r.namespaces == nil {
		return
	}
	for _, countIn := range r.namespaced {
		countIn(r.namespaces)
	}
}

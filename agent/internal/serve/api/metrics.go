package api

import (
	"net/http"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// KubeletVersion is the one that the served Node shows.
const KubeletVersion = gitVersion

// Metrics serves Prometheus' documents where a cluster has them.
type Metrics struct {
	// Objects is the API server's own page, and NodePages are the kubelet's, by path.
	Objects   http.Handler
	NodeName  string
	NodePages map[string]http.Handler
}

func (g Metrics) register(r *router) {
	r.handle(http.MethodGet, "/metrics", func(w http.ResponseWriter, req *http.Request) error {
		g.Objects.ServeHTTP(w, req)
		return nil
	})
	for path, page := range g.NodePages {
		r.handle(http.MethodGet, "/api/v1/nodes/{name}/proxy"+path, func(w http.ResponseWriter, req *http.Request) error {
			if name := req.PathValue("name"); name != g.NodeName && name != g.NodeName+":10250" {
				return apierrors.NewNotFound(v1.Resource("nodes"), name)
			}
			page.ServeHTTP(w, req)
			return nil
		})
	}
}

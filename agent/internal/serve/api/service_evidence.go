package api

import (
	"net/http"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"podherd/agent/internal/status/cache"
	"podherd/internal/apitypes"
)

// ServiceEvidence serves what "why" reads of a Service and its pods, beyond the objects.
type ServiceEvidence struct {
	*cache.Objects
	Listeners func(*v1.Pod) ([]apitypes.Listener, error)
	// Locate returns the lines of the fields of the object at a file and line.
	Locate func(source, name string) map[string]int
}

func (g ServiceEvidence) register(r *router) {
	const namespace = podherdAPI + "/namespaces/{namespace}"
	r.handle(http.MethodGet, namespace+"/pods/{name}/listeners", g.serveListeners)
	r.handle(http.MethodGet, namespace+"/services/{name}/source", func(w http.ResponseWriter, req *http.Request) error {
		service, ok := g.Services.Get(req.PathValue("namespace"), req.PathValue("name"))
		if !ok {
			return apierrors.NewNotFound(v1.Resource("services"), req.PathValue("name"))
		}
		place := r.manifests.Objects().SourceOf(service)
		writeJSON(w, http.StatusOK, apitypes.Source{Place: place, Lines: g.Locate(place, service.Name)})
		return nil
	})
}

func (g ServiceEvidence) serveListeners(w http.ResponseWriter, r *http.Request) error {
	pod, ok := g.Pods.Get(r.PathValue("namespace"), r.PathValue("name"))
	if !ok {
		return apierrors.NewNotFound(v1.Resource("pods"), r.PathValue("name"))
	}
	found, err := g.Listeners(pod)
	if err != nil {
		return apitypes.Conflict("cannot look into the pod's network: " + err.Error())
	}
	writeJSON(w, http.StatusOK, struct {
		Items []apitypes.Listener `json:"items"`
	}{append([]apitypes.Listener{}, found...)})
	return nil
}

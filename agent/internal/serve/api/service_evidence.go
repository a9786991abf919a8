package api

import (
	"net/http"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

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
	r.handle(http.MethodGet, podherdAPI+"/namespaces/{namespace}/pods/{name}/listeners", g.serveListeners)
	serveSource(r, v1.Resource("services"), g.Services, g.Locate)
}

// serveSource says where each object of a kind is written.
func serveSource[T storedObject[T]](r *router, kind schema.GroupResource, store *cache.Store[T], locate func(source, name string) map[string]int) {
	r.handle(http.MethodGet, podherdAPI+"/namespaces/{namespace}/"+kind.Resource+"/{name}/source", func(w http.ResponseWriter, req *http.Request) error {
		obj, ok := store.Get(req.PathValue("namespace"), req.PathValue("name"))
		if !ok {
			return apierrors.NewNotFound(kind, req.PathValue("name"))
		}
		place := r.manifests.Objects().SourceOf(obj)
		writeJSON(w, http.StatusOK, apitypes.Source{Place: place, Lines: locate(place, obj.GetName())})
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

package api

import (
	"context"
	"net/http"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podherd/agent/internal/status/cache"
	"podherd/agent/internal/status/timeline"
)

// RemovedPods are the pods that went last. Their logs can still be read.
type RemovedPods interface {
	// Get returns the last state of the pod that went last under a name, or nil.
	Get(namespace, name string) *v1.Pod
	Names(namespace string) []string
}

// Histories serves what "why" and "timeline" read, also of pods that have gone.
type Histories struct {
	Pods    *cache.Store[*v1.Pod]
	Removed RemovedPods
	History func(context.Context, *v1.Pod) (timeline.History, error)
}

func (h Histories) register(r *router) {
	const namespace = podherdAPI + "/namespaces/{namespace}"
	r.handle(http.MethodGet, namespace+"/departedpods", h.serveAllRemoved)
	r.handle(http.MethodGet, namespace+"/departedpods/{name}", h.serveRemoved)
	r.handle(http.MethodGet, namespace+"/histories/{name}", h.serveHistory)
}

// serveHistory falls back on the pod that went last under the name; "previous" asks for that one.
func (h Histories) serveHistory(w http.ResponseWriter, r *http.Request) error {
	p := paramsOf(r)
	previous := p.flag("previous")
	if p.err != nil {
		return p.err
	}
	namespace, name := r.PathValue("namespace"), r.PathValue("name")
	pod, present := h.Pods.Get(namespace, name)
	if present = present && !previous; !present {
		if pod = h.Removed.Get(namespace, name); pod == nil {
			return apierrors.NewNotFound(v1.Resource("pods"), name)
		}
	}
	found, err := h.History(r.Context(), servedPod(pod))
	if err != nil {
		return err
	}
	found.Gone = !present
	writeJSON(w, http.StatusOK, found)
	return nil
}

func (h Histories) serveAllRemoved(w http.ResponseWriter, r *http.Request) error {
	w.Header().Set("Content-Type", "application/json")
	list := beginList(w, listHead{TypeMeta: metav1.TypeMeta{Kind: "PodList", APIVersion: "v1"}}, "items")
	for _, name := range h.Removed.Names(r.PathValue("namespace")) {
		if pod := h.Removed.Get(r.PathValue("namespace"), name); pod != nil {
			list.add(servedPod(pod))
		}
	}
	list.end()
	return nil
}

// serveRemoved has a path of its own because clients that wait for a pod to
// go expect a 404 on the usual one.
func (h Histories) serveRemoved(w http.ResponseWriter, r *http.Request) error {
	pod := h.Removed.Get(r.PathValue("namespace"), r.PathValue("name"))
	if pod == nil {
		return apierrors.NewNotFound(v1.Resource("pods"), r.PathValue("name"))
	}
	writeJSON(w, http.StatusOK, servedPod(pod))
	return nil
}

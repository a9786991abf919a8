package api

import (
	"net/http"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// serveHistory falls back on the pod that went last under the name; "previous" asks for that one.
func (cfg *Config) serveHistory(w http.ResponseWriter, r *http.Request) error {
	p := paramsOf(r)
	previous := p.flag("previous")
	if p.err != nil {
		return p.err
	}
	namespace, name := r.PathValue("namespace"), r.PathValue("name")
	pod, present := cfg.Pods.Get(namespace, name)
	if present = present && !previous; !present {
		if pod = cfg.Departed(namespace, name); pod == nil {
			return apierrors.NewNotFound(v1.Resource("pods"), name)
		}
	}
	found, err := cfg.History(r.Context(), showPod(pod))
	if err != nil {
		return err
	}
	found.Gone = !present
	writeJSON(w, http.StatusOK, found)
	return nil
}

func (cfg *Config) serveAllDeparted(w http.ResponseWriter, r *http.Request) error {
	w.Header().Set("Content-Type", "application/json")
	list := beginList(w, listHead{TypeMeta: metav1.TypeMeta{Kind: "PodList", APIVersion: "v1"}}, "items")
	for _, name := range cfg.DepartedNames(r.PathValue("namespace")) {
		if pod := cfg.Departed(r.PathValue("namespace"), name); pod != nil {
			list.add(showPod(pod))
		}
	}
	list.end()
	return nil
}

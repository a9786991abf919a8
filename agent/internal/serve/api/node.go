package api

import (
	"net/http"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podherd/internal/apitypes"
)

type manifestList struct {
	metav1.TypeMeta `json:",inline"`
	Folder          string                  `json:"folder,omitempty"`
	Items           []apitypes.ManifestFile `json:"items"`
}

func (cfg *Config) serveManifests(w http.ResponseWriter, _ *http.Request) error {
	writeJSON(w, http.StatusOK, manifestList{
		TypeMeta: metav1.TypeMeta{Kind: "ManifestList", APIVersion: "podherd/v1"},
		Folder:   cfg.ManifestDir,
		Items:    append([]apitypes.ManifestFile{}, cfg.Manifests()...),
	})
	return nil
}

// serveDeparted has a path of its own because clients that wait for a pod to
// go expect a 404 on the usual one.
func (cfg *Config) serveDeparted(w http.ResponseWriter, r *http.Request) error {
	pod := cfg.Departed(r.PathValue("namespace"), r.PathValue("name"))
	if pod == nil {
		return apierrors.NewNotFound(v1.Resource("pods"), r.PathValue("name"))
	}
	writeJSON(w, http.StatusOK, showPod(pod))
	return nil
}

// action answers with a Status once do has returned.
func action(do func() error) handler {
	return func(w http.ResponseWriter, _ *http.Request) error {
		if err := do(); err != nil {
			return err
		}
		writeJSON(w, http.StatusOK, metav1.Status{TypeMeta: statusType, Status: metav1.StatusSuccess, Code: http.StatusOK})
		return nil
	}
}

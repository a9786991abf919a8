package api

import (
	"context"
	"net/http"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podherd/agent/internal/desired/catalog"
	"podherd/internal/apitypes"
)

// Manifests serves the state of each file in the manifest folder, and what new files would change.
type Manifests struct {
	Dir   string
	Files func() []apitypes.ManifestFile
	// Joined says that the node also has pods from a cluster.
	Joined bool
	// Objects are the current ones, each with its file and line.
	Objects func() catalog.Catalog
	// Plan fails if the agent would refuse one of the files.
	Plan func(context.Context, []apitypes.File) ([]apitypes.Change, error)
}

func (m Manifests) register(r *router) {
	r.handle(http.MethodGet, podherdAPI+"/manifests", m.serveManifests)
	r.handle(http.MethodPost, podherdAPI+"/plan", m.servePlan)
}

type manifestList struct {
	metav1.TypeMeta `json:",inline"`
	Folder          string                  `json:"folder,omitempty"`
	Items           []apitypes.ManifestFile `json:"items"`
}

func (m Manifests) serveManifests(w http.ResponseWriter, _ *http.Request) error {
	writeJSON(w, http.StatusOK, manifestList{
		TypeMeta: metav1.TypeMeta{Kind: "ManifestList", APIVersion: "podherd/v1"},
		Folder:   m.Dir,
		Items:    append([]apitypes.ManifestFile{}, m.Files()...),
	})
	return nil
}

const maxPlanRequest = 64 << 20

type changeList struct {
	metav1.TypeMeta `json:",inline"`
	Items           []apitypes.Change `json:"items"`
}

// servePlan changes nothing. Once the files are in place, an answer of only
// "unchanged" says that the agent has acted on them.
func (m Manifests) servePlan(w http.ResponseWriter, r *http.Request) error {
	files, err := readFiles[[]apitypes.File](w, r)
	if err != nil {
		return err
	}
	changes, err := m.Plan(r.Context(), files)
	if err != nil {
		return apitypes.Conflict(err.Error())
	}
	writeJSON(w, http.StatusOK, changeList{metav1.TypeMeta{Kind: "ChangeList", APIVersion: "podherd/v1"}, append([]apitypes.Change{}, changes...)})
	return nil
}

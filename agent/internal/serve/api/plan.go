package api

import (
	"encoding/json"
	"net/http"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podherd/agent/internal/source/plan"
	"podherd/internal/apitypes"
)

const maxPlanRequest = 64 << 20

type changeList struct {
	metav1.TypeMeta `json:",inline"`
	Items           []apitypes.Change `json:"items"`
}

// servePlan changes nothing. Once the files are in place, an answer of only
// "unchanged" says that the agent has acted on them.
func (cfg *Config) servePlan(w http.ResponseWriter, r *http.Request) error {
	var files []apitypes.File
	if err := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxPlanRequest)).Decode(&files); err != nil {
		return badRequest("cannot read the files (the limit is %d MiB in all): %v", maxPlanRequest*3/4>>20, err)
	}
	changes, err := plan.Of(files, cfg.Workloads.Objects())
	if err != nil {
		return failure(http.StatusConflict, metav1.StatusReasonConflict, err.Error())
	}
	writeJSON(w, http.StatusOK, changeList{metav1.TypeMeta{Kind: "ChangeList", APIVersion: "podherd/v1"}, append([]apitypes.Change{}, changes...)})
	return nil
}

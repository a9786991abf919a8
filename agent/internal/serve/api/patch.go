package api

import (
	"bytes"
	"encoding/json"
	"errors"
	"maps"
	"mime"
	"net/http"
	"slices"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	"podherd/internal/apitypes"
)

const maxPatchSteps = 100

// A few "copy" steps could otherwise double a document until memory runs out.
func init() { jsonpatch.AccumulatedCopySizeLimit = maxBody }

// applyPatch hands the result of a patch to the resource's hook. One that gives
// no valid object cannot be among the few that a hook allows.
func (k *resource[S, O]) applyPatch(r *http.Request, current O, body []byte) (O, error) {
	before, after, err := patched(r, current, body)
	switch {
	case apierrors.IsConflict(err):
		return current, err
	case err != nil:
		return current, errContradictsFile
	case r.URL.Query().Has("dryRun"):
		return current, badRequest("a dry run of a patch is not supported")
	}
	return k.patch(r.Context(), before, after)
}

// patched returns private copies of an object before and after a patch. Both
// have been through JSON, so they differ only by what the patch did.
func patched[O object](r *http.Request, current O, patch []byte) (before, after O, err error) {
	old, err := json.Marshal(current)
	if err != nil {
		return before, after, err
	}
	media, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type"))
	text, err := patchDocument(types.PatchType(media), old, patch)
	if err == nil {
		strict := json.NewDecoder(bytes.NewReader(text))
		strict.DisallowUnknownFields()
		err = errors.Join(json.Unmarshal(old, &before), strict.Decode(&after))
	}
	switch {
	case err != nil:
		return before, after, badRequest("invalid patch: %v", err)
	case bytes.Equal(bytes.TrimSpace(text), []byte("null")):
		return before, after, badRequest("invalid patch: it leaves no object")
	case after.GetResourceVersion() != before.GetResourceVersion():
		return before, after, apitypes.Conflict("the object has been modified; read it and try again")
	}
	return before, after, nil
}

func patchDocument(kind types.PatchType, document, patch []byte) ([]byte, error) {
	switch kind {
	case types.JSONPatchType:
		steps, err := jsonpatch.DecodePatch(patch)
		if err != nil {
			return nil, err
		} else if len(steps) > maxPatchSteps {
			return nil, errors.New("it has more than 100 steps")
		}
		return steps.Apply(document)
	case types.StrategicMergePatchType:
		plain, err := mergeConditions(document, patch)
		if err != nil {
			return nil, err
		}
		return jsonpatch.MergePatch(document, plain)
	case types.MergePatchType:
		return jsonpatch.MergePatch(document, patch)
	default:
		return nil, errors.New("its type must be strategic, merge or json")
	}
}

type jsonObject = map[string]json.RawMessage

// mergeConditions turns a strategic merge patch into a plain one. The two
// differ only in lists, and status.conditions is the only list that may change.
func mergeConditions(document, patch []byte) ([]byte, error) {
	var has, wants struct {
		Status struct {
			Conditions []jsonObject `json:"conditions"`
		} `json:"status"`
	}
	var top, status jsonObject
	if err := errors.Join(json.Unmarshal(document, &has), json.Unmarshal(patch, &wants)); err != nil || wants.Status.Conditions == nil {
		return patch, err
	}
	if len(wants.Status.Conditions) > maxPatchSteps {
		return nil, errors.New("it has more than 100 conditions")
	}
	if err := json.Unmarshal(patch, &top); err != nil {
		return nil, err
	}
	if err := json.Unmarshal(top["status"], &status); err != nil {
		return nil, err
	}
	merged := has.Status.Conditions
	for _, change := range wants.Status.Conditions {
		same := func(c jsonObject) bool { return bytes.Equal(c["type"], change["type"]) }
		switch i := slices.IndexFunc(merged, same); {
		case string(change["$patch"]) == `"delete"`:
			merged = slices.DeleteFunc(merged, same)
		case i >= 0 && merged[i] != nil:
			maps.Copy(merged[i], change)
		default:
			merged = append(merged, change)
		}
	}
	delete(status, "$setElementOrder/conditions")
	// Neither can fail on what was just decoded.
	status["conditions"], _ = json.Marshal(merged)
	top["status"], _ = json.Marshal(status)
	return json.Marshal(top)
}

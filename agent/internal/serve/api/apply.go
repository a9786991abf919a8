package api

import (
	"encoding/json"
	"net/http"

	"podherd/internal/apitypes"
)

// Apply lets a client write files into the manifest folder, and go back to their earlier versions.
type Apply struct {
	Folder interface {
		Review([]apitypes.Draft) ([]apitypes.Review, error)
		History(path string) ([]apitypes.Version, error)
		Begin(atomic bool) (apitypes.Turn, error)
		Renew(id string) error
		Commit(id string, commit apitypes.Commit) error
		End(id string, undo bool) (apitypes.Turn, error)
	}
}

func (a Apply) register(r *router) {
	const root = podherdAPI + "/apply"
	r.handle(http.MethodPost, root+"/review", a.serveReview)
	r.handle(http.MethodGet, root+"/history", a.serveHistory)
	r.handle(http.MethodPost, root+"/turns", a.serveBegin)
	r.handle(http.MethodPost, root+"/turns/{id}/renew", a.serveRenew)
	r.handle(http.MethodPost, root+"/turns/{id}/commit", a.serveCommit)
	r.handle(http.MethodPost, root+"/turns/{id}/end", a.serveEnd)
}

type itemList[T any] struct {
	Items []T `json:"items"`
}

// readFiles decodes a body that holds files.
func readFiles[T any](w http.ResponseWriter, r *http.Request) (body T, err error) {
	if err := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxPlanRequest)).Decode(&body); err != nil {
		return body, badRequest("cannot read the files (the limit is %d MiB in all): %v", maxPlanRequest*3/4>>20, err)
	}
	return body, nil
}

func writeUnless[T any](err error, w http.ResponseWriter, body T) error {
	if err == nil {
		writeJSON(w, http.StatusOK, body)
	}
	return err
}

func (a Apply) serveReview(w http.ResponseWriter, r *http.Request) error {
	drafts, err := readFiles[[]apitypes.Draft](w, r)
	if err != nil {
		return err
	}
	reviews, err := a.Folder.Review(drafts)
	return writeUnless(err, w, itemList[apitypes.Review]{reviews})
}

func (a Apply) serveHistory(w http.ResponseWriter, r *http.Request) error {
	versions, err := a.Folder.History(r.URL.Query().Get("file"))
	return writeUnless(err, w, itemList[apitypes.Version]{append([]apitypes.Version{}, versions...)})
}

func (a Apply) serveBegin(w http.ResponseWriter, r *http.Request) error {
	p := paramsOf(r)
	atomic := p.flag("atomic")
	if p.err != nil {
		return p.err
	}
	turn, err := a.Folder.Begin(atomic)
	return writeUnless(err, w, turn)
}

func (a Apply) serveRenew(w http.ResponseWriter, r *http.Request) error {
	return writeUnless(a.Folder.Renew(r.PathValue("id")), w, struct{}{})
}

func (a Apply) serveCommit(w http.ResponseWriter, r *http.Request) error {
	commit, err := readFiles[apitypes.Commit](w, r)
	if err != nil {
		return err
	}
	return writeUnless(a.Folder.Commit(r.PathValue("id"), commit), w, struct{}{})
}

func (a Apply) serveEnd(w http.ResponseWriter, r *http.Request) error {
	p := paramsOf(r)
	undo := p.flag("undo")
	if p.err != nil {
		return p.err
	}
	turn, err := a.Folder.End(r.PathValue("id"), undo)
	return writeUnless(err, w, turn)
}

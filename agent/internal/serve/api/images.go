package api

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podherd/internal/apitypes"
	"podherd/runtime"
)

// Images serves the image commands.
type Images struct{ Store ImageStore }

// ImageStore is the node's images.
type ImageStore interface {
	Images(ctx context.Context) ([]runtime.Image, error)
	PullImage(ctx context.Context, name string, progress *runtime.PullProgress) (runtime.Image, error)
	ImportImages(ctx context.Context, archive io.Reader) ([]runtime.Image, error)
	RemoveImage(ctx context.Context, name string) (runtime.Image, error)
	PruneImages(ctx context.Context, imported bool) ([]runtime.Image, error)
}

// PullReport is one line of the answer to a pull. The last has Image or Error.
type PullReport struct {
	Done  int64          `json:"done"`
	Total int64          `json:"total"`
	Image *runtime.Image `json:"image,omitempty"`
	Error string         `json:"error,omitempty"`
}

const pullReportEvery = 200 * time.Millisecond

// register takes names from the query, since they hold slashes.
func (g Images) register(r *router) {
	const path = podherdAPI + "/images"
	r.handle(http.MethodGet, path, imageList(func(r *http.Request, _ *params) ([]runtime.Image, error) {
		return g.Store.Images(r.Context())
	}))
	r.handle(http.MethodDelete, path, imageList(func(r *http.Request, p *params) ([]runtime.Image, error) {
		name := imageName(p)
		if p.err != nil {
			return nil, p.err
		}
		removed, err := g.Store.RemoveImage(r.Context(), name)
		return []runtime.Image{removed}, err
	}))
	r.handle(http.MethodPost, path+"/import", imageList(func(r *http.Request, _ *params) ([]runtime.Image, error) {
		return g.Store.ImportImages(r.Context(), r.Body)
	}))
	r.handle(http.MethodPost, path+"/prune", imageList(func(r *http.Request, p *params) ([]runtime.Image, error) {
		imported := p.flag("imported")
		if p.err != nil {
			return nil, p.err
		}
		return g.Store.PruneImages(r.Context(), imported)
	}))
	r.handle(http.MethodPost, path+"/pull", g.servePull)
}

func imageName(p *params) string {
	if p.Get("name") == "" {
		p.refuse("the name of an image is required")
	}
	return p.Get("name")
}

// imageList answers with the images that do has found or acted on.
func imageList(do func(*http.Request, *params) ([]runtime.Image, error)) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		images, err := do(r, paramsOf(r))
		switch {
		case errors.Is(err, runtime.ErrImageInvalid):
			return badRequest("%v", err)
		case errors.Is(err, runtime.ErrImageNotFound):
			return apitypes.NotFound(err.Error())
		case errors.Is(err, runtime.ErrImageInUse):
			return apitypes.Conflict(err.Error())
		case err != nil:
			return err
		}
		writeJSON(w, http.StatusOK, struct {
			metav1.TypeMeta `json:",inline"`
			Items           []runtime.Image `json:"items"`
		}{metav1.TypeMeta{Kind: "ImageList", APIVersion: "podherd/v1"}, append([]runtime.Image{}, images...)})
		return nil
	}
}

func (g Images) servePull(w http.ResponseWriter, r *http.Request) error {
	p := paramsOf(r)
	name := imageName(p)
	if p.err != nil {
		return p.err
	}
	var progress runtime.PullProgress
	ended := make(chan PullReport)
	go func() {
		if image, err := g.Store.PullImage(r.Context(), name, &progress); err != nil {
			ended <- PullReport{Error: err.Error()}
		} else {
			ended <- PullReport{Image: &image}
		}
	}()
	w.Header().Set("Content-Type", "application/json")
	tick := time.NewTicker(pullReportEvery)
	defer tick.Stop()
	for last := false; !last; {
		var report PullReport
		select {
		case <-tick.C:
		case report = <-ended:
			last = true
		}
		report.Done, report.Total = progress.Bytes()
		_ = json.NewEncoder(w).Encode(report) // a client that has left ends the pull
		_ = http.NewResponseController(w).Flush()
	}
	return nil
}

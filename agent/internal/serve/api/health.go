package api

import (
	"context"
	"io"
	"net/http"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podherd/agent/internal/status/cache"
)

// loadTimeout is how long a request waits for its kind to be loaded.
const loadTimeout = 5 * time.Second

// errLoading has clients try again. An empty list would have a controller drop all that it serves.
var errLoading = func() error {
	err := apierrors.NewServiceUnavailable("the agent has not yet loaded the objects of its manifests; if this lasts, see its log")
	err.ErrStatus.Details = &metav1.StatusDetails{RetryAfterSeconds: 1}
	return err
}()

// loadedStore returns the store once it is complete, and brought up to date if its kind is worked out on demand.
func (k *resource[S, O]) loadedStore(ctx context.Context) (*cache.Store[S], error) {
	if loaded := k.store.Loading(); loaded != nil {
		select {
		case <-loaded:
		case <-ctx.Done():
			return nil, errLoading
		case <-time.After(loadTimeout):
			return nil, errLoading
		}
	}
	return k.refreshedStore(ctx), nil
}

// Health serves /healthz and /livez, which only show that the agent answers, and /readyz.
type Health struct {
	// Loaded reports whether every kind can be served.
	Loaded func() bool
}

func (g Health) register(r *router) {
	ok := func(w http.ResponseWriter, _ *http.Request) error {
		w.Header().Set("Content-Type", "text/plain; charset=utf-8")
		_, _ = io.WriteString(w, "ok") // fails only when the client has left
		return nil
	}
	r.handle(http.MethodGet, "/healthz", ok)
	r.handle(http.MethodGet, "/livez", ok)
	r.handle(http.MethodGet, "/readyz", func(w http.ResponseWriter, req *http.Request) error {
		if !g.Loaded() {
			return errLoading
		}
		return ok(w, req)
	})
}

package api

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"podherd/agent/internal/status/cache"
	"podherd/internal/apitypes"
)

// handler either answers or, having written nothing, returns an error.
type handler func(http.ResponseWriter, *http.Request) error

func (h handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if err := h(w, r); err != nil {
		status := statusOf(err)
		if status.Details != nil && status.Details.RetryAfterSeconds > 0 {
			w.Header().Set("Retry-After", strconv.Itoa(int(status.Details.RetryAfterSeconds)))
		}
		writeJSON(w, int(status.Code), status)
	}
}

// router is a ServeMux whose own refusals are Status objects too.
type router struct {
	mux   *http.ServeMux
	paths map[string]*methods

	advertised map[schema.GroupVersion]*metav1.APIResourceList
	groups     metav1.APIGroupList
	namespaced []func(*cache.Namespaces) // each counts the objects of one kind
	namespaces *cache.Namespaces
	manifests  Manifests
}

var errNoRoute = apitypes.NotFound("the server could not find the requested resource")

func newRouter(manifests Manifests) *router {
	mux := http.NewServeMux()
	mux.Handle("/", handler(func(w http.ResponseWriter, req *http.Request) error {
		// Some clients, such as Python's, end their paths in a slash.
		if path := req.URL.EscapedPath(); path == "/" || !strings.HasSuffix(path, "/") {
			return errNoRoute
		}
		again := req.Clone(req.Context())
		again.URL.Path, again.URL.RawPath = strings.TrimSuffix(req.URL.Path, "/"), strings.TrimSuffix(req.URL.RawPath, "/")
		mux.ServeHTTP(w, again)
		return nil
	}))
	r := &router{mux: mux, manifests: manifests, paths: map[string]*methods{}, advertised: map[schema.GroupVersion]*metav1.APIResourceList{}}
	r.serveDiscovery()
	return r
}

func (r *router) handle(method, path string, h handler) {
	if r.paths[path] == nil {
		r.paths[path] = new(methods)
		r.mux.Handle(path, handler(r.paths[path].serve))
	}
	*r.paths[path] = append(*r.paths[path], methodHandler{method, h})
}

// methods are those of one path. A pattern for each would double the ServeMux, whose every pattern takes 700 bytes.
type methods []methodHandler

type methodHandler struct {
	method string
	handle handler
}

func (m *methods) serve(w http.ResponseWriter, req *http.Request) error {
	for _, h := range *m {
		if h.method == req.Method || h.method == http.MethodGet && req.Method == http.MethodHead {
			return h.handle(w, req)
		}
	}
	return apitypes.Failure(http.StatusMethodNotAllowed, metav1.StatusReasonMethodNotAllowed,
		fmt.Sprintf("%s is not supported on %q", req.Method, req.URL.Path))
}

var statusType = metav1.TypeMeta{Kind: "Status", APIVersion: "v1"}

func badRequest(format string, args ...any) error {
	return apierrors.NewBadRequest(fmt.Sprintf(format, args...))
}

func statusOf(err error) *metav1.Status {
	status := metav1.Status{
		Status: metav1.StatusFailure, Code: http.StatusInternalServerError,
		Reason: metav1.StatusReasonInternalError, Message: err.Error(),
	}
	if known, ok := errors.AsType[*apierrors.StatusError](err); ok {
		status = known.Status()
	}
	status.TypeMeta = statusType
	return &status
}

func writeJSON[T any](w http.ResponseWriter, code int, body T) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(code)
	_ = json.NewEncoder(w).Encode(body) // fails only when the client has left
}

// params reads query parameters and keeps the first error.
type params struct {
	url.Values
	err error
}

func paramsOf(r *http.Request) *params {
	values, err := url.ParseQuery(r.URL.RawQuery)
	p := &params{Values: values}
	if err != nil {
		p.refuse("invalid query: %v", err)
	}
	return p
}

func (p *params) refuse(format string, args ...any) {
	if p.err == nil {
		p.err = badRequest(format, args...)
	}
}

func (p *params) flag(name string) bool {
	if !p.Has(name) {
		return false
	}
	value, err := strconv.ParseBool(p.Get(name))
	if err != nil {
		p.refuse("%s must be true or false, not %q", name, p.Get(name))
	}
	return value
}

// version returns the resource version, or "".
func (p *params) version() string {
	version := p.Get("resourceVersion")
	if _, err := strconv.ParseUint(version, 10, 64); err != nil && version != "" {
		p.refuse("resource version %q is not a number", version)
	}
	return version
}

// number returns nil if the parameter is absent.
func (p *params) number(name string, least, most int64) *int64 {
	if !p.Has(name) {
		return nil
	}
	value, err := strconv.ParseInt(p.Get(name), 10, 64)
	if err != nil || value < least || value > most {
		p.refuse("%s must be a whole number from %d to %d, not %q", name, least, most, p.Get(name))
	}
	return &value
}

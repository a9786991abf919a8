package api

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"podherd/agent/internal/desired"
	"podherd/internal/apitypes"
)

const (
	maxBody     = 1 << 20
	bodyTimeout = 30 * time.Second
)

// errContradictsFile, from a resource's hook, is answered with the refusal that names the file.
var errContradictsFile = errors.New("the change contradicts a file")

func readBody(w http.ResponseWriter, r *http.Request) ([]byte, error) {
	return readBodyUpTo(w, r, maxBody, "1 MiB")
}

func readBodyUpTo(w http.ResponseWriter, r *http.Request, limit int64, inWords string) ([]byte, error) {
	conn := http.NewResponseController(w)
	_ = conn.SetReadDeadline(time.Now().Add(bodyTimeout)) // on a broken connection, the read says so
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, limit))
	if _, large := errors.AsType[*http.MaxBytesError](err); large {
		return nil, apierrors.NewRequestEntityTooLargeError("the limit is " + inWords)
	} else if err != nil {
		return nil, badRequest("cannot read the request: %v", err)
	}
	_ = conn.SetReadDeadline(time.Time{})
	return body, nil
}

// deleteOptions reads and checks the options for the deletion of an object.
func deleteOptions(r *http.Request, resource schema.GroupResource, target metav1.Object, body []byte) (metav1.DeleteOptions, error) {
	p := paramsOf(r)
	opts := metav1.DeleteOptions{GracePeriodSeconds: p.number("gracePeriodSeconds", 0, math.MaxInt64), DryRun: p.Values["dryRun"]}
	if len(body) > 0 {
		if err := json.Unmarshal(body, &opts); err != nil {
			p.refuse("the options of a deletion must be JSON: %v", err)
		}
	}
	switch only := opts.Preconditions; {
	case p.err != nil:
		return opts, p.err
	case opts.GracePeriodSeconds != nil && *opts.GracePeriodSeconds < 0:
		return opts, badRequest("gracePeriodSeconds must not be negative")
	case only != nil && (only.UID != nil && *only.UID != target.GetUID() || only.ResourceVersion != nil && *only.ResourceVersion != target.GetResourceVersion()):
		return opts, apierrors.NewConflict(resource, target.GetName(), errors.New("a precondition of the deletion does not hold"))
	}
	return opts, nil
}

// write is a request to change an object that exists.
type write[O object] func(r *http.Request, current O, body []byte) (O, error)

// registerWrites returns the verbs that can succeed. All others are refused.
func (k *resource[S, O]) registerWrites(r *router, collection string) (verbs []string) {
	k.manifests = r.manifests
	refuse := func(_ *http.Request, current O, _ []byte) (O, error) { return current, errContradictsFile }
	patch, remove := write[O](refuse), write[O](refuse)
	if k.patch != nil {
		patch, verbs = k.applyPatch, append(verbs, "patch")
	}
	if k.remove != nil {
		remove, verbs = k.remove, append(verbs, "delete")
	}
	r.handle(http.MethodPost, collection, k.refuseCreate)
	r.handle(http.MethodPut, collection+"/{name}", k.serveWrite(refuse))
	r.handle(http.MethodPatch, collection+"/{name}", k.serveWrite(patch))
	r.handle(http.MethodDelete, collection+"/{name}", k.serveWrite(remove))
	r.mux.Handle(collection+"/{name}/{part}", handler(func(w http.ResponseWriter, req *http.Request) error {
		switch part := req.PathValue("part"); {
		case part == "status" && req.Method == http.MethodGet:
			return k.serveGet(w, req)
		case slices.Contains([]string{"status", "scale", "resize", "eviction", "ephemeralcontainers"}, part):
			return k.serveWrite(refuse)(w, req)
		}
		return errNoRoute
	}))
	return verbs
}

func (k *resource[S, O]) groupResource() schema.GroupResource {
	return schema.GroupResource{Group: k.kind.Group, Resource: k.plural}
}

func (k *resource[S, O]) notFound(name string) error {
	err := apierrors.NewNotFound(k.groupResource(), name)
	if k.plural == "pods" { // the cluster's are served too
		return err
	}
	return k.manifests.orInCluster(err)
}

func (k *resource[S, O]) serveWrite(do write[O]) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		body, err := readBody(w, r)
		if err != nil {
			return err
		}
		name := r.PathValue("name")
		stored, ok := k.refreshedStore(r.Context()).Get(r.PathValue("namespace"), name)
		if !ok && strings.HasPrefix(r.Header.Get("Content-Type"), "application/apply-patch") {
			return k.refuseNew(name)
		} else if !ok {
			return k.notFound(name)
		} else if pod, isPod := any(stored).(*v1.Pod); isPod && desired.OriginOf(pod) == desired.Cluster {
			return refuseClusterPod(pod.Namespace, name)
		}
		switch result, err := do(r, k.convert(stored), body); {
		case errors.Is(err, errContradictsFile):
			return cmp.Or(k.refuseWithAlternative(r, metav1.ObjectMeta{Name: name}), k.refusal(k.convert(stored)))
		case err != nil:
			return err
		default:
			writeJSON(w, http.StatusOK, result)
			return nil
		}
	}
}

func (k *resource[S, O]) refuseCreate(w http.ResponseWriter, r *http.Request) error {
	body, err := readBody(w, r)
	if err != nil {
		return err
	}
	sent := sentMetadata(body)
	if err := k.refuseWithAlternative(r, sent); err != nil {
		return err
	}
	if stored, ok := k.refreshedStore(r.Context()).Get(r.PathValue("namespace"), sent.Name); ok {
		return k.refusal(k.convert(stored))
	}
	return k.refuseNew(sent.Name)
}

func (k *resource[S, O]) refuseNew(name string) error {
	return apierrors.NewForbidden(k.groupResource(), name, fmt.Errorf("objects come only from files: put its manifest in %s", k.manifests.Dir))
}

func (k *resource[S, O]) refusal(obj O) error {
	source := obj.GetAnnotations()[apitypes.SourceAnnotation]
	if source == "" {
		source = k.manifests.Objects().SourceOf(obj)
	}
	if source == "" {
		return apierrors.NewForbidden(k.groupResource(), obj.GetName(),
			fmt.Errorf("podherd keeps it itself: only the agent's flags and the files in %s can be changed", k.manifests.Dir))
	}
	if !filepath.IsAbs(source) {
		source = filepath.Join(k.manifests.Dir, source)
	}
	return apierrors.NewForbidden(k.groupResource(), obj.GetName(), fmt.Errorf("it comes from %s: change that file instead", source))
}

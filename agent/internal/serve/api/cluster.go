package api

import (
	"context"
	"fmt"
	"net/http"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"podherd/internal/apitypes"
)

// Cluster serves the node's link to a cluster.
type Cluster struct {
	// Describe asks the cluster only for a check.
	Describe func(ctx context.Context, check bool) apitypes.Link
	// Reload has the agent look again whether it is a Node.
	Reload func()
	Leave  func(context.Context) error
}

func (g Cluster) register(r *router) {
	r.handle(http.MethodGet, podherdAPI+"/cluster", func(w http.ResponseWriter, req *http.Request) error {
		p := paramsOf(req)
		if check := p.flag("check"); p.err == nil {
			writeJSON(w, http.StatusOK, g.Describe(req.Context(), check))
		}
		return p.err
	})
	r.handle(http.MethodPost, podherdAPI+"/cluster/reload", action(func() error { g.Reload(); return nil }))
	r.handle(http.MethodPost, podherdAPI+"/cluster/leave", func(w http.ResponseWriter, req *http.Request) error {
		return action(func() error { return g.Leave(req.Context()) })(w, req)
	})
}

// refuseClusterPod is the answer to a change that the API server would undo or never hear of.
func refuseClusterPod(namespace, name string) error {
	return apierrors.NewForbidden(v1.Resource("pods"), name,
		fmt.Errorf(`it belongs to the cluster: change it there, as with "kubectl delete pod %s -n %s"`, name, namespace))
}

// orInCluster adds to the answer that an object was not found that it may be the cluster's.
func (m Manifests) orInCluster(err error) error {
	if !m.Joined || !apierrors.IsNotFound(err) {
		return err
	}
	status := statusOf(err)
	status.Message += " in this node's files; for the cluster's objects, use kubectl"
	return &apierrors.StatusError{ErrStatus: *status}
}

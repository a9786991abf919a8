package client

import (
	"context"
	"io"
	"net/http"
	"net/url"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podherd/agent"
	"podherd/cmd/podherd/internal/kind"
	"podherd/internal/apitypes"
)

const podherdAPI = "apis/podherd/v1"

// podherdRequest is a request to one of the routes that Kubernetes does not have.
func podherdRequest(method string, query url.Values, path ...string) request {
	return request{method: method, api: podherdAPI, path: path, query: query}
}

func (r request) withoutTimeout() request {
	r.noTimeout = true
	return r
}

func discard(io.Reader) error { return nil }

// Manifests returns the manifest folder's path on the node, and the state of every file in it.
func (c *Client) Manifests(ctx context.Context) (folder string, files []agent.ManifestFile, err error) {
	list, err := fetch[struct {
		Folder string
		Items  []agent.ManifestFile
	}](ctx, c, podherdRequest(http.MethodGet, nil, "manifests"))
	return list.Folder, list.Items, err
}

// Plan says what putting the files in place would do.
func (c *Client) Plan(ctx context.Context, files []apitypes.File) ([]apitypes.Change, error) {
	r, err := post(files, "plan")
	if err != nil {
		return nil, err
	}
	return fetchItems[apitypes.Change](ctx, c, r)
}

// Act tells a pod or workload to "stop", "start", "run" or "restart", and
// returns the full name of what was acted on. The zero kind means any.
func (c *Client) Act(ctx context.Context, verb string, k kind.Kind, namespace, name string) (string, error) {
	r := podherdRequest(http.MethodPost, url.Values{"kind": {k.Singular}}, "namespaces", namespace, verb, name)
	status, err := fetch[metav1.Status](ctx, c, r.withoutTimeout())
	return status.Message, err
}

// Drain returns when every pod has stopped.
func (c *Client) Drain(ctx context.Context) error {
	return c.do(ctx, podherdRequest(http.MethodPost, nil, "drain").withoutTimeout(), discard)
}

// Uncordon ends a drain.
func (c *Client) Uncordon(ctx context.Context) error {
	return c.do(ctx, podherdRequest(http.MethodPost, nil, "uncordon"), discard)
}

// Kubeconfig returns the settings for a new client of the TLS port.
func (c *Client) Kubeconfig(ctx context.Context) (text []byte, err error) {
	err = c.do(ctx, podherdRequest(http.MethodPost, nil, "kubeconfig"), func(body io.Reader) error {
		text, err = io.ReadAll(body)
		return c.explain(err)
	})
	return text, err
}

// Claims returns every claim that is in a manifest or still has data.
func (c *Client) Claims(ctx context.Context) ([]apitypes.Claim, error) {
	return fetchItems[apitypes.Claim](ctx, c, podherdRequest(http.MethodGet, nil, "claims"))
}

// RemoveClaim returns the claim as it was, once its folder is deleted.
func (c *Client) RemoveClaim(ctx context.Context, namespace, name string) (*apitypes.Claim, error) {
	return fetch[apitypes.Claim](ctx, c, podherdRequest(http.MethodDelete, nil, "namespaces", namespace, "claims", name).withoutTimeout())
}

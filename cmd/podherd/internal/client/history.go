package client

import (
	"context"
	"net/http"
	"net/url"
	"strconv"

	v1 "k8s.io/api/core/v1"

	"podherd/agent"
)

// History returns what is known of a pod or, if there is none or previous is
// set, of the one that went last under its name.
func (c *Client) History(ctx context.Context, namespace, name string, previous bool) (agent.PodHistory, error) {
	r := own(http.MethodGet, "namespaces", namespace, "histories", name)
	r.query = url.Values{"previous": {strconv.FormatBool(previous)}}
	return fetch[agent.PodHistory](ctx, c, r)
}

// DepartedPods returns the pods that have gone lately, in the order of their going.
func (c *Client) DepartedPods(ctx context.Context, namespace string) ([]*v1.Pod, error) {
	list, err := fetch[items[*v1.Pod]](ctx, c, own(http.MethodGet, "namespaces", namespace, "departedpods"))
	return list.Items, err
}

// ManifestFolder is Manifests, with the folder's path on the node.
func (c *Client) ManifestFolder(ctx context.Context) (folder string, files []agent.ManifestFile, err error) {
	list, err := fetch[struct {
		Folder string               `json:"folder"`
		Items  []agent.ManifestFile `json:"items"`
	}](ctx, c, own(http.MethodGet, "manifests"))
	return list.Folder, list.Items, err
}

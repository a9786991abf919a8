package client

import (
	"context"
	"net/url"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Usage is what a pod uses, by container, or what the node uses.
type Usage struct {
	metav1.ObjectMeta `json:"metadata"`
	Usage             v1.ResourceList `json:"usage"`
	Containers        []struct {
		Name  string          `json:"name"`
		Usage v1.ResourceList `json:"usage"`
	} `json:"containers"`
}

// Usage measures pods or nodes: those that q selects, or the one with that name.
func (c *Client) Usage(ctx context.Context, q Query, name string) ([]Usage, error) {
	r := request{path: []string{"apis", "metrics.k8s.io", "v1beta1"}, query: url.Values{"labelSelector": {q.Labels}}, accept: acceptJSON}
	if q.Namespace != "" {
		r.path = append(r.path, "namespaces", q.Namespace)
	}
	if r.path = append(r.path, q.Resource); name == "" {
		list, err := fetch[items[Usage]](ctx, c, r)
		return list.Items, err
	}
	r.path = append(r.path, name)
	one, err := fetch[Usage](ctx, c, r)
	return []Usage{one}, err
}

package client

import (
	"context"
	"net/http"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podherd/cmd/podherd/internal/kind"
	"podherd/internal/apitypes"
)

// Listeners returns the sockets that wait for traffic in a pod's network.
func (c *Client) Listeners(ctx context.Context, pod *v1.Pod) ([]apitypes.Listener, error) {
	return fetchItems[apitypes.Listener](ctx, c, podherdRequest(http.MethodGet, nil, "namespaces", pod.Namespace, "pods", pod.Name, "listeners"))
}

// Source returns where a Service, an Ingress or a Secret is written, and its fields.
func (c *Client) Source(ctx context.Context, k kind.Kind, object metav1.Object) (*apitypes.Source, error) {
	return fetch[apitypes.Source](ctx, c, podherdRequest(http.MethodGet, nil, "namespaces", object.GetNamespace(), k.Plural, object.GetName(), "source"))
}

// IngressWatchers returns the programs that watch Ingresses.
func (c *Client) IngressWatchers(ctx context.Context) (apitypes.Watchers, error) {
	watchers, err := fetch[apitypes.Watchers](ctx, c, podherdRequest(http.MethodGet, nil, "ingresswatchers"))
	return *watchers, err
}

package client

import (
	"context"
	"net/http"

	v1 "k8s.io/api/core/v1"

	"podherd/internal/apitypes"
)

// Listeners returns the sockets that wait for traffic in a pod's network.
func (c *Client) Listeners(ctx context.Context, pod *v1.Pod) ([]apitypes.Listener, error) {
	return fetchItems[apitypes.Listener](ctx, c, podherdRequest(http.MethodGet, nil, "namespaces", pod.Namespace, "pods", pod.Name, "listeners"))
}

// ServiceSource returns where a Service and its fields are written.
func (c *Client) ServiceSource(ctx context.Context, service *v1.Service) (*apitypes.Source, error) {
	return fetch[apitypes.Source](ctx, c, podherdRequest(http.MethodGet, nil, "namespaces", service.Namespace, "services", service.Name, "source"))
}

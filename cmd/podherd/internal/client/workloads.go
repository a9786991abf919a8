package client

import (
	"context"
	"encoding/json"
	"net/http"
	"net/url"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// groups has the resources that are not in Kubernetes' core group.
var groups = map[string]string{
	"endpointslices": "discovery.k8s.io",
	"deployments":    "apps", "replicasets": "apps", "statefulsets": "apps", "daemonsets": "apps", "jobs": "batch", "cronjobs": "batch",
}

func rootOf(resource string) []string {
	if group := groups[resource]; group != "" {
		return []string{"apis", group, "v1"}
	}
	return []string{"api", "v1"}
}

// Object returns one object of the query's kind.
func Object[T any](ctx context.Context, c *Client, q Query, name string) (*T, error) {
	object, err := fetch[T](ctx, c, q.request(name))
	return &object, err
}

// Objects returns all that the query selects.
func Objects[T any](ctx context.Context, c *Client, q Query) ([]*T, error) {
	list, err := fetch[items[*T]](ctx, c, q.request())
	return list.Items, err
}

// Command tells a pod or workload to "stop", "start", "run" or "restart", and
// returns the full name of what was acted on. An empty kind means any.
func (c *Client) Command(ctx context.Context, verb, kind, namespace, name string) (string, error) {
	r := own(http.MethodPost, "namespaces", namespace, verb, name)
	r.query = url.Values{"kind": {kind}}
	body, err := c.open(ctx, r)
	if err != nil {
		return "", err
	}
	defer body.Close()
	var status metav1.Status
	if err := json.NewDecoder(body).Decode(&status); err != nil {
		return "", explain(c.socket, err)
	}
	return status.Message, nil
}

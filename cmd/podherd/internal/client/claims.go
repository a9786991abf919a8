package client

import (
	"context"
	"encoding/json"
	"net/http"
)

// Claim is a PersistentVolumeClaim and where its data is.
type Claim struct {
	Namespace string   `json:"namespace"`
	Name      string   `json:"name"`
	Status    string   `json:"status"`
	Volume    string   `json:"volume,omitempty"`
	Location  string   `json:"location,omitempty"`
	Pods      []string `json:"pods,omitempty"`
	Message   string   `json:"message,omitempty"`
}

// Claims returns every claim that is in a manifest or still has data.
func (c *Client) Claims(ctx context.Context) ([]Claim, error) {
	list, err := fetch[items[Claim]](ctx, c, own(http.MethodGet, "claims"))
	return list.Items, err
}

// RemoveClaim returns the claim as it was, once its folder is deleted.
func (c *Client) RemoveClaim(ctx context.Context, namespace, name string) (was Claim, err error) {
	body, err := c.open(ctx, own(http.MethodDelete, "namespaces", namespace, "claims", name))
	if err != nil {
		return was, err
	}
	defer body.Close()
	if err := json.NewDecoder(body).Decode(&was); err != nil {
		return was, explain(c.socket, err)
	}
	return was, nil
}

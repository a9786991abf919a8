package client

import (
	"context"
	"net/http"
	"net/url"
	"strconv"

	"podherd/internal/apitypes"
)

// Link says whether the agent is a Node of a cluster. For a check, the agent asks the cluster.
func (c *Client) Link(ctx context.Context, check bool) (*apitypes.Link, error) {
	return fetch[apitypes.Link](ctx, c, podherdRequest(http.MethodGet, url.Values{"check": {strconv.FormatBool(check)}}, "cluster"))
}

// Reload has the agent look again whether it is a Node. It returns before that is done.
func (c *Client) Reload(ctx context.Context) error {
	return c.do(ctx, podherdRequest(http.MethodPost, nil, "cluster", "reload"), discard)
}

// Leave returns when the cluster's pods and the node's credentials are gone. The agent then reloads.
func (c *Client) Leave(ctx context.Context) error {
	return c.do(ctx, podherdRequest(http.MethodPost, nil, "cluster", "leave").withoutTimeout(), discard)
}

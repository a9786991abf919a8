package client

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strconv"

	"podherd/agent"
)

// Images returns the images on the node.
func (c *Client) Images(ctx context.Context) ([]agent.Image, error) {
	return fetchItems[agent.Image](ctx, c, podherdRequest(http.MethodGet, nil, "images"))
}

// PullImage tells progress of the bytes that have come, and returns the image if there is no error.
func (c *Client) PullImage(ctx context.Context, name string, progress func(done, total int64)) (pulled []agent.Image, err error) {
	r := podherdRequest(http.MethodPost, url.Values{"name": {name}}, "images", "pull")
	err = stream(ctx, c, r, func(report agent.PullReport) (bool, error) {
		switch {
		case report.Error != "":
			return true, errors.New(report.Error)
		case report.Image != nil:
			pulled = []agent.Image{*report.Image}
			return true, nil
		}
		progress(report.Done, report.Total)
		return false, nil
	})
	return pulled, err
}

// ImportImages returns the images that the archive held.
func (c *Client) ImportImages(ctx context.Context, archive io.Reader) ([]agent.Image, error) {
	r := podherdRequest(http.MethodPost, nil, "images", "import")
	r.body = archive
	return fetchItems[agent.Image](ctx, c, r.withoutTimeout())
}

// RemoveImage returns what it removed.
func (c *Client) RemoveImage(ctx context.Context, name string) ([]agent.Image, error) {
	r := podherdRequest(http.MethodDelete, url.Values{"name": {name}}, "images")
	return fetchItems[agent.Image](ctx, c, r.withoutTimeout())
}

// PruneImages returns what it removed.
func (c *Client) PruneImages(ctx context.Context, imported bool) ([]agent.Image, error) {
	r := podherdRequest(http.MethodPost, url.Values{"imported": {strconv.FormatBool(imported)}}, "images", "prune")
	return fetchItems[agent.Image](ctx, c, r.withoutTimeout())
}

package client

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strconv"

	"podherd/agent"
)

// Images returns the images on the node.
func (c *Client) Images(ctx context.Context) ([]agent.Image, error) {
	list, err := fetch[items[agent.Image]](ctx, c, own(http.MethodGet, "images"))
	return list.Items, err
}

// PullImage tells progress of the bytes that have come, and returns the image.
func (c *Client) PullImage(ctx context.Context, name string, progress func(done, total int64)) (agent.Image, error) {
	r := own(http.MethodPost, "images", "pull")
	r.query = url.Values{"name": {name}}
	body, err := c.open(ctx, r)
	if err != nil {
		return agent.Image{}, err
	}
	defer body.Close()
	for lines := json.NewDecoder(body); ; {
		var report agent.PullReport
		switch err := lines.Decode(&report); {
		case err != nil:
			return agent.Image{}, explain(c.socket, err)
		case report.Error != "":
			return agent.Image{}, errors.New(report.Error)
		case report.Image != nil:
			return *report.Image, nil
		}
		progress(report.Done, report.Total)
	}
}

// ImportImages returns the images that the archive held.
func (c *Client) ImportImages(ctx context.Context, archive io.Reader) ([]agent.Image, error) {
	r := own(http.MethodPost, "images", "import")
	r.body = archive
	return c.changeImages(ctx, r)
}

// RemoveImage returns what it removed.
func (c *Client) RemoveImage(ctx context.Context, name string) ([]agent.Image, error) {
	r := own(http.MethodDelete, "images")
	r.query = url.Values{"name": {name}}
	return c.changeImages(ctx, r)
}

// PruneImages returns what it removed.
func (c *Client) PruneImages(ctx context.Context, imported bool) ([]agent.Image, error) {
	r := own(http.MethodPost, "images", "prune")
	r.query = url.Values{"imported": {strconv.FormatBool(imported)}}
	return c.changeImages(ctx, r)
}

func (c *Client) changeImages(ctx context.Context, r request) ([]agent.Image, error) {
	body, err := c.open(ctx, r)
	if err != nil {
		return nil, err
	}
	defer body.Close()
	var list items[agent.Image]
	if err := json.NewDecoder(body).Decode(&list); err != nil {
		return nil, explain(c.socket, err)
	}
	return list.Items, nil
}

package client

import (
	"context"
	"io"
	"net/http"
)

// Kubeconfig writes the settings for a new client of the TLS port to w.
func (c *Client) Kubeconfig(ctx context.Context, w io.Writer) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	body, err := c.open(ctx, own(http.MethodPost, "kubeconfig"))
	if err != nil {
		return err
	}
	defer body.Close()
	text, err := io.ReadAll(body)
	if err != nil {
		return explain(c.socket, err)
	}
	_, err = w.Write(text)
	return err
}

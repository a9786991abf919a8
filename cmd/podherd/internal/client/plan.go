package client

import (
	"bytes"
	"context"
	"encoding/json"
	"net/http"
)

// File is the content of a path within the manifest folder.
type File struct {
	Path string `json:"path"`
	Data []byte `json:"data"`
}

// Change is what would become of one object.
type Change struct {
	Object string `json:"object"` // as in "pod/default/web"
	Action string `json:"action"`
	File   string `json:"file"`
}

// Plan says what putting the files in place would do.
func (c *Client) Plan(ctx context.Context, files []File) ([]Change, error) {
	text, err := json.Marshal(files)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	r := own(http.MethodPost, "plan")
	r.body = bytes.NewReader(text)
	body, err := c.open(ctx, r)
	if err != nil {
		return nil, err
	}
	defer body.Close()
	var list items[Change]
	if err := json.NewDecoder(body).Decode(&list); err != nil {
		return nil, explain(c.socket, err)
	}
	return list.Items, nil
}

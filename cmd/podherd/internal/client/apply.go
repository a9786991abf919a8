package client

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"strconv"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"podherd/internal/apitypes"
)

// post is a request to one of podherd's own routes, with a JSON body.
func post[T any](body T, path ...string) (request, error) {
	text, err := json.Marshal(body)
	r := podherdRequest(http.MethodPost, nil, path...)
	r.body = bytes.NewReader(text)
	return r, err
}

// explainOldAgent is for the routes under /apply, which answer 404 only where they do not exist.
func explainOldAgent(err error) error {
	if apierrors.IsNotFound(err) {
		return errors.New(`the agent is older than this command, and cannot take files from it
Upgrade podherd on the node and restart the agent, which restarts no pod; or copy the files into its manifest folder`)
	}
	return err
}

// Review says what would be stored for each draft, and what it would replace.
func (c *Client) Review(ctx context.Context, drafts []apitypes.Draft) ([]apitypes.Review, error) {
	r, err := post(drafts, "apply", "review")
	if err != nil {
		return nil, err
	}
	reviews, err := fetchItems[apitypes.Review](ctx, c, r)
	return reviews, explainOldAgent(err)
}

// FileHistory lists the saved versions of a file, oldest first.
func (c *Client) FileHistory(ctx context.Context, path string) ([]apitypes.Version, error) {
	versions, err := fetchItems[apitypes.Version](ctx, c, podherdRequest(http.MethodGet, url.Values{"file": {path}}, "apply", "history"))
	return versions, explainOldAgent(err)
}

// BeginTurn returns the ID of a turn at the manifest folder, or "" while another client has one.
func (c *Client) BeginTurn(ctx context.Context, atomic bool) (string, error) {
	turn, err := fetch[apitypes.Turn](ctx, c, podherdRequest(http.MethodPost, url.Values{"atomic": {strconv.FormatBool(atomic)}}, "apply", "turns"))
	if status, ok := errors.AsType[*apierrors.StatusError](err); ok && status.Status().Code == http.StatusLocked {
		return "", nil
	}
	return turn.ID, explainOldAgent(err)
}

// RenewTurn keeps a turn open for another [apitypes.TurnLease].
func (c *Client) RenewTurn(ctx context.Context, id string) error {
	return c.do(ctx, podherdRequest(http.MethodPost, nil, "apply", "turns", id, "renew"), discard)
}

// Commit makes all of the writes or none.
func (c *Client) Commit(ctx context.Context, id string, commit apitypes.Commit) error {
	r, err := post(commit, "apply", "turns", id, "commit")
	if err != nil {
		return err
	}
	return c.do(ctx, r, discard)
}

// EndTurn keeps the writes of a turn, or undoes them.
func (c *Client) EndTurn(ctx context.Context, id string, undo bool) (warnings []string, err error) {
	turn, err := fetch[apitypes.Turn](ctx, c, podherdRequest(http.MethodPost, url.Values{"undo": {strconv.FormatBool(undo)}}, "apply", "turns", id, "end"))
	return turn.Warnings, err
}

// Package client calls the agent's API over its Unix socket, on this machine or through ssh.
//
// A refusal by the agent comes back as a Kubernetes StatusError. Any other
// error says what is wrong with the connection, and what the user can do.
// A call gives up on an agent that stays silent, unless it waits for work of
// unknown length, such as a watch, logs, a pull or a drain: those last as long
// as their context. Read [Client] first.
package client

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/url"
	"strings"
	"syscall"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podherd/cmd/podherd/internal/sshtunnel"
)

const (
	requestTimeout = 30 * time.Second
	acceptTable    = "application/json;as=Table;v=v1;g=meta.k8s.io"
)

// Client talks to one agent.
type Client struct {
	socket    string
	transport *http.Transport
	tunnel    *sshtunnel.Tunnel // nil on the agent's own machine
	unusable  error
}

// New returns a client that connects when it is first used.
func New(socket string) *Client {
	return &Client{socket: socket, transport: &http.Transport{
		DisableCompression: true,
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", socket)
		},
	}}
}

// request is a call to make.
type request struct {
	method    string
	api       string   // the path of a group and version
	path      []string // below api; each element stays one element
	query     url.Values
	accept    string // JSON if empty
	body      io.Reader
	noTimeout bool
}

func (r request) build(ctx context.Context) (*http.Request, error) {
	address := "http://podherd/" + r.api
	for _, element := range r.path {
		if element == "" || element == "." || element == ".." || strings.Contains(element, "/") {
			return nil, fmt.Errorf("%q is not a valid name", element)
		}
		address += "/" + url.PathEscape(element)
	}
	req, err := http.NewRequestWithContext(ctx, r.method, address, r.body)
	if err != nil {
		return nil, err
	}
	req.URL.RawQuery = r.query.Encode()
	req.Header.Set("Accept", cmp.Or(r.accept, "application/json"))
	return req, nil
}

// do gives the body of a successful answer to read, and returns read's error as it is.
func (c *Client) do(ctx context.Context, r request, read func(io.Reader) error) error {
	if err := c.logIn(ctx); err != nil {
		return err
	}
	if !r.noTimeout {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, requestTimeout)
		defer cancel()
	}
	req, err := r.build(ctx)
	if err != nil {
		return err
	}
	resp, err := c.transport.RoundTrip(req)
	if err != nil {
		return c.explain(err)
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return c.statusError(resp)
	}
	return read(resp.Body)
}

// fetch reads one document.
func fetch[T any](ctx context.Context, c *Client, r request) (*T, error) {
	document := new(T)
	err := c.do(ctx, r, func(body io.Reader) error { return c.explain(json.NewDecoder(body).Decode(document)) })
	return document, err
}

// fetchItems reads a list.
func fetchItems[T any](ctx context.Context, c *Client, r request) ([]T, error) {
	list, err := fetch[struct{ Items []T }](ctx, c, r)
	return list.Items, err
}

// stream calls each for one document after another, until it is done or fails.
func stream[T any](ctx context.Context, c *Client, r request, each func(T) (done bool, err error)) error {
	r.noTimeout = true
	return c.do(ctx, r, func(body io.Reader) error {
		for documents := json.NewDecoder(body); ; {
			var document T
			if err := documents.Decode(&document); err != nil {
				return c.explain(err)
			}
			if done, err := each(document); done || err != nil {
				return err
			}
		}
	})
}

func (c *Client) statusError(resp *http.Response) error {
	var status metav1.Status
	if json.NewDecoder(resp.Body).Decode(&status) != nil || status.Kind != "Status" {
		return fmt.Errorf("%s answered %q; is that podherd's socket?", c.socket, resp.Status)
	}
	return &apierrors.StatusError{ErrStatus: status}
}

// explain says what is wrong with the connection, and what the user can do.
func (c *Client) explain(err error) error {
	if remote := c.explainRemote(err); remote != nil {
		return remote
	}
	const start = `Start it with "sudo systemctl start podherd" or "sudo podherd agent". If it listens elsewhere, give --socket or set PODHERD_SOCKET`
	const seeLogs = `See "systemctl status podherd" and "journalctl -u podherd"`
	switch {
	case err == nil:
		return nil
	case errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("the agent is not running: there is no socket at %s\n%s", c.socket, start)
	case errors.Is(err, syscall.ECONNREFUSED):
		return fmt.Errorf("the agent is not running: nothing listens on %s (pods keep running without it)\n%s", c.socket, start)
	case errors.Is(err, fs.ErrPermission):
		return fmt.Errorf("permission denied on the agent's socket %s\nOnly root and the agent's --socket-group may use it: run this command with sudo", c.socket)
	case errors.Is(err, context.DeadlineExceeded):
		return fmt.Errorf("the agent at %s did not answer within %s\n%s", c.socket, requestTimeout, seeLogs)
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF), errors.Is(err, syscall.ECONNRESET):
		return fmt.Errorf("the agent closed the connection; it may have stopped or restarted\n%s", seeLogs)
	}
	return fmt.Errorf("talk to the agent at %s: %w", c.socket, err)
}

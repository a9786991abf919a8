// Package client calls the agent's API over its Unix socket.
//
// A refusal by the agent comes back as a Kubernetes StatusError. Any other
// error says what is wrong with the connection, and what the user can do.
// Reads give up on an agent that stays silent; watches, logs and a drain wait
// for as long as their context lasts. Read [Client] first.
package client

import (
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
)

const (
	patience    = 30 * time.Second
	acceptJSON  = "application/json"
	acceptTable = "application/json;as=Table;v=v1;g=meta.k8s.io"
)

// Client talks to one agent.
type Client struct {
	socket    string
	transport *http.Transport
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

// request is a call to make. Each element of path stays one element.
type request struct {
	method string
	path   []string
	query  url.Values
	accept string
	body   io.Reader
}

// open returns the body of a successful answer.
func (c *Client) open(ctx context.Context, r request) (io.ReadCloser, error) {
	address := "http://podherd"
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
	req.Header.Set("Accept", r.accept)
	resp, err := c.transport.RoundTrip(req)
	if err != nil {
		return nil, explain(c.socket, err)
	}
	if resp.StatusCode == http.StatusOK {
		return resp.Body, nil
	}
	defer resp.Body.Close()
	var status metav1.Status
	if json.NewDecoder(resp.Body).Decode(&status) != nil || status.Kind != "Status" {
		return nil, fmt.Errorf("%s answered %q; is that podherd's socket?", c.socket, resp.Status)
	}
	return nil, &apierrors.StatusError{ErrStatus: status}
}

// fetch reads one document.
func fetch[T any](ctx context.Context, c *Client, r request) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	var document T
	r.method = http.MethodGet
	body, err := c.open(ctx, r)
	if err != nil {
		return document, err
	}
	defer body.Close()
	if err := json.NewDecoder(body).Decode(&document); err != nil {
		return document, explain(c.socket, err)
	}
	return document, nil
}

func explain(socket string, err error) error {
	const start = `Start it with "sudo systemctl start podherd" or "sudo podherd agent". If it listens elsewhere, give --socket or set PODHERD_SOCKET`
	const look = `See "systemctl status podherd" and "journalctl -u podherd"`
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("the agent is not running: there is no socket at %s\n%s", socket, start)
	case errors.Is(err, syscall.ECONNREFUSED):
		return fmt.Errorf("the agent is not running: nothing listens on %s (pods keep running without it)\n%s", socket, start)
	case errors.Is(err, fs.ErrPermission):
		return fmt.Errorf("permission denied on the agent's socket %s\nOnly root and the agent's --socket-group may use it: run this command with sudo", socket)
	case errors.Is(err, context.DeadlineExceeded):
		return fmt.Errorf("the agent at %s did not answer within %s\n%s", socket, patience, look)
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF), errors.Is(err, syscall.ECONNRESET):
		return fmt.Errorf("the agent closed the connection; it may have stopped or restarted\n%s", look)
	}
	return fmt.Errorf("talk to the agent at %s: %w", socket, err)
}

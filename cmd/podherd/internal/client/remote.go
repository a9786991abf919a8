package client

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"syscall"

	"podherd/cmd/podherd/internal/sshtunnel"
)

// ErrLost is in the error of a call that it is no use to repeat, since the connection to the agent's machine has ended.
var ErrLost = sshtunnel.ErrLost

// NewRemote returns a client of an agent on another machine. It opens the tunnel when it is first used.
func NewRemote(tunnel *sshtunnel.Tunnel) *Client {
	c := New(tunnel.Host.String() + ":" + tunnel.Socket)
	c.tunnel = tunnel
	c.transport.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) { return tunnel.Dial(ctx) }
	return c
}

// Failing returns a client whose every call fails with err.
func Failing(err error) *Client { return &Client{unusable: err} }

// Host returns the agent's machine, unless that is this one.
func (c *Client) Host() (host sshtunnel.Host, isRemote bool) {
	if c.tunnel == nil {
		return host, false
	}
	return c.tunnel.Host, true
}

// logIn comes before a request's timeout begins, since the user may have to type a password.
func (c *Client) logIn(ctx context.Context) error {
	if c.tunnel == nil {
		return c.unusable
	}
	return c.tunnel.Open(ctx)
}

// explainRemote returns nil if the tunnel adds nothing to what err says.
func (c *Client) explainRemote(err error) error {
	if _, ofLocalFile := errors.AsType[*fs.PathError](err); c.tunnel == nil || err == nil || ofLocalFile ||
		errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) {
		return nil
	}
	const start = `Start it there with "sudo systemctl start podherd". If it listens elsewhere, give --socket`
	host, socket := c.tunnel.Host, c.tunnel.Socket
	switch cause := c.tunnel.Diagnose(); {
	case errors.Is(cause, fs.ErrNotExist):
		return fmt.Errorf("the agent is not running on %s: there is no socket at %s\n%s", host, socket, start)
	case errors.Is(cause, syscall.ECONNREFUSED):
		return fmt.Errorf("the agent is not running on %s: nothing listens on %s (pods keep running without it)\n%s", host, socket, start)
	case errors.Is(cause, fs.ErrPermission):
		return fmt.Errorf("permission denied on the agent's socket %s on %s\nLog in as root, or give the agent --socket-group and add this user to that group", socket, host)
	case errors.Is(cause, sshtunnel.ErrNotForwarded):
		return fmt.Errorf("the agent listens on %s on %s, but sshd does not forward to it\n"+
			"See AllowStreamLocalForwarding, AllowTcpForwarding and DisableForwarding in sshd_config, and the key's options in authorized_keys", socket, host)
	default:
		return cause
	}
}

// Package sshtunnel reaches a Unix socket on another machine through the user's own ssh, with one login
// for any number of connections.
//
// ssh forwards a private local socket, and runs sh on the other machine. That shell says when the login
// is done, and why a connection failed, which sshd does not tell. So the other machine needs nothing but
// sshd. ssh outlasts a Ctrl-C, which a command may catch, but never this process.
//
// [Tunnel.Open] blocks for as long as ssh asks the user questions. Read [Tunnel] first.
package sshtunnel

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"unicode"

	"golang.org/x/sys/unix"
)

// ErrLost is in the error of a tunnel that was open and has ended. It does not log in again.
var ErrLost = errors.New("the ssh connection was lost")

// Tunnel leads to one socket. Fill in the exported fields, and call Close when done.
type Tunnel struct {
	Host   Host
	Socket string    // its path on Host
	Stderr io.Writer // for what ssh has to say; if nil, ssh may neither say nor ask anything

	once     sync.Once
	err      error // of the login
	ssh      *process
	local    *os.File    // the socket that ssh listens on, which no longer has a name
	answered atomic.Bool // something has come through
	asking   sync.Mutex  // the shell takes one question at a time

	whileOpen        context.Context
	closeConnections context.CancelFunc
}

// Open logs in at its first call, and returns the outcome of that at every call.
func (t *Tunnel) Open(ctx context.Context) error {
	t.once.Do(func() { t.err = t.open(ctx) })
	return t.err
}

func (t *Tunnel) open(ctx context.Context) error {
	if !isForwardable(t.Socket) {
		return fmt.Errorf(`ssh cannot forward the socket %q: give an absolute path of at most %d bytes, without any of %s`, t.Socket, maxSocketPath, specialInForward)
	}
	t.whileOpen, t.closeConnections = context.WithCancel(context.Background())
	interrupted, raise := holdSignals()
	defer raise()
	parent := os.TempDir()
	if !isForwardable(parent + "/podherd-4294967295/ssh") {
		parent = "/tmp"
	}
	dir, err := os.MkdirTemp(parent, "podherd-")
	if err != nil {
		return fmt.Errorf("make a folder for ssh's socket: %w", err)
	}
	defer os.RemoveAll(dir) // now, so that no way of ending leaves it behind
	local := filepath.Join(dir, "ssh")
	if t.ssh, err = start(t.Host, local+":"+t.Socket, t.Stderr); err != nil {
		return err
	}
	if err := t.ssh.awaitLogin(ctx, interrupted); err != nil {
		return err
	}
	if t.local, err = os.OpenFile(local, unix.O_PATH, 0); err != nil {
		return fmt.Errorf("ssh logged in to %s, but forwards no socket: %w", t.Host, err)
	}
	return nil
}

const (
	maxSocketPath = 107
	// specialInForward are the characters that ssh's -L would split at or expand.
	specialInForward = `:%$\`
)

func isForwardable(path string) bool {
	return filepath.IsAbs(path) && len(path) <= maxSocketPath && !strings.ContainsAny(path, specialInForward) && !strings.ContainsFunc(path, unicode.IsControl)
}

// Dial connects to the socket of an open tunnel. If nothing listens there, the connection ends at once: see [Tunnel.Diagnose].
func (t *Tunnel) Dial(ctx context.Context) (net.Conn, error) {
	c, err := new(net.Dialer).DialContext(ctx, "unix", fmt.Sprint("/proc/self/fd/", t.local.Fd()))
	if err != nil {
		return nil, err
	}
	context.AfterFunc(t.whileOpen, func() { _ = c.Close() })
	return conn{c, &t.answered}, nil
}

type conn struct {
	net.Conn
	answered *atomic.Bool
}

func (c conn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if n > 0 {
		c.answered.Store(true)
	}
	return n, err
}

// Close returns when ssh has ended.
func (t *Tunnel) Close() {
	t.once.Do(func() { t.err = net.ErrClosed })
	if t.ssh != nil {
		t.closeConnections()
		t.ssh.stop()
	}
	if t.local != nil {
		t.ssh.cancelForward()
		_ = t.local.Close()
	}
}

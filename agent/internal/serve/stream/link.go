// Package stream speaks kubectl's protocols for exec and port-forward, over
// SPDY. It owns the client's connection: it notices a client that has vanished,
// and does not close on one that is still reading. Its functions block for as
// long as the session lasts. Read [Exec] first.
package stream

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"sync/atomic"
	"time"
)

const (
	// setUpPatience is how long a client may take to open its streams.
	setUpPatience = 30 * time.Second
	// neverIdle lets a shell or a tunnel be silent for as long as its client is there.
	neverIdle = 0
	// lastWords is how long a client has to hear why its session was ended.
	lastWords = time.Second
	// lingerPatience is how long a client may take to read what has been sent.
	lingerPatience = 10 * time.Minute
	heartbeat      = time.Second
)

var (
	errClientGone = errors.New("the client has gone")
	errStopping   = errors.New("the agent is stopping")
)

// link is a response whose connection stays in view after the library has taken it over.
type link struct {
	http.ResponseWriter
	ctx  context.Context // ends when the client has gone, or the server stops
	end  context.CancelCauseFunc
	conn *watched // nil until the upgrade
}

func newLink(w http.ResponseWriter, r *http.Request) *link {
	l := &link{ResponseWriter: w}
	l.ctx, l.end = context.WithCancelCause(context.WithoutCancel(r.Context()))
	context.AfterFunc(r.Context(), func() { l.end(errStopping) })
	return l
}

func (l *link) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffered, err := http.NewResponseController(l.ResponseWriter).Hijack()
	if err != nil {
		return nil, nil, err
	}
	l.conn = &watched{Conn: conn, lost: func() { l.end(errClientGone) }, in: io.MultiReader(io.LimitReader(buffered, int64(buffered.Reader.Buffered())), conn)}
	context.AfterFunc(l.ctx, func() { time.AfterFunc(lastWords, func() { _ = conn.Close() }) })
	return l.conn, bufio.NewReadWriter(bufio.NewReader(l.conn), bufio.NewWriter(l.conn)), nil
}

// close waits for the client to hang up first. Otherwise its next ping would
// reset the connection, and with it the output that it has not read yet.
func (l *link) close() {
	defer l.end(nil)
	if l.conn == nil {
		return
	}
	l.conn.over.Store(true)
	if half, ok := l.conn.Conn.(interface{ CloseWrite() error }); ok {
		_ = half.CloseWrite()
	}
	_ = l.conn.SetReadDeadline(time.Now().Add(lingerPatience))
	_, _ = io.Copy(io.Discard, l.conn.Conn)
	_ = l.conn.Conn.Close()
}

// watched is the connection as the library sees it.
type watched struct {
	net.Conn
	in   io.Reader
	lost func()
	over atomic.Bool
}

func (c *watched) Read(data []byte) (int, error) {
	n, err := c.in.Read(data)
	if c.over.Load() {
		return 0, io.EOF
	} else if err != nil {
		c.lost()
	}
	return n, err
}

func (c *watched) Write(data []byte) (int, error) {
	n, err := c.Conn.Write(data)
	if err != nil {
		c.lost()
	}
	return n, err
}

// Close leaves the closing to the link.
func (c *watched) Close() error { return nil }

// beat sends empty frames until ctx ends or one fails. While input is backed
// up nothing is read from the connection, and only a write shows that it is dead.
func beat(ctx context.Context, stream io.Writer) {
	ticker := time.NewTicker(heartbeat)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			if _, err := stream.Write(nil); err != nil {
				return
			}
		}
	}
}

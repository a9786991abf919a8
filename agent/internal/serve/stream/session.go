// Package stream speaks Kubernetes' protocols for exec, attach and port-forward, over
// SPDY and WebSocket. It owns the client's connection: it notices a client that
// has vanished, and does not close on one that is still reading. Its functions block
// for as long as the session lasts, and know no routes. Read [Exec] first.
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

	"k8s.io/streaming/pkg/httpstream/wsstream"
)

const (
	// streamCreationTimeout is how long a client may take to open its streams.
	streamCreationTimeout = 30 * time.Second
	// noIdleTimeout turns off the library's idle limit, which each heartbeat would renew.
	noIdleTimeout = 0
	// closeDelay is how long a client has to read why its session was ended.
	closeDelay = time.Second
	// lingerTimeout is how long a client may take to read what has been sent.
	lingerTimeout   = 10 * time.Minute
	heartbeatPeriod = time.Second
)

var (
	errClientGone = errors.New("the client has gone")
	errStopping   = errors.New("the agent is stopping")
)

// session is a response that keeps track of its connection after the library has taken it over.
type session struct {
	http.ResponseWriter
	ctx  context.Context // ends when the client has gone, or the server stops
	end  context.CancelCauseFunc
	conn *watchedConn // nil until the upgrade

	webSocket bool
	// unfinished counts a WebSocket's processes or ports that have not ended yet.
	unfinished atomic.Int32
	// activity tells endWhenIdle of traffic.
	activity chan struct{}
}

func newSession(w http.ResponseWriter, r *http.Request, idleLimit time.Duration) *session {
	s := &session{ResponseWriter: w, webSocket: wsstream.IsWebSocketRequest(r), activity: make(chan struct{}, 1)}
	s.ctx, s.end = context.WithCancelCause(context.WithoutCancel(r.Context()))
	context.AfterFunc(r.Context(), func() { s.end(errStopping) })
	if idleLimit > 0 {
		go s.endWhenIdle(idleLimit)
	}
	return s
}

func (s *session) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffered, err := http.NewResponseController(s.ResponseWriter).Hijack()
	if err != nil {
		return nil, nil, err
	}
	s.conn = &watchedConn{Conn: conn, session: s, in: io.MultiReader(io.LimitReader(buffered, int64(buffered.Reader.Buffered())), conn)}
	context.AfterFunc(s.ctx, func() { time.AfterFunc(closeDelay, func() { _ = conn.Close() }) })
	return s.conn, bufio.NewReadWriter(bufio.NewReader(s.conn), bufio.NewWriter(s.conn)), nil
}

// close waits for the client to hang up first. Otherwise its next ping would
// reset the connection, and with it the output that it has not read yet.
func (s *session) close() {
	defer s.end(nil)
	if s.conn == nil {
		return
	}
	s.conn.closing.Store(true)
	if half, ok := s.conn.Conn.(interface{ CloseWrite() error }); ok {
		_ = half.CloseWrite()
	}
	_ = s.conn.SetReadDeadline(time.Now().Add(lingerTimeout))
	_, _ = io.Copy(io.Discard, s.conn.Conn)
	_ = s.conn.Conn.Close()
}

// watchedConn is the connection as the library sees it.
type watchedConn struct {
	net.Conn
	in      io.Reader
	session *session
	reading atomic.Bool
	closing atomic.Bool
}

func (c *watchedConn) Read(data []byte) (int, error) {
	c.reading.Store(true)
	defer c.reading.Store(false)
	n, err := c.in.Read(data)
	c.session.noteTraffic(n)
	if c.closing.Load() {
		return 0, io.EOF
	} else if err != nil {
		c.session.end(errClientGone)
	}
	return n, err
}

func (c *watchedConn) Write(data []byte) (int, error) {
	n, err := c.Conn.Write(data)
	if err != nil {
		c.session.end(errClientGone)
	}
	return n, err
}

// Close leaves the closing to the session. The library closes a WebSocket early only if the client has.
func (c *watchedConn) Close() error {
	if c.session.webSocket && c.session.unfinished.Load() > 0 {
		c.session.end(errClientGone)
	}
	return nil
}

// sendHeartbeats sends empty frames until ctx ends or one fails. While input is backed
// up nothing is read from the connection, and only a write shows that it is dead.
func (s *session) sendHeartbeats(ctx context.Context, stream io.Writer) {
	ticker := time.NewTicker(heartbeatPeriod)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			if s.webSocket && s.conn.reading.Load() { // its clients take an empty frame for the end of a timed read
				continue
			}
			if _, err := stream.Write(nil); err != nil {
				return
			}
		}
	}
}

package probes

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"sync"

	"golang.org/x/net/http/httpguts"
)

// inlineHTTP1 sends an unencrypted HTTP/1.1 request in the caller's goroutine,
// and leaves other requests to the http.Transport. That passes each request
// between four goroutines, and waking them is much of an idle node's CPU use.
type inlineHTTP1 struct{ *http.Transport }

func (t inlineHTTP1) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.URL.Scheme != "http" || !t.Protocols.HTTP1() || !validHeader(request.Header) {
		return t.Transport.RoundTrip(request)
	}
	ctx := request.Context()
	conn, err := dial(ctx, net.JoinHostPort(request.URL.Hostname(), cmp.Or(request.URL.Port(), "80")))
	if err != nil {
		return nil, err
	}
	limited := &limitedConn{Conn: conn, ctx: ctx, remaining: t.MaxResponseHeaderBytes + maxOutput}
	limited.stopCloseOnCancel = context.AfterFunc(ctx, func() { _ = conn.Close() })
	limited.reader = readers.Get().(*bufio.Reader)
	limited.reader.Reset(limited)
	response, err := limited.send(request)
	if err != nil {
		_ = limited.Close()
		return nil, cmp.Or(ctx.Err(), err)
	}
	response.Body = struct {
		io.Reader
		io.Closer
	}{response.Body, limited}
	return response, nil
}

func validHeader(header http.Header) bool {
	for name, values := range header {
		for _, value := range values {
			if !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value) {
				return false
			}
		}
	}
	return true
}

// New buffers would be half of a probe's garbage.
var (
	readers = sync.Pool{New: func() any { return bufio.NewReader(nil) }}
	writers = sync.Pool{New: func() any { return bufio.NewWriter(nil) }}
)

func (c *limitedConn) write(request *http.Request) error {
	writer := writers.Get().(*bufio.Writer)
	defer writers.Put(writer)
	defer writer.Reset(nil)
	writer.Reset(c)
	closing := *request
	closing.Close = true
	if err := closing.Write(writer); err != nil {
		return err
	}
	return writer.Flush()
}

func (c *limitedConn) send(request *http.Request) (*http.Response, error) {
	writeErr := c.write(request) // a server may answer and hang up without reading
	for {
		response, err := http.ReadResponse(c.reader, request)
		if err != nil {
			return nil, cmp.Or(writeErr, err)
		} else if code := response.StatusCode; code/100 != 1 || code == http.StatusSwitchingProtocols {
			return response, nil
		}
	}
}

// limitedConn is the connection of one request. It limits the size of the
// response, and reports a cancelled context as such.
type limitedConn struct {
	net.Conn
	ctx               context.Context
	remaining         int64
	stopCloseOnCancel func() bool
	reader            *bufio.Reader // another request's after Close
}

func (c *limitedConn) Read(buffer []byte) (int, error) {
	if c.remaining <= 0 {
		return 0, errors.New("the server's response headers are too long")
	}
	n, err := c.Conn.Read(buffer)
	if c.remaining -= int64(n); err != nil {
		err = cmp.Or(c.ctx.Err(), err)
	}
	return n, err
}

func (c *limitedConn) Close() error {
	c.stopCloseOnCancel()
	if c.reader != nil {
		c.reader.Reset(nil)
		readers.Put(c.reader)
		c.reader = nil
	}
	return c.Conn.Close()
}

package probes

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"net/http"

	"golang.org/x/net/http/httpguts"
)

// plain makes an unencrypted HTTP/1.1 exchange in the caller's goroutine, and
// leaves the rest to a transport. That hands each request between four
// goroutines, whose waking is much of what an idle node does.
type plain struct{ *http.Transport }

func (p plain) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.URL.Scheme != "http" || !p.Protocols.HTTP1() || !sendable(request.Header) {
		return p.Transport.RoundTrip(request)
	}
	ctx := request.Context()
	conn, err := dial(ctx, net.JoinHostPort(request.URL.Hostname(), cmp.Or(request.URL.Port(), "80")))
	if err != nil {
		return nil, err
	}
	line := &line{Conn: conn, ctx: ctx, left: p.MaxResponseHeaderBytes + maxOutput}
	line.release = context.AfterFunc(ctx, func() { _ = conn.Close() })
	response, err := exchange(line, request)
	if err != nil {
		_ = line.Close()
		return nil, cmp.Or(ctx.Err(), err)
	}
	response.Body = struct {
		io.Reader
		io.Closer
	}{response.Body, line}
	return response, nil
}

func sendable(header http.Header) bool {
	for name, values := range header {
		for _, value := range values {
			if !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value) {
				return false
			}
		}
	}
	return true
}

func exchange(conn io.ReadWriter, request *http.Request) (*http.Response, error) {
	last := *request
	last.Close = true
	unsent := last.Write(conn) // a server may answer and hang up without reading
	for answers := bufio.NewReader(conn); ; {
		response, err := http.ReadResponse(answers, request)
		if err != nil {
			return nil, cmp.Or(unsent, err)
		} else if code := response.StatusCode; code/100 != 1 || code == http.StatusSwitchingProtocols {
			return response, nil
		}
	}
}

// line is the connection of one exchange.
type line struct {
	net.Conn
	ctx     context.Context
	left    int64
	release func() bool
}

func (l *line) Read(buffer []byte) (int, error) {
	if l.left <= 0 {
		return 0, errors.New("the server's response headers are too long")
	}
	n, err := l.Conn.Read(buffer)
	if l.left -= int64(n); err != nil {
		err = cmp.Or(l.ctx.Err(), err)
	}
	return n, err
}

func (l *line) Close() error {
	l.release()
	return l.Conn.Close()
}

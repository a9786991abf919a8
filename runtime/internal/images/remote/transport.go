package remote

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"time"
)

// transport ends a request whose host stops sending. It counts only time spent
// waiting for the host, so neither a slow link nor a slow disk is a stall.
type transport struct {
	session *Session
	next    http.RoundTripper
}

func (t *transport) RoundTrip(req *http.Request) (*http.Response, error) {
	ctx, cancel := context.WithCancelCause(req.Context())
	req = req.Clone(ctx)
	dropRedirectedAuth(req)
	b := &timedBody{session: t.session, ctx: ctx, cancel: cancel}
	b.timer = time.AfterFunc(t.session.StallLimit, func() {
		cancel(fmt.Errorf("stalled: %s sent nothing for %v", req.URL.Host, t.session.StallLimit))
	})
	resp, err := t.next.RoundTrip(req)
	t.session.unanswered.Store(err != nil)
	if err = b.stopTimer(err); err != nil {
		cancel(nil)
		return nil, err
	}
	b.body, resp.Body = resp.Body, b
	return resp, nil
}

// dropRedirectedAuth removes the credentials that net/http keeps on a
// redirect to a subdomain, another port or plain HTTP.
func dropRedirectedAuth(req *http.Request) {
	first := req
	for first.Response != nil && first.Response.Request != nil {
		first = first.Response.Request
	}
	elsewhere := req.URL.Host != first.URL.Host || req.URL.Scheme == "http" && first.URL.Scheme == "https"
	if elsewhere && req.Header.Get("Authorization") == first.Header.Get("Authorization") {
		req.Header.Del("Authorization")
	}
}

// timedBody is a response body, each read of which has the stall limit.
type timedBody struct {
	session *Session
	ctx     context.Context //nolint:containedctx // the request's, as the body is
	cancel  context.CancelCauseFunc
	timer   *time.Timer
	body    io.ReadCloser
}

func (b *timedBody) stopTimer(err error) error {
	b.timer.Stop()
	if err != nil && err != io.EOF && b.ctx.Err() != nil { //nolint:errorlint // Read returns EOF itself
		return context.Cause(b.ctx)
	}
	return err
}

func (b *timedBody) Read(p []byte) (int, error) {
	b.timer.Reset(b.session.StallLimit)
	n, err := b.body.Read(p)
	b.session.Received(int64(n))
	return n, b.stopTimer(err)
}

func (b *timedBody) Close() error {
	defer b.cancel(nil)
	return b.body.Close()
}

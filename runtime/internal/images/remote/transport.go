package remote

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"time"
)

// transport ends a request whose host falls silent. It counts only time spent
// waiting for the host, so neither a slow link nor a slow disk is a stall.
type transport struct {
	session *Session
	next    http.RoundTripper
}

func (t *transport) RoundTrip(req *http.Request) (*http.Response, error) {
	ctx, cancel := context.WithCancelCause(req.Context())
	req = req.Clone(ctx)
	dropForeignLogin(req)
	w := &watch{session: t.session, ctx: ctx, cancel: cancel}
	w.timer = time.AfterFunc(t.session.Patience, func() {
		cancel(fmt.Errorf("stalled: %s sent nothing for %v", req.URL.Host, t.session.Patience))
	})
	resp, err := t.next.RoundTrip(req)
	t.session.silent.Store(err != nil)
	if err = w.arrived(err); err != nil {
		cancel(nil)
		return nil, err
	}
	w.body, resp.Body = resp.Body, w
	return resp, nil
}

// dropForeignLogin undoes net/http's habit of taking a login along on a
// redirect to a subdomain, another port or plain HTTP.
func dropForeignLogin(req *http.Request) {
	first := req
	for first.Response != nil && first.Response.Request != nil {
		first = first.Response.Request
	}
	elsewhere := req.URL.Host != first.URL.Host || req.URL.Scheme == "http" && first.URL.Scheme == "https"
	if elsewhere && req.Header.Get("Authorization") == first.Header.Get("Authorization") {
		req.Header.Del("Authorization")
	}
}

// watch is the body of one answer.
type watch struct {
	session *Session
	ctx     context.Context //nolint:containedctx // the request's, as the body is
	cancel  context.CancelCauseFunc
	timer   *time.Timer
	body    io.ReadCloser
}

func (w *watch) arrived(err error) error {
	w.timer.Stop()
	if err != nil && err != io.EOF && w.ctx.Err() != nil { //nolint:errorlint // Read returns EOF itself
		return context.Cause(w.ctx)
	}
	return err
}

func (w *watch) Read(p []byte) (int, error) {
	w.timer.Reset(w.session.Patience)
	n, err := w.body.Read(p)
	w.session.Received(int64(n))
	return n, w.arrived(err)
}

func (w *watch) Close() error {
	defer w.cancel(nil)
	return w.body.Close()
}

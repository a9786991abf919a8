package remote

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"time"
)

const (
	// stallLimit is how long a host may send nothing. containerd's client then asks again for what it
	// lacks, and gives up after four or five such waits in a row: about the five minutes of its CRI.
	stallLimit = time.Minute
	// mirrorAnswerLimit is how long a host that is not the last may take to begin its answer.
	mirrorAnswerLimit = 30 * time.Second

	// With [Session.CanFallBack], nothing is asked twice, and a host that cannot be reached is told from
	// one that is slow. fallBackConnectLimit outlasts one lost DNS packet, which costs 5 s.
	fallBackConnectLimit = 6 * time.Second
	fallBackStallLimit   = 20 * time.Second
)

// stallError is a net.Error and a timeout, after which containerd's client repeats a request.
type stallError struct {
	host  string
	limit time.Duration
}

func (e stallError) Error() string {
	return fmt.Sprintf("stalled: %s sent nothing for %v", e.host, e.limit)
}
func (stallError) Timeout() bool   { return true }
func (stallError) Temporary() bool { return true }

// limits returns how long a host may take to begin an answer, and to go on with it.
func (s *Session) limits(host string) (answer, stall time.Duration) {
	if s.CanFallBack {
		return fallBackStallLimit, fallBackStallLimit
	} else if _, mirror := s.mirrors.Load(host); mirror {
		return mirrorAnswerLimit, stallLimit
	}
	return stallLimit, stallLimit
}

// transport ends a request whose host stops sending. It counts only time spent
// waiting for the host, so neither a slow link nor a slow disk is a stall.
type transport struct {
	session *Session
	next    http.RoundTripper
}

func (t *transport) RoundTrip(req *http.Request) (*http.Response, error) {
	ctx, cancel := context.WithCancelCause(req.Context())
	host := req.URL.Host
	if t.session.CanFallBack {
		connecting := time.AfterFunc(fallBackConnectLimit, func() {
			cancel(fmt.Errorf("no connection to %s within %v", host, fallBackConnectLimit))
		})
		defer connecting.Stop()
		ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
			GotConn: func(httptrace.GotConnInfo) { connecting.Stop() },
			ConnectDone: func(_, _ string, err error) { // before any TLS
				if err == nil {
					connecting.Stop()
				}
			},
		})
	}
	req = req.Clone(ctx)
	dropRedirectedAuth(req)
	answerLimit, limit := t.session.limits(host)
	answering := time.AfterFunc(answerLimit, func() { cancel(stallError{host, answerLimit}) })
	resp, err := t.next.RoundTrip(req)
	answering.Stop()
	t.session.unanswered.Store(err != nil)
	if err != nil {
		defer cancel(nil)
		return nil, t.session.requestError(cmp.Or(context.Cause(ctx), err))
	}
	timer := time.AfterFunc(limit, func() { cancel(stallError{host, limit}) })
	timer.Stop()
	resp.Body = &timedBody{session: t.session, ctx: ctx, cancel: cancel, limit: limit, timer: timer, body: resp.Body}
	return resp, nil
}

// requestError hides that an error is a timeout, if the request is not to be repeated.
func (s *Session) requestError(err error) error {
	if timeout, ok := errors.AsType[net.Error](err); ok && timeout.Timeout() && s.CanFallBack {
		return errors.New(err.Error())
	}
	return err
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
	limit   time.Duration
	timer   *time.Timer
	body    io.ReadCloser
}

func (b *timedBody) Read(p []byte) (int, error) {
	b.timer.Reset(b.limit)
	n, err := b.body.Read(p)
	b.timer.Stop()
	b.session.Received(int64(n))
	if err == nil || err == io.EOF {
		return n, err
	}
	cause := context.Cause(b.ctx)
	if _, stalled := errors.AsType[stallError](cause); cause != nil && (!stalled || b.session.CanFallBack) {
		return n, cause
	}
	// After this error, and no other, containerd's client asks for the rest of the blob.
	b.session.broken.Store(new(cmp.Or(cause, err)))
	return n, io.ErrUnexpectedEOF
}

func (b *timedBody) Close() error {
	defer b.cancel(nil)
	return b.body.Close()
}

package apiserver

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptrace"
	"sync/atomic"
)

// ErrPluginHangs is in the error of a request that ended while it waited for its credential.
var ErrPluginHangs = errors.New("the kubeconfig's exec plugin has not finished")

// withPlugin ends a request with its context. client-go waits for an exec plugin for as long as that runs.
type withPlugin struct {
	next    http.RoundTripper
	command string
	// underWay bounds the goroutines that a plugin can hold up.
	underWay chan struct{}
}

func (t withPlugin) RoundTrip(request *http.Request) (*http.Response, error) {
	ctx := request.Context()
	var hasCredential atomic.Bool
	ended := func() error {
		if hasCredential.Load() {
			return ctx.Err()
		}
		return fmt.Errorf("%w (%s): %w", ErrPluginHangs, t.command, ctx.Err())
	}
	select {
	case t.underWay <- struct{}{}:
	case <-ctx.Done():
		return nil, ended()
	}
	type result struct {
		response *http.Response
		err      error
	}
	results := make(chan result)
	own := request.Clone(httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GetConn: func(string) { hasCredential.Store(true) }}))
	go func() {
		response, err := t.next.RoundTrip(own)
		<-t.underWay
		select {
		case results <- result{response, err}:
		case <-ctx.Done():
			if err == nil {
				_ = response.Body.Close()
			}
		}
	}()
	select {
	case r := <-results:
		return r.response, r.err
	case <-ctx.Done():
		return nil, ended()
	}
}

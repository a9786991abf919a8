package probes

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"

	v1 "k8s.io/api/core/v1"
)

const maxRedirects = 10

func checkHTTP(ctx context.Context, action *v1.HTTPGetAction, t Target) Result {
	request, err := newRequest(ctx, action, t, probeUserAgent)
	if err != nil {
		return errorResult(err)
	}
	client, closeConns := newClient(ctx, action)
	defer closeConns()
	response, err := client.Do(request)
	if err != nil {
		return connectionResult(err)
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(io.LimitReader(response.Body, maxOutput))
	switch status := response.StatusCode; {
	case err != nil:
		return errorResult(fmt.Errorf("read response body: %w", err))
	case status < http.StatusOK || status >= http.StatusBadRequest:
		return Result{Failure, fmt.Sprintf("HTTP probe failed with statuscode: %d", status)}
	case status >= http.StatusMultipleChoices:
		return Result{Warning, "Probe terminated redirects, Response body: " + string(body)}
	}
	return Result{Outcome: Success}
}

// runHTTPHook succeeds on any status: the hook was delivered.
func runHTTPHook(ctx context.Context, action *v1.HTTPGetAction, t Target) error {
	request, err := newRequest(ctx, action, t, hookUserAgent)
	if err != nil {
		return err
	}
	client, closeConns := newClient(ctx, action)
	defer closeConns()
	response, err := client.Do(request)
	if errors.Is(err, http.ErrSchemeMismatch) {
		request = request.Clone(ctx)
		request.URL.Scheme = "http"
		request.Header.Del("Authorization") // it was meant to travel encrypted
		response, err = client.Do(request)
	}
	if err != nil {
		return err
	}
	// A handler may send its headers first and do its work afterwards.
	_, _ = io.Copy(io.Discard, io.LimitReader(response.Body, maxOutput))
	_ = response.Body.Close()
	return ctx.Err()
}

func newRequest(ctx context.Context, action *v1.HTTPGetAction, t Target, userAgent string) (*http.Request, error) {
	address, err := t.address(action.Host, action.Port)
	if err != nil {
		return nil, err
	}
	target, err := url.Parse(action.Path)
	if err != nil {
		target = &url.URL{Path: action.Path}
	}
	// Whatever the path looks like, it does not choose the server.
	target.Scheme, target.Host, target.Opaque = "http", address, ""
	if action.Scheme == v1.URISchemeHTTPS {
		target.Scheme = "https"
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, target.String(), nil)
	if err != nil {
		return nil, err
	}
	header := request.Header
	for _, h := range action.HTTPHeaders {
		header.Add(h.Name, h.Value)
	}
	if header.Values("User-Agent") == nil { // net/http leaves an empty one out
		header.Set("User-Agent", userAgent)
	}
	if header.Values("Accept") == nil {
		header.Set("Accept", "*/*")
	} else if header.Get("Accept") == "" {
		header.Del("Accept")
	}
	request.Host = header.Get("Host")
	return request, nil
}

// newClient returns a client for one exchange. A transport lets dials and
// handshakes outlive their request, so closeConns closes its connections directly.
func newClient(ctx context.Context, action *v1.HTTPGetAction) (client *http.Client, closeConns func()) {
	ctx, closeConns = context.WithCancel(context.WithoutCancel(ctx))
	transport := &http.Transport{
		DialContext: func(_ context.Context, _, address string) (net.Conn, error) {
			conn, err := dial(ctx, address)
			if err == nil {
				context.AfterFunc(ctx, func() { _ = conn.Close() })
			}
			return conn, err
		},
		TLSClientConfig:        unverifiedTLS(),
		DisableKeepAlives:      true,
		DisableCompression:     true,
		MaxResponseHeaderBytes: 1 << 20,
		Protocols:              new(http.Protocols),
	}
	if action.Protocol != nil && *action.Protocol == v1.HTTPProtocolHTTP2 {
		transport.Protocols.SetUnencryptedHTTP2(true)
	} else {
		transport.Protocols.SetHTTP1(true)
		transport.Protocols.SetHTTP2(true) // only where TLS negotiates it
	}
	return &http.Client{Transport: inlineHTTP1{transport}, CheckRedirect: sameHostOnly}, closeConns
}

// unverifiedTLS accepts any certificate: a pod's rarely names its IP address.
func unverifiedTLS() *tls.Config {
	return &tls.Config{InsecureSkipVerify: true} //nolint:gosec // as Kubernetes specifies
}

func sameHostOnly(next *http.Request, via []*http.Request) error {
	if !strings.EqualFold(next.URL.Hostname(), via[0].URL.Hostname()) {
		return http.ErrUseLastResponse
	}
	if len(via) >= maxRedirects {
		return fmt.Errorf("stopped after %d redirects", maxRedirects)
	}
	return nil
}

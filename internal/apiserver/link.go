package apiserver

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"time"
)

// Link says how a client's requests have fared. Its times are zero for what has not happened.
type Link struct {
	LastSuccess time.Time
	LastFailure time.Time
	LastError   string
}

// Up reports whether the latest request was answered.
func (l Link) Up() bool { return l.LastSuccess.After(l.LastFailure) }

// Link does not block.
func (c *Client) Link() Link {
	c.link.mu.Lock()
	defer c.link.mu.Unlock()
	return c.link.Link
}

// Failures is signalled when a request gets no answer. It is for one reader.
func (c *Client) Failures() <-chan struct{} { return c.link.failures }

// linkRecorder sees every request.
type linkRecorder struct {
	mu sync.Mutex
	Link
	failures chan struct{}
}

func (l *linkRecorder) wrap(next http.RoundTripper) http.RoundTripper {
	return recordedTransport{next, l}
}

// note counts a refusal of one object as an answer, but not a refusal of the node's credential.
func (l *linkRecorder) note(response *http.Response, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case err != nil:
		l.LastFailure, l.LastError = time.Now(), err.Error()
	case response.StatusCode == http.StatusUnauthorized || response.StatusCode >= http.StatusInternalServerError:
		l.LastFailure, l.LastError = time.Now(), "the API server answered "+response.Status
	default:
		l.LastSuccess = time.Now()
		return
	}
	select {
	case l.failures <- struct{}{}:
	default:
	}
}

type recordedTransport struct {
	next http.RoundTripper
	link *linkRecorder
}

func (t recordedTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := t.next.RoundTrip(request)
	if !errors.Is(request.Context().Err(), context.Canceled) {
		t.link.note(response, err)
	}
	return response, err
}

// WrappedRoundTripper lets client-go reach the connections.
func (t recordedTransport) WrappedRoundTripper() http.RoundTripper { return t.next }

package stream

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"
)

func TestOnlyTrafficKeepsASessionWithAnIdleLimit(t *testing.T) {
	for name, c := range map[string]struct {
		limit         time.Duration
		input, output string // each half minute
		ends          bool
	}{
		"heartbeats alone": {limit: time.Minute, ends: true},
		"input or a ping":  {limit: time.Minute, input: "x"},
		"output":           {limit: time.Minute, output: "x"},
		"no limit":         {},
	} {
		synctest.Test(t, func(t *testing.T) {
			s := newSession(httptest.NewRecorder(), httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/", nil), c.limit)
			defer s.close()
			conn, out := &watchedConn{session: s, in: strings.NewReader(strings.Repeat(c.input, 100))}, output{io.Discard, s}
			go s.sendHeartbeats(s.ctx, out)
			for range 10 {
				time.Sleep(30 * time.Second)
				if c.input != "" {
					_, err := conn.Read(make([]byte, 1))
					must(t, err)
				}
				_, err := io.WriteString(out, c.output)
				must(t, err)
			}
			if ended := s.ctx.Err() != nil; ended != c.ends {
				t.Errorf("%s: ended: %v", name, ended)
			}
		})
	}
}

func TestATunnelWithNoStreamEndsAtItsIdleLimit(t *testing.T) {
	c := connect(t, "portforward.k8s.io", func(w http.ResponseWriter, r *http.Request) {
		must(t, Forward(w, r, time.Millisecond, &v1.Pod{}, nil))
	})
	must(t, c.conn.SetDeadline(time.Time{})) // which would end it too
	await(t, c.served, "the end of the session")
}

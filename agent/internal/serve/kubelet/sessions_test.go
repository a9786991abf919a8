package kubelet

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"golang.org/x/net/websocket"
	v1 "k8s.io/api/core/v1"

	"podherd/agent/internal/serve/api"
	"podherd/runtime"
)

// silent is a runtime in which nothing happens until a session is ended. It tells why that was.
type silent struct {
	api.SessionRuntime
	ended chan error
}

func (s silent) wait(ctx context.Context) error {
	<-ctx.Done()
	s.ended <- context.Cause(ctx)
	return ctx.Err()
}

func (s silent) Exec(ctx context.Context, _ runtime.Run, _ []string, _ runtime.Streams) (int, error) {
	return 0, s.wait(ctx)
}

func (s silent) Attach(ctx context.Context, _ runtime.Run, _ runtime.Streams) error {
	return s.wait(ctx)
}

func (s silent) Dial(ctx context.Context, _ *v1.Pod, _ uint16) (*net.TCPConn, error) {
	return nil, s.wait(ctx)
}

func TestIdleSessionsAreEnded(t *testing.T) {
	f, pods := newFixture(t, "ann get proxy"), silent{ended: make(chan error, 1)}
	if limit := f.cfg.sessions().IdleLimit; limit != 4*time.Hour {
		t.Errorf("the default limit is %v", limit)
	}
	f.cfg.Sessions = api.Sessions{Runtime: pods, IdleLimit: 10 * time.Millisecond}
	port := f.cfg.handler()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r.TLS = &tls.ConnectionState{}
		port.ServeHTTP(w, r)
	}))
	defer server.Close()
	for _, path := range []string{"/exec/shop/web/app?command=sh&output=1", "/attach/shop/web/app?output=1", "/portForward/shop/web?port=80"} {
		config, err := websocket.NewConfig("ws://"+server.Listener.Addr().String()+path, server.URL)
		f.must(err)
		config.Protocol, config.Header = []string{"v4.channel.k8s.io"}, http.Header{"Authorization": {"Bearer of-ann"}}
		conn, err := config.DialContext(t.Context())
		f.must(err)
		select {
		case why := <-pods.ended:
			if why.Error() != "the session was idle for 10ms" {
				t.Errorf("%s ended because %v", path, why)
			}
		case <-time.After(time.Minute):
			t.Errorf("%s goes on", path)
		}
		_ = conn.Close() // the server may have been first
	}
}

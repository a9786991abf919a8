package podapi

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"podherd/agent/internal/desired"
	"podherd/agent/internal/desired/defaults"
	"podherd/agent/internal/desired/rbac"
)

func newServer(t *testing.T, renew func([]types.UID)) *Server {
	t.Helper()
	loopback := netip.MustParseAddr("127.0.0.1")
	s := New(Config{
		KeyDir: t.TempDir(), Address: loopback, Listening: func(netip.AddrPort) {}, ClusterIP: func() netip.Addr { return loopback },
		MayConnect: func(from netip.Addr) bool { return from == loopback }, Policy: func() *rbac.Policy { return &rbac.Policy{} },
		Renew: renew, Logger: slog.New(slog.DiscardHandler),
	})
	t.Cleanup(s.Close)
	return s
}

func addPod(s *Server, uid types.UID) *v1.Pod {
	pod := &v1.Pod{Spec: v1.PodSpec{Containers: []v1.Container{{}}}}
	pod.Namespace, pod.Name, pod.UID = "shop", "web", uid
	defaults.Account{Token: true}.AddTo(pod)
	s.Observe(desired.Observed{Pod: pod})
	return pod
}

func tokenOf(t *testing.T, s *Server, pod *v1.Pod, audience string) string {
	t.Helper()
	text, err := s.Token(pod, &v1.ServiceAccountTokenProjection{Audience: audience, ExpirationSeconds: new(int64(600))})
	if err != nil {
		t.Fatal(err)
	}
	return text
}

func TestATokensLife(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		renewals := 0
		s := newServer(t, func([]types.UID) { renewals++ })
		want := func(what, text string, valid bool) {
			t.Helper()
			if _, _, err := s.authenticate(text); (err == nil) != valid {
				t.Errorf("%s: %v", what, err)
			}
		}
		pod, other := addPod(s, "a"), newServer(t, nil)
		first := tokenOf(t, s, pod, "")
		want("another node's", tokenOf(t, other, addPod(other, "a"), ""), false)
		time.Sleep(299 * time.Second)
		if s.renewDue(); renewals > 0 || tokenOf(t, s, pod, "") != first {
			t.Error("renewed before half of its life")
		}
		time.Sleep(time.Second)
		s.renewDue()
		second := tokenOf(t, s, pod, "")
		if renewals != 1 || second == first {
			t.Error("not renewed")
		}
		want("renewed, and not expired", first, true)
		time.Sleep(300 * time.Second)
		want("expired", first, false)
		want("its successor", second, true)
		want("for another audience", tokenOf(t, s, pod, "vault"), false)
		s.Forget(pod)
		addPod(s, "b")
		want("of an earlier pod of that name", second, false)
		if !(token{issued: time.Now().Add(time.Hour)}).isDue(tokenSpec{lifetime: time.Hour}, time.Now()) {
			t.Error("not renewed after the clock was set back")
		}
	})
}

// Both pods call from one address, as pods in the node's network do.
func TestAPodThatHoldsConnectionsKeepsNoOtherOut(t *testing.T) {
	s := newServer(t, nil)
	greedy, modest := tokenOf(t, s, addPod(s, "greedy"), ""), tokenOf(t, s, addPod(s, "modest"), "")
	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	defer running.Wait()
	defer stop()
	running.Go(func() { _ = s.Run(ctx, http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})) })

	roots, address := x509.NewCertPool(), s.listener.address().String()
	roots.AppendCertsFromPEM([]byte(s.RootCA().Data["ca.crt"]))
	// Each call has a connection of its own, and keeps it.
	call := func(token string) int {
		request, _ := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+address+"/version", nil)
		request.Header.Set("Authorization", "Bearer "+token)
		answer, err := (&http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots, ServerName: "kubernetes.default.svc"}}).RoundTrip(request)
		if err != nil {
			t.Fatal(err)
		}
		_ = answer.Body.Close()
		return answer.StatusCode
	}
	for range maxConnections {
		if got := call(greedy); got != http.StatusOK {
			t.Fatalf("within the limit: %d", got)
		}
	}
	dial := func(from string) net.Conn {
		conn, err := (&net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(from)}}).DialContext(ctx, "tcp", address)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = conn.Close() })
		return conn
	}
	for range 2 * maxAnonymous {
		dial("127.0.0.1")
	}
	if over, other, none := call(greedy), call(modest), call(""); over != http.StatusTooManyRequests || other != http.StatusOK || none != http.StatusUnauthorized {
		t.Errorf("got %d over the limit, %d for another pod, %d without a token", over, other, none)
	}
	if _, err := io.ReadAll(dial("127.0.0.2")); err != nil {
		t.Errorf("a stranger's connection: %v", err)
	}
	s.listener.mu.Lock()
	defer s.listener.mu.Unlock()
	if open := len(s.listener.conns); open > maxConnections+maxAnonymous+1 || len(s.listener.sources) != 1 {
		t.Errorf("%d connections from %d addresses are kept", open, len(s.listener.sources))
	}
}

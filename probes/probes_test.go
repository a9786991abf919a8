package probes

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	grpchealth "google.golang.org/grpc/health"
	health "google.golang.org/grpc/health/grpc_health_v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

var web = intstr.FromString("web")

func portOf(l net.Listener) int32 { return int32(l.Addr().(*net.TCPAddr).AddrPort().Port()) }

// at is a container whose port "web" is the listener.
func at(l net.Listener) Target {
	return Target{IP: "127.0.0.1", Container: &v1.Container{Name: "app", Ports: []v1.ContainerPort{{Name: "web", ContainerPort: portOf(l)}}}}
}

func listen(t *testing.T) net.Listener {
	t.Helper()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = l.Close() })
	return l
}

func serve(t *testing.T, start func(*httptest.Server), handler http.HandlerFunc) *httptest.Server {
	server := httptest.NewUnstartedServer(handler)
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	start(server)
	t.Cleanup(server.Close)
	return server
}

// want checks one probe. Only a probe that is meant to time out gets a short timeout.
func want(t *testing.T, handler v1.ProbeHandler, target Target, outcome Outcome, message string) {
	t.Helper()
	probe := &v1.Probe{ProbeHandler: handler, TimeoutSeconds: 60}
	if strings.Contains(message, "deadline") || strings.Contains(message, "1s") {
		probe.TimeoutSeconds = 1
	}
	if got := Check(t.Context(), probe, target); got.Outcome != outcome || !strings.Contains(got.Message, message) {
		t.Errorf("got %v %q, want %v %q", got.Outcome, got.Message, outcome, message)
	}
}

func get(path string) v1.ProbeHandler {
	return v1.ProbeHandler{HTTPGet: &v1.HTTPGetAction{Path: path, Port: web}}
}

func app(w http.ResponseWriter, r *http.Request) {
	n, _ := strconv.Atoi(r.FormValue("n"))
	switch r.URL.Path {
	case "/status":
		w.WriteHeader(n)
	case "/hops":
		if n > 0 {
			http.Redirect(w, r, fmt.Sprint("/hops?n=", n-1), http.StatusFound)
		}
	case "/away":
		http.Redirect(w, r, "http://"+strings.Replace(r.Host, "127.0.0.1", "localhost", 1)+"/status?n=500", http.StatusFound)
	case "/endless":
		for err := error(nil); err == nil; {
			_, err = w.Write(make([]byte, 4096))
		}
	case "/truncated":
		w.Header().Set("Content-Length", "100")
	case "/hints":
		w.WriteHeader(http.StatusEarlyHints)
		w.WriteHeader(n)
	case "/long-header":
		w.Header().Set("Filler", strings.Repeat("x", n))
	case "/abort":
		panic(http.ErrAbortHandler)
	case "/stall":
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
	case "/hang":
		<-r.Context().Done()
	}
}

func TestHTTP(t *testing.T) {
	target := at(serve(t, (*httptest.Server).Start, app).Listener)
	for path, c := range map[string]Result{
		"/status?n=200":          {Success, ""},
		"status?n=400":           {Failure, "HTTP probe failed with statuscode: 400"},
		"/status?n=304":          {Warning, "Probe terminated redirects"},
		"/hops?n=9":              {Success, ""},
		"/hops?n=10":             {Failure, "stopped after 10 redirects"},
		"/away":                  {Warning, "Response body: <a href"},
		"/endless":               {Success, ""},
		"/100%":                  {Success, ""},
		"/truncated":             {Error, "unexpected EOF"},
		"/hints?n=200":           {Success, ""},
		"/hints?n=500":           {Failure, "statuscode: 500"},
		"/long-header?n=500000":  {Success, ""},
		"/long-header?n=2000000": {Failure, "headers are too long"},
		"/abort":                 {Failure, "EOF"},
		"/stall":                 {Error, "read response body: context deadline exceeded"},
		"/hang":                  {Failure, "deadline exceeded"},
	} {
		t.Run(path, func(t *testing.T) { want(t, get(path), target, c.Outcome, c.Message) })
	}
}

func TestHTTPHeaders(t *testing.T) {
	seen := make(chan http.Header, 1)
	target := at(serve(t, (*httptest.Server).Start, func(_ http.ResponseWriter, r *http.Request) {
		if !strings.HasPrefix(r.Host, "127.") {
			r.Header.Set("Host", r.Host)
		}
		seen <- r.Header
	}).Listener)
	for _, c := range []struct {
		given []v1.HTTPHeader
		want  http.Header
	}{
		{nil, http.Header{"User-Agent": {"kube-probe/1.36"}, "Accept": {"*/*"}}},
		{[]v1.HTTPHeader{{Name: "user-agent"}, {Name: "accept"}}, http.Header{}},
		{
			[]v1.HTTPHeader{{Name: "User-Agent", Value: "me"}, {Name: "Accept", Value: "a"}, {Name: "accept", Value: "b"}, {Name: "host", Value: "shop.test"}},
			http.Header{"User-Agent": {"me"}, "Accept": {"a", "b"}, "Host": {"shop.test"}},
		},
	} {
		probe := get("/")
		probe.HTTPGet.HTTPHeaders = c.given
		want(t, probe, target, Success, "")
		c.want.Set("Connection", "close")
		if diff := cmp.Diff(c.want, <-seen); diff != "" {
			t.Error(diff)
		}
	}
}

func TestHTTPSAndHTTP2(t *testing.T) {
	secure := get("/")
	secure.HTTPGet.Scheme = v1.URISchemeHTTPS
	want(t, secure, at(serve(t, (*httptest.Server).StartTLS, app).Listener), Success, "")
	want(t, secure, at(serve(t, (*httptest.Server).Start, app).Listener), Failure, "HTTP response to HTTPS client")

	h2c := get("/")
	h2c.HTTPGet.Protocol = new(v1.HTTPProtocolHTTP2)
	want(t, h2c, at(serve(t, func(s *httptest.Server) {
		s.Config.Protocols = new(http.Protocols)
		s.Config.Protocols.SetUnencryptedHTTP2(true)
		s.Start()
	}, app).Listener), Success, "")
}

func TestTCP(t *testing.T) {
	l := listen(t)
	target := at(l)
	probe := v1.ProbeHandler{TCPSocket: &v1.TCPSocketAction{Port: web}}
	want(t, probe, target, Success, "")
	want(t, probe, Target{Container: target.Container}, Error, "no IP address")
	want(t, probe, Target{Container: &v1.Container{}, IP: target.IP}, Error, `no port named "web"`)
	_ = l.Close()
	want(t, probe, target, Failure, "connection refused")
}

func TestGRPC(t *testing.T) {
	statuses := grpchealth.NewServer()
	statuses.SetServingStatus("db", health.HealthCheckResponse_NOT_SERVING)
	start := func(withHealth bool, options ...grpc.ServerOption) net.Listener {
		l, server := listen(t), grpc.NewServer(options...)
		if withHealth {
			health.RegisterHealthServer(server, statuses)
		}
		go func() { _ = server.Serve(l) }()
		t.Cleanup(server.Stop)
		return l
	}
	check := func(l net.Listener, action v1.GRPCAction, outcome Outcome, message string) {
		t.Helper()
		action.Port = portOf(l)
		want(t, v1.ProbeHandler{GRPC: &action}, at(l), outcome, message)
	}
	plain := start(true)
	check(plain, v1.GRPCAction{}, Success, "")
	check(plain, v1.GRPCAction{Service: new("db")}, Failure, `service unhealthy (responded with "NOT_SERVING")`)
	check(plain, v1.GRPCAction{Service: new("other")}, Failure, "health rpc probe failed")
	check(start(false), v1.GRPCAction{}, Failure, "does not implement")
	certificate := serve(t, (*httptest.Server).StartTLS, app).TLS.Certificates[0]
	check(start(true, grpc.Creds(credentials.NewServerTLSFromCert(&certificate))), v1.GRPCAction{Mode: new(v1.GRPCProbeModeTLS)}, Success, "")
	silent := listen(t)
	check(silent, v1.GRPCAction{}, Failure, "did not complete within 1s")
	_ = silent.Close()
	check(silent, v1.GRPCAction{}, Failure, "failed to connect service")
}

func networkProbes(l net.Listener) []v1.ProbeHandler {
	return []v1.ProbeHandler{
		get("/"),
		{HTTPGet: &v1.HTTPGetAction{Port: web, Scheme: v1.URISchemeHTTPS}},
		{GRPC: &v1.GRPCAction{Port: portOf(l)}},
	}
}

func TestCancelledCheckIsAnErrorAndClosesItsConnection(t *testing.T) {
	l := listen(t)
	for _, handler := range networkProbes(l) {
		ctx, cancel := context.WithCancel(t.Context())
		result := make(chan Result)
		go func() { result <- Check(ctx, &v1.Probe{ProbeHandler: handler, TimeoutSeconds: 3600}, at(l)) }()
		conn, err := l.Accept()
		if err != nil {
			t.Fatal(err)
		}
		cancel()
		if got := <-result; got.Outcome != Error {
			t.Errorf("got %v", got)
		}
		_ = conn.SetReadDeadline(time.Now().Add(time.Minute))
		if _, err := io.Copy(io.Discard, conn); err != nil && !errors.Is(err, syscall.ECONNRESET) {
			t.Errorf("the connection was left open: %v", err)
		}
		_ = conn.Close()
	}
}

func TestRunningOutOfFilesIsNotTheContainersFault(t *testing.T) {
	l := listen(t)
	var limit syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit); err != nil {
		t.Fatal(err)
	}
	defer func() { _ = syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit) }()
	if err := syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Max: limit.Max}); err != nil {
		t.Fatal(err)
	}
	for _, handler := range append(networkProbes(l), v1.ProbeHandler{TCPSocket: &v1.TCPSocketAction{Port: web}}) {
		want(t, handler, at(l), Error, "too many open files")
	}
}

func TestExec(t *testing.T) {
	action := &v1.ExecAction{Command: []string{"check", "$(A)", "$(SECRET)", "$(PATH)"}}
	container := &v1.Container{Env: []v1.EnvVar{{Name: "A", Value: "old"}, {Name: "A", Value: "a"}, {Name: "SECRET", ValueFrom: &v1.EnvVarSource{}}}}
	for _, c := range []struct {
		ran           ExecResult
		errors, calls int
		want          Result
	}{
		{ExecResult{}, 0, 1, Result{Success, ""}},
		{ExecResult{}, 2, 3, Result{Success, ""}},
		{ExecResult{}, 9, 3, Result{Error, "no such file"}},
		{ExecResult{ExitCode: 1, Output: []byte("down\n")}, 0, 1, Result{Failure, "down"}},
		{ExecResult{ExitCode: 7}, 0, 1, Result{Failure, "command exited with code 7"}},
		{ExecResult{ExitCode: 1, Output: make([]byte, 20000)}, 0, 1, Result{Failure, string(make([]byte, 10240))}},
		{ExecResult{TimedOut: true}, 0, 1, Result{Failure, `command timed out: "check a  $(PATH)" timed out after 2s`}},
	} {
		calls := 0
		exec := func(_ context.Context, command []string, timeout time.Duration) (ExecResult, error) {
			if !slices.Equal(command, []string{"check", "a", "", "$(PATH)"}) || timeout != 2*time.Second {
				t.Errorf("ran %q with timeout %v", command, timeout)
			}
			if calls++; calls <= c.errors {
				return ExecResult{}, errors.New("no such file")
			}
			return c.ran, nil
		}
		got := Check(t.Context(), &v1.Probe{ProbeHandler: v1.ProbeHandler{Exec: action}, TimeoutSeconds: 2}, Target{Container: container, Exec: exec})
		if got != c.want || calls != c.calls {
			t.Errorf("got %v after %d calls, want %v after %d", got, calls, c.want, c.calls)
		}
	}
}

func TestACommandThatExpandsBeyondAnyLimitIsNotRun(t *testing.T) {
	target := Target{Container: &v1.Container{Env: []v1.EnvVar{{Name: "A", Value: strings.Repeat("x", 100<<10)}}}}
	want(t, v1.ProbeHandler{Exec: &v1.ExecAction{Command: slices.Repeat([]string{"$(A)"}, 100)}}, target, Error, "larger than 6 MiB")
}

func TestHooksThatFail(t *testing.T) {
	l := listen(t)
	target := at(l)
	_ = l.Close()
	target.Container.Env = []v1.EnvVar{{Name: "A", Value: "a"}}
	target.Exec = func(_ context.Context, command []string, timeout time.Duration) (ExecResult, error) {
		return ExecResult{ExitCode: 3, Output: fmt.Appendln(nil, command, timeout)}, nil
	}
	for message, hook := range map[string]v1.LifecycleHandler{
		"exited with code 3: [$(A)] 0s": {Exec: &v1.ExecAction{Command: []string{"$(A)"}}},
		"connection refused":            {HTTPGet: &v1.HTTPGetAction{Port: web}},
		"tcpSocket is not supported":    {TCPSocket: &v1.TCPSocketAction{Port: web}},
		"timed by the caller":           {Sleep: &v1.SleepAction{}},
	} {
		if err := RunHook(t.Context(), &hook, target); err == nil || !strings.Contains(err.Error(), message) {
			t.Errorf("got %v, want %q", err, message)
		}
	}
}

func TestHTTPSHookFallsBackWithoutCredentialsAndTakesAnyStatus(t *testing.T) {
	seen := make(chan http.Header, 1)
	target := at(serve(t, (*httptest.Server).Start, func(w http.ResponseWriter, r *http.Request) {
		seen <- r.Header
		w.WriteHeader(http.StatusInternalServerError)
	}).Listener)
	action := &v1.HTTPGetAction{Port: web, Scheme: v1.URISchemeHTTPS, HTTPHeaders: []v1.HTTPHeader{{Name: "Authorization", Value: "x"}}}
	if err := RunHook(t.Context(), &v1.LifecycleHandler{HTTPGet: action}, target); err != nil {
		t.Fatal(err)
	}
	if header := <-seen; header.Get("Authorization") != "" || header.Get("User-Agent") != "kube-lifecycle/1.36" {
		t.Errorf("got headers %v", header)
	}
}

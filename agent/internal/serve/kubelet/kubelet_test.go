package kubelet

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"podherd/agent/internal/serve/api"
	"podherd/agent/internal/serve/auth"
	"podherd/agent/internal/status/metrics"
	"podherd/runtime"
)

// fixture is a port in a cluster where the token "of-NAME" is that of the user NAME.
type fixture struct {
	*testing.T
	cfg     Config
	handler http.Handler
	roots   *x509.CertPool
	rights  []string // such as "ann get proxy"
	away    bool
	reviews int
	last    authorizationv1.SubjectAccessReviewSpec
}

func newFixture(t *testing.T, rights ...string) *fixture {
	f := &fixture{T: t, rights: rights, roots: x509.NewCertPool()}
	pod := func(name string, uid types.UID) *v1.Pod {
		return &v1.Pod{
			ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name, UID: uid},
			Spec:       v1.PodSpec{Containers: []v1.Container{{Name: "app"}, {Name: "late"}}},
			Status:     v1.PodStatus{ContainerStatuses: []v1.ContainerStatus{{Name: "app", State: v1.ContainerState{Running: &v1.ContainerStateRunning{}}}}},
		}
	}
	pods := []*v1.Pod{pod("db", "file"), pod("db-n1", "taker"), pod("etcd", "file"), pod("web", "1")}
	f.cfg = Config{
		Certificate: func() *tls.Certificate { return nil },
		NodeName:    "n1", NodeLogDir: t.TempDir(), Reporter: &metrics.Reporter{Health: metrics.NewHealth(func() {})}, Logger: slog.New(slog.DiscardHandler),
		Cluster: Cluster{ClientCAs: func() *x509.CertPool { return f.roots }, ReviewToken: f.reviewToken, ReviewAccess: f.reviewAccess},
		Pods: Pods{All: func() []*v1.Pod { return pods }, InCluster: func(pod *v1.Pod) (string, types.UID) {
			if pod.UID == "file" {
				return pod.Name + "-n1", "mirror"
			}
			return pod.Name, pod.UID
		}},
		Sessions: api.Sessions{Runtime: new(runtime.Runtime)}, // no request gets as far
		Logs: api.Logs{AnswerAtOnce: true, Read: func(_ context.Context, run runtime.Run, opts *v1.PodLogOptions, w io.Writer) (err error) {
			if !opts.Follow {
				_, err = fmt.Fprint(w, "log of ", run.Pod.Name)
			}
			return err
		}},
	}
	f.handler = f.cfg.handler()
	return f
}

func (f *fixture) reviewToken(_ context.Context, review *authenticationv1.TokenReview) (*authenticationv1.TokenReview, error) {
	if f.reviews++; f.away {
		return nil, errors.New("away")
	}
	review.Status.User.Username, review.Status.Authenticated = strings.CutPrefix(review.Spec.Token, "of-")
	return review, nil
}

func (f *fixture) reviewAccess(_ context.Context, review *authorizationv1.SubjectAccessReview) (*authorizationv1.SubjectAccessReview, error) {
	if f.reviews++; f.away {
		return nil, errors.New("away")
	}
	asked := review.Spec.ResourceAttributes
	f.last, review.Status.Allowed = review.Spec, slices.Contains(f.rights, review.Spec.User+" "+asked.Verb+" "+asked.Subresource)
	return review, nil
}

// want sends a request such as "GET /pods", and wants the answer's code and body to begin with want.
func (f *fixture) want(token, request, want string, chain ...*x509.Certificate) *httptest.ResponseRecorder {
	f.Helper()
	method, target, _ := strings.Cut(request, " ")
	r, answer := httptest.NewRequestWithContext(f.Context(), method, target, nil), httptest.NewRecorder()
	r.TLS = &tls.ConnectionState{PeerCertificates: chain}
	r.Header.Set("Authorization", "Bearer "+token)
	f.handler.ServeHTTP(answer, r)
	if got := fmt.Sprint(answer.Code, " ", answer.Body); !strings.HasPrefix(got, want) {
		f.Errorf("%s with %q: got %q, want %q", request, token, got, want)
	}
	return answer
}

func (f *fixture) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func TestEveryRouteNeedsACredentialAndARight(t *testing.T) {
	f := newFixture(t)
	fill := strings.NewReplacer("{namespace}", "shop", "{pod}", "web", "{uid}", "1", "{container}", "app", "{path...}", "", "{$}", "")
	for _, route := range f.cfg.routes() {
		request := fill.Replace(route.pattern)
		if request == "/" {
			request = "GET /unknown"
		}
		f.want("", request, "401")
		f.want("made-up", request, "401")
		f.want("of-ann", request, "403")
	}
}

func TestARightOpensOnlyItsRoutes(t *testing.T) {
	f := newFixture(t, "probe get healthz", "ann get proxy", "reader get log", "scraper get metrics")
	for _, c := range [][3]string{
		{"of-probe", "GET /healthz", "200 ok"}, {"of-probe", "HEAD /healthz", "200"}, {"of-probe", "GET /healthz/syncloop", "200 ok"}, {"of-probe", "GET /pods", "403"}, {"of-probe", "GET /configz", "403"},
		{"of-probe", "GET /logs", "403"}, {"of-reader", "GET /logs", "200"},
		{"of-ann", "GET /healthz", "200 ok"}, {"of-ann", "GET /pods", "200"}, {"of-ann", "GET /unknown", "404"}, {"of-ann", "PATCH /pods", "405"},
		{"of-ann", "POST /exec/shop/web/app", `403 Forbidden: user "ann" may not create nodes/proxy of n1`},
		{"of-ann", "GET /logs/", "403"}, {"of-ann", "GET /metrics", "403"}, {"of-ann", "GET /stats/summary", "403"},
		{"of-scraper", "GET /metrics/slis", "200"}, {"of-scraper", "GET /stats/summary", "403"}, {"of-scraper", "GET /metrics/../pods", "307"},
		{"of-reader", "GET /logs/", "200"}, {"of-reader", "GET /containerLogs/shop/web/app", "403"},
	} {
		f.want(c[0], c[1], c[2])
	}
	if asked := f.last.ResourceAttributes; asked.Resource != "nodes" || asked.Name != "n1" {
		t.Errorf("asked about %+v", asked)
	}
}

func TestOnlyAValidCertificateOfTheClusterNamesAUser(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, "ann get healthz")
		sign := func(template, parent *x509.Certificate, key ed25519.PrivateKey) *x509.Certificate {
			template.NotAfter = time.Now().Add(time.Hour)
			der, err := x509.CreateCertificate(rand.Reader, template, parent, key.Public(), key)
			f.must(err)
			certificate, err := x509.ParseCertificate(der)
			f.must(err)
			return certificate
		}
		_, key, _ := ed25519.GenerateKey(nil)
		_, foreignKey, _ := ed25519.GenerateKey(nil)
		ca := &x509.Certificate{Subject: pkix.Name{CommonName: "kubernetes"}, IsCA: true, BasicConstraintsValid: true}
		f.roots.AddCert(sign(ca, ca, key))
		client := func(name string, usage x509.ExtKeyUsage, key ed25519.PrivateKey) *x509.Certificate {
			return sign(&x509.Certificate{Subject: pkix.Name{CommonName: name, Organization: []string{"ops"}}, ExtKeyUsage: []x509.ExtKeyUsage{usage}}, ca, key)
		}
		ann, foreign := client("ann", x509.ExtKeyUsageClientAuth, key), client("ann", x509.ExtKeyUsageClientAuth, foreignKey)
		if f.want("", "GET /healthz", "200", ann); !slices.Equal(f.last.Groups, []string{"ops", "system:authenticated"}) {
			t.Errorf("the groups are %q", f.last.Groups)
		}
		f.want("", "GET /healthz", "401", foreign, sign(ca, ca, foreignKey))
		f.want("of-ann", "GET /healthz", "200", foreign)
		f.want("", "GET /healthz", "401", client("ann", x509.ExtKeyUsageServerAuth, key))
		f.want("", "GET /healthz", "401", client("", x509.ExtKeyUsageClientAuth, key))
		time.Sleep(2 * time.Hour)
		f.want("", "GET /healthz", "401", ann)
	})
}

func TestVerdictsLastForTheirTimeAndThenFailClosed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		f.want("of-ann", "GET /logs/", "403")
		f.rights = []string{"ann get log"}
		f.want("of-ann", "GET /logs/", "403")
		time.Sleep(refusalTTL + time.Second)
		f.want("of-ann", "GET /logs/", "200")

		f.away = true
		f.want("of-ann", "GET /logs/", "200")
		f.want("of-ann", "GET /pods", "503")
		f.want("of-bob", "GET /logs/", "503")
		time.Sleep(validTokenTTL)
		f.want("of-ann", "GET /logs/", "503")

		f.away, f.rights = false, nil
		f.want("of-ann", "GET /logs/", "200")
		time.Sleep(grantTTL - validTokenTTL + time.Second)
		f.want("of-ann", "GET /logs/", "403")
	})
}

func TestBadTokensCostLittleAndPushOutNoGoodOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, "ann get healthz")
		f.want("of-ann", "GET /healthz", "200")
		for i := range 2 * reviewBurst {
			f.want(fmt.Sprint("burst", i), "GET /healthz", "4")
		}
		if f.want("one-more", "GET /healthz", "429"); f.reviews != reviewBurst+1 {
			t.Errorf("made %d reviews", f.reviews)
		}
		for i := range maxVerdicts + 1 {
			time.Sleep(time.Second/reviewsPerSecond + time.Millisecond)
			f.want(fmt.Sprint("slow", i), "GET /healthz", "401")
		}
		f.away = true
		f.want("of-ann", "GET /healthz", "200")
	})
}

func TestPodsGoByTheirNamesInTheCluster(t *testing.T) {
	f := newFixture(t, "ann get proxy")
	const needsUpgrade = "400 this route needs an upgrade"
	for request, want := range map[string]string{
		"/containerLogs/shop/web/app":                           "200 log of web",
		"/containerLogs/shop/etcd-n1/app":                       "200 log of etcd",
		"/containerLogs/shop/db-n1/app":                         "200 log of db-n1",
		"/containerLogs/shop/etcd/app":                          "404",
		"/containerLogs/other/web/app":                          "404",
		"/containerLogs/shop/web/none":                          "404",
		"/containerLogs/shop/web/late":                          `400 container "late" in pod "web" is waiting to start: ContainerCreating`,
		"/containerLogs/shop/web/app?tailLines=-1":              "422 tailLines must be",
		"/exec/shop/web/app?command=ls":                         "400 you must specify at least one of",
		"/exec/shop/web/app?output=1":                           "400 you must specify a command",
		"/exec/shop/web/app?command=ls&output=1&container=none": needsUpgrade,
		"/exec/shop/etcd-n1/mirror/app?command=ls&output=1":     needsUpgrade,
		"/exec/shop/web/2/app?command=ls&output=1":              "404",
		"/attach/shop/web/1/app?input=1":                        needsUpgrade,
		"/attach/shop/web/late?input=1":                         `400 container "late" in pod "web" is not running`,
		"/portForward/shop/web":                                 needsUpgrade,
		"/portForward/shop/web/2":                               "404",
	} {
		f.want("of-ann", "GET "+request, want)
	}
	if !f.want("of-ann", "GET /containerLogs/shop/web/app?follow=true", "200").Flushed {
		t.Error("a followed log without output sent no header")
	}
	if list := f.want("of-ann", "GET /pods", `200 {"kind":"PodList"`).Body.String(); !strings.Contains(list, `{"name":"etcd-n1","namespace":"shop","uid":"mirror","annotations":{"kubernetes.io/config.hash":"file","kubernetes.io/config.source":"file"}`) {
		t.Errorf("got %s", list)
	}
}

func TestNodeLogsStayWithinTheirFolder(t *testing.T) {
	f := newFixture(t, "ann get log")
	dir, outside := f.cfg.NodeLogDir, filepath.Join(t.TempDir(), "private")
	relative, _ := filepath.Rel(dir, outside)
	f.must(errors.Join(
		os.WriteFile(outside, []byte("private"), 0o600), os.Mkdir(dir+"/pods", 0o700), os.WriteFile(dir+"/pods/<b>.log", []byte("<html>"), 0o600),
		os.Symlink(outside, dir+"/absolute"), os.Symlink(relative, dir+"/relative"), syscall.Mkfifo(dir+"/fifo", 0o600)))
	f.want("of-ann", "GET /logs/pods", "200 <pre>\n"+`<a href="pods/%3Cb%3E.log">&lt;b&gt;.log</a>`)
	if kind := f.want("of-ann", "GET /logs/pods/%3Cb%3E.log", "200 <html>").Header().Get("Content-Type"); kind != "text/plain" {
		t.Errorf("a log was served as %s", kind)
	}
	for _, name := range []string{"absolute", "relative", "fifo", "missing", strings.ReplaceAll(relative, "/", "%2F"), strings.ReplaceAll(outside, "/", "%2F")} {
		f.want("of-ann", "GET /logs/"+name, "404")
	}
	f.want("of-ann", "GET /logs/?query=sshd", "400")
}

func TestATakenPortIsReportedAndTriedAgain(t *testing.T) {
	f := newFixture(t)
	holder, err := net.Listen("tcp", "127.0.0.1:0")
	f.must(err)
	events, served := make(chan string, 2), make(chan error)
	f.cfg.Address, f.cfg.Record = netip.MustParseAddrPort(holder.Addr().String()), func(_, reason, message string) { events <- reason + ": " + message }
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	go func() { served <- Serve(ctx, f.cfg) }()
	if got := <-events; !strings.HasPrefix(got, "PortUnavailable") || !strings.Contains(got, "address already in use") {
		t.Errorf("got %q", got)
	}
	f.must(holder.Close())
	if got := <-events; !strings.HasPrefix(got, "PortAvailable") {
		t.Errorf("got %q", got)
	}
	client := http.Client{Transport: &http.Transport{ForceAttemptHTTP2: true, TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}}
	answer, err := client.Get("https://" + f.cfg.Address.String() + "/healthz")
	f.must(err)
	f.must(errors.Join(answer.Body.Close(), answer.TLS.PeerCertificates[0].VerifyHostname("n1")))
	if answer.StatusCode != http.StatusUnauthorized || answer.ProtoMajor != 2 {
		t.Errorf("got %s over %s", answer.Status, answer.Proto)
	}
	cancel()
	f.must(<-served)
}

func TestAStrangerKeepsNoConnectionAndFillsNoLog(t *testing.T) {
	f := newFixture(t)
	certificate, err := auth.SelfSigned("n1")
	f.must(err)
	listener, err := tls.Listen("tcp", "127.0.0.1:0", &tls.Config{Certificates: []tls.Certificate{certificate}, NextProtos: []string{"h2", "http/1.1"}})
	f.must(err)
	var logged strings.Builder
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	served := make(chan error, 1)
	go func() { served <- api.Serve(ctx, listener, f.handler, slog.New(slog.NewTextHandler(&logged, nil))) }()
	answerTo := func(protocol, request string) string {
		conn, err := tls.Dial("tcp", listener.Addr().String(), &tls.Config{InsecureSkipVerify: true, NextProtos: []string{protocol}})
		f.must(err)
		defer conn.Close()
		_, err = io.WriteString(conn, request)
		f.must(errors.Join(err, conn.SetDeadline(time.Now().Add(30*time.Second))))
		answer, err := io.ReadAll(conn)
		if os.IsTimeout(err) {
			t.Fatalf("the connection stays open after %q", request)
		}
		return string(answer)
	}
	for _, request := range []string{"POST /pods HTTP/1.1\r\nHost: n1\r\nContent-Length: 9\r\n\r\n", "OPTIONS * HTTP/1.1\r\nHost: n1\r\n\r\n"} {
		if got := answerTo("http/1.1", request); !strings.HasPrefix(got, "HTTP/1.1 401") {
			t.Errorf("%q: got %q", request, got)
		}
	}
	const faults = 30
	for range faults {
		answerTo("h2", "this is not how HTTP/2 begins")
	}
	cancel()
	f.must(<-served)
	if lines := strings.Count(logged.String(), "\n"); lines == 0 || lines > faults/2 {
		t.Errorf("%d faults made this log:\n%s", faults, logged.String())
	}
}

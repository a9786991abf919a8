// Package kubelet serves a Node's port 10250: the routes through which an API server reaches logs and
// sessions, and those from which a cluster's monitoring reads. The cluster decides who may use each,
// and while it cannot be asked, only what it has allowed lately goes on.
//
// It owns only its caches of those decisions. Logs and sessions are those of package api. Read [Serve] first, then access.go.
package kubelet

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"strconv"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"podherd/agent/internal/serve/api"
	"podherd/agent/internal/serve/auth"
	"podherd/agent/internal/status/metrics"
	"podherd/internal/apitypes"
)

// Port is where a cluster expects a Node to listen.
const Port = 10250

// defaultIdleLimit is that of a kubelet's sessions. It holds unless [Config.Sessions] has another.
const defaultIdleLimit = 4 * time.Hour

// Config is what the port serves, and to whom. All fields are required.
type Config struct {
	Address  netip.AddrPort
	NodeName string
	// Certificate returns the one that the cluster has issued, or nil for a self-signed one.
	Certificate func() *tls.Certificate
	Cluster     Cluster

	Pods     Pods
	Logs     api.Logs
	Sessions api.Sessions
	Reporter *metrics.Reporter
	// Settings returns the KubeletConfiguration that is in effect.
	Settings func() (json.RawMessage, error)
	// NodeLogDir is the folder behind /logs.
	NodeLogDir string

	// Record records an event of the node.
	Record func(eventType, reason, message string)
	Logger *slog.Logger
}

// Serve answers until ctx ends. While the address is taken it keeps trying.
func Serve(ctx context.Context, cfg Config) error {
	selfSigned, err := auth.SelfSigned(cfg.NodeName)
	if err != nil {
		return err
	}
	certificate := func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
		return cmp.Or(cfg.Certificate(), &selfSigned), nil
	}
	listener := auth.Listen(auth.ListenConfig{
		Address: cfg.Address, Logger: cfg.Logger,
		// A client's certificate is checked at each request, since it may expire while the connection lasts.
		TLS: &tls.Config{MinVersion: tls.VersionTLS12, GetCertificate: certificate, ClientAuth: tls.RequestClientCert, NextProtos: []string{"h2", "http/1.1"}},
		Taken: func(err error) {
			const effect = "the cluster gets no logs, sessions or metrics from this node until its port is free; is a kubelet running?"
			cfg.Logger.Warn(effect, "reason", err)
			cfg.Record(v1.EventTypeWarning, "PortUnavailable", fmt.Sprintf("Cannot listen (%v): %s", err, effect))
		},
		Freed: func(address net.Addr) {
			cfg.Logger.Info("the cluster can reach this node's port now", "address", address)
			cfg.Record(v1.EventTypeNormal, "PortAvailable", "Listening on "+address.String())
		},
	})
	return api.Serve(ctx, listener, cfg.handler(), cfg.Logger)
}

// handler either answers or, having written nothing, returns an error.
type handler func(http.ResponseWriter, *http.Request) error

// ServeHTTP sends an error as plain text, which an API server passes on to its client as it is.
func (h handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if err := h(w, r); err != nil {
		code := http.StatusInternalServerError
		if known, ok := errors.AsType[*apierrors.StatusError](err); ok {
			code = int(known.Status().Code)
		}
		w.Header().Set("Content-Type", "text/plain; charset=utf-8")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.WriteHeader(code)
		fmt.Fprint(w, err) //nolint:gosec // sent as plain text
	}
}

// route is a pattern, and the subresources of the Node of which any one opens it.
type route struct {
	pattern      string
	subresources []string
	serve        http.Handler
}

func (cfg Config) routes() []route {
	proxy := []string{"proxy"}
	routes := []route{
		{"/", proxy, handler(func(_ http.ResponseWriter, r *http.Request) error {
			return apitypes.NotFound(fmt.Sprintf("this node does not serve %s %q", r.Method, r.URL.Path))
		})},
		{"GET /containerLogs/{namespace}/{pod}/{container}", proxy, handler(cfg.serveLog)},
		{"GET /pods", []string{"pods", "proxy"}, handler(cfg.servePods)},
		{"GET /pods/{$}", []string{"pods", "proxy"}, handler(cfg.servePods)},
		{"GET /healthz", []string{"healthz", "proxy"}, cfg.Reporter.Health.Handler("ok")},
		{"GET /configz", []string{"configz", "proxy"}, handler(cfg.serveSettings)},
		{"GET /logs/{path...}", []string{"log"}, handler(cfg.serveNodeLog)},
		{"GET /logs", []string{"log"}, handler(cfg.serveNodeLog)}, // or it would be redirected with no right
		{"GET /stats/summary", []string{"stats"}, handler(cfg.serveSummary)},
		{"POST /stats/summary", []string{"stats"}, handler(cfg.serveSummary)},
	}
	for _, check := range []string{"ping", "log", "syncloop"} { // a kubelet's checks, for which podherd has one
		routes = append(routes, route{"GET /healthz/" + check, []string{"healthz", "proxy"}, cfg.Reporter.Health.Handler("ok")})
	}
	for path, serve := range cfg.Reporter.Pages() {
		routes = append(routes, route{"GET " + path, []string{"metrics"}, serve})
	}
	for _, method := range []string{"GET ", "POST "} {
		for _, pod := range []string{"/{namespace}/{pod}", "/{namespace}/{pod}/{uid}"} {
			routes = append(routes,
				route{method + "/exec" + pod + "/{container}", proxy, cfg.session(cfg.sessions().Exec)},
				route{method + "/attach" + pod + "/{container}", proxy, cfg.session(cfg.sessions().Attach)},
				route{method + "/portForward" + pod, proxy, cfg.session(cfg.sessions().PortForward)})
		}
	}
	return routes
}

func (cfg Config) sessions() api.Sessions {
	cfg.Sessions.IdleLimit = cmp.Or(cfg.Sessions.IdleLimit, defaultIdleLimit)
	return cfg.Sessions
}

// handler ties each right to a route and not to a path, so that no spelling of a path gets one route with another's right.
func (cfg Config) handler() http.Handler {
	access, mux := newAccess(cfg.NodeName, cfg.Cluster), http.NewServeMux()
	for _, route := range cfg.routes() {
		mux.Handle(route.pattern, access.authorized(route.subresources, route.serve))
	}
	return access.authenticated(mux)
}

func (cfg Config) serveSettings(w http.ResponseWriter, _ *http.Request) error {
	settings, err := cfg.Settings()
	if err != nil {
		return err
	}
	return writeJSON(w, map[string]json.RawMessage{"kubeletconfig": settings})
}

func (cfg Config) serveSummary(w http.ResponseWriter, r *http.Request) error {
	const option = "only_cpu_and_memory"
	brief, err := strconv.ParseBool(cmp.Or(r.URL.Query().Get(option), "false"))
	if err != nil {
		return apierrors.NewBadRequest(option + " must be true or false")
	}
	summary, err := cfg.Reporter.Summary(r.Context(), brief)
	if err != nil {
		return err
	}
	return writeJSON(w, summary)
}

func writeJSON[T any](w http.ResponseWriter, body T) error {
	text, err := json.Marshal(body)
	if err == nil {
		w.Header().Set("Content-Type", "application/json")
		_, _ = w.Write(text) // fails only when the client has left
	}
	return err
}

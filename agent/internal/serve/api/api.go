// Package api serves a subset of the Kubernetes API, with its paths, types and
// errors, and podherd's own routes under /apis/podherd/v1.
//
// It owns no state: it reads what the agent has published and calls the
// functions in [Config]. A slow or vanished client blocks only its own request.
// Who may connect is for the listener to decide.
//
// Read [Config] first. To serve another kind, describe it as a resource, as
// pods.go does, and add it to the routes.
package api

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podherd/agent/internal/builtin/claims"
	"podherd/agent/internal/source/workloads/controller"
	"podherd/agent/internal/status/cache"
	"podherd/agent/internal/status/events"
	"podherd/agent/internal/status/metrics"
	"podherd/agent/internal/status/timeline"
	"podherd/internal/apitypes"
	"podherd/lifecycle"
)

// Config connects the API to the rest of the agent. All fields are required.
type Config struct {
	Pods       *cache.Store[*v1.Pod]
	Events     *events.Log
	ConfigMaps *cache.Store[*v1.ConfigMap]
	Claims     *claims.Book
	Workloads  *controller.Controller
	Services   Services
	Images     Images
	Manifests  func() []apitypes.ManifestFile
	Sessions   Sessions
	Meter      metrics.Meter
	// Departed returns the last state of a pod that has gone, or nil. Its logs
	// can still be read.
	Departed func(namespace, name string) *v1.Pod
	// DepartedNames lists the pods that Departed knows.
	DepartedNames func(namespace string) []string
	// History gathers what is known of a pod, which may have gone.
	History func(ctx context.Context, pod *v1.Pod) (timeline.History, error)
	// Logs writes the output of one run of a container, obeying every option
	// but Container and Previous. It returns fs.ErrNotExist if there is no log.
	Logs func(ctx context.Context, pod *v1.Pod, container string, run int, opts *v1.PodLogOptions, w io.Writer) error
	// Drain returns when all pods have stopped; its error names those that would
	// not. Its context ends with the server, not when the client leaves.
	Drain    func(ctx context.Context) error
	Uncordon func() error
	Logger   *slog.Logger

	// Kubeconfig returns the settings for a new client of the TLS port.
	Kubeconfig func() ([]byte, error)
	// Tell hands a user's request to that incarnation of a pod, and returns the result.
	Tell func(ctx context.Context, pod *v1.Pod, fact lifecycle.Fact) (*v1.Pod, error)
	// Node returns a fresh description of the machine, which was set up at Born.
	Node func(ctx context.Context) *v1.Node
	Born metav1.Time
	// Source returns the file in ManifestDir and the line of an object, or "".
	Source      func(metav1.Object) string
	ManifestDir string
}

// Handler returns the whole API.
func Handler(cfg Config) http.Handler { return routes(context.Background(), cfg) }

// Serve answers on listener until ctx ends, which also ends watches and log
// streams. It closes the listener and waits for every request.
func Serve(ctx context.Context, listener net.Listener, cfg Config) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var running sync.WaitGroup
	server := &http.Server{
		Handler:           routes(ctx, cfg),
		BaseContext:       func(net.Listener) context.Context { return ctx },
		ErrorLog:          slog.NewLogLogger(cfg.Logger.Handler(), slog.LevelWarn),
		ReadHeaderTimeout: 10 * time.Second,
		IdleTimeout:       time.Minute,
		MaxHeaderBytes:    64 << 10,
		ConnState: func(_ net.Conn, state http.ConnState) {
			switch state {
			case http.StateNew:
				running.Add(1)
			case http.StateClosed, http.StateHijacked:
				running.Done()
			default:
			}
		},
	}
	running.Go(func() {
		<-ctx.Done()
		grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
		defer cancel()
		if server.Shutdown(grace) != nil {
			_ = server.Close() // a client that does not read is cut off
		}
	})
	err := server.Serve(listener)
	asked := ctx.Err() != nil
	cancel()
	running.Wait()
	if asked {
		return nil
	}
	return fmt.Errorf("serve the API: %w", err)
}

func routes(life context.Context, cfg Config) http.Handler {
	r := newRouter()
	r.files = origins{dir: cfg.ManifestDir, source: cfg.Source}
	cfg.registerPods(r)
	cfg.registerNode(r)
	cfg.registerNamespaces(r)
	for _, path := range []string{"secrets", "namespaces/{namespace}/secrets", "namespaces/{namespace}/secrets/{name}"} {
		r.mux.Handle("/api/v1/"+path, handler(refuseSecrets))
	}
	eventResource(cfg.Events).register(r)
	r.handle(http.MethodGet, "/api/v1/namespaces/{namespace}/pods/{name}/log", cfg.serveLog)

	const own = "/apis/podherd/v1"
	r.handle(http.MethodGet, own+"/manifests", cfg.serveManifests)
	cfg.registerImages(r, own+"/images")
	r.handle(http.MethodGet, own+"/namespaces/{namespace}/departedpods/{name}", cfg.serveDeparted)
	r.handle(http.MethodPost, own+"/kubeconfig", cfg.serveKubeconfig)
	r.handle(http.MethodGet, own+"/namespaces/{namespace}/departedpods", cfg.serveAllDeparted)
	r.handle(http.MethodGet, own+"/namespaces/{namespace}/histories/{name}", cfg.serveHistory)
	r.handle(http.MethodPost, own+"/drain", action(func() error { return cfg.Drain(life) }))
	r.handle(http.MethodPost, own+"/uncordon", action(cfg.Uncordon))
	cfg.registerStorage(r, own)
	cfg.registerWorkloads(r, own)
	r.handle(http.MethodPost, own+"/plan", cfg.servePlan)
	cfg.registerSessions(r, own)
	cfg.registerTop(r)
	cfg.Services.register(r)
	return r.mux
}

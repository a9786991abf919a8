// Package api serves a subset of the Kubernetes API, with its paths, types and
// errors, and podherd's own routes under /apis/podherd/v1.
//
// It owns no state. Each group of [Routes] is a struct in the file of that
// topic, and asks for only what it uses. A slow or vanished client blocks only
// its own request. Who may connect is for the listener to decide.
//
// Read [Handler] first. To serve another kind, describe it as a resource, as pods.go does.
package api

import (
	"context"
	"fmt"
	"log"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

// podherdAPI is the root of podherd's own routes.
const podherdAPI = "/apis/podherd/v1"

// Routes is a group of routes, such as [Pods] or [Images]. All fields of a group are required.
type Routes interface{ register(*router) }

// Handler serves the groups, and discovery of what they hold. Every write that
// would contradict a file is refused, and manifests says which file that is.
func Handler(manifests Manifests, groups ...Routes) http.Handler {
	r := newRouter(manifests)
	manifests.register(r)
	for _, group := range groups {
		group.register(r)
	}
	r.countNamespaces()
	return r.mux
}

// Serve answers on listener until ctx ends, which also ends watches and log
// streams. It closes the listener and waits for every request.
func Serve(ctx context.Context, listener net.Listener, handler http.Handler, logger *slog.Logger) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var running sync.WaitGroup
	server := &http.Server{
		Handler:           handler,
		BaseContext:       func(net.Listener) context.Context { return ctx },
		ErrorLog:          log.New(&serverLog{logger, rate.Sometimes{First: 10, Interval: time.Minute}}, "", 0),
		ReadHeaderTimeout: 10 * time.Second,
		IdleTimeout:       time.Minute,
		MaxHeaderBytes:    64 << 10,
		// Or "OPTIONS *" would get an answer that handler has not allowed.
		DisableGeneralOptionsHandler: true,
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

// serverLog makes warnings of only some of the HTTP server's own lines, since any client can cause them.
type serverLog struct {
	logger   *slog.Logger
	warnings rate.Sometimes
}

func (l *serverLog) Write(line []byte) (int, error) {
	level := slog.LevelDebug
	l.warnings.Do(func() { level = slog.LevelWarn })
	l.logger.Log(context.Background(), level, strings.TrimSuffix(string(line), "\n"))
	return len(line), nil
}

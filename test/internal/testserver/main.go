// Command testserver is the app that network probes and HTTP hooks are aimed at.
//
// It answers HTTP on port 8080, HTTPS on 8443 and gRPC health checks on 9090.
// The path /NAME, like the gRPC service NAME, is healthy while the file
// /trace/NAME exists. Port 7070 accepts connections once /trace/tcp exists.
// The path /mark/WORD adds WORD, and any X-Mark header, to the pod's trace.
// Port 9443 is gRPC over TLS, and the path /version/N is healthy by HTTP/N alone.
// Port 6060, TCP and UDP, answers with the host name and the caller's address.
// With the argument "greet" it does only that, and needs no trace.
package main

import (
	"context"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"google.golang.org/grpc"
	health "google.golang.org/grpc/health/grpc_health_v1"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	if len(os.Args) > 1 && os.Args[1] == "greet" {
		greet(":6060")
		<-ctx.Done()
		return
	}

	mux := http.NewServeMux()
	mux.HandleFunc("/{name}", func(w http.ResponseWriter, r *http.Request) {
		if !isSet(r.PathValue("name")) {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	})
	mux.HandleFunc("/mark/{word}", func(_ http.ResponseWriter, r *http.Request) {
		mark(strings.TrimSpace(r.PathValue("word") + " " + r.Header.Get("X-Mark")))
	})
	mux.HandleFunc("/version/{major}", func(w http.ResponseWriter, r *http.Request) {
		if !strings.HasPrefix(r.Proto, "HTTP/"+r.PathValue("major")) {
			w.WriteHeader(http.StatusHTTPVersionNotSupported)
		}
	})
	server := func(address string) *httptest.Server {
		return &httptest.Server{Listener: listen(address), Config: &http.Server{Handler: mux}}
	}
	plain := server(":8080")
	plain.Config.Protocols = new(http.Protocols)
	plain.Config.Protocols.SetHTTP1(true)
	plain.Config.Protocols.SetUnencryptedHTTP2(true)
	plain.Start()
	server(":8443").StartTLS()

	rpc := grpc.NewServer()
	health.RegisterHealthServer(rpc, checker{})
	(&httptest.Server{Listener: listen(":9443"), Config: &http.Server{Handler: rpc}, EnableHTTP2: true}).StartTLS()
	rpcListener := listen(":9090")
	go func() { log.Fatal(rpc.Serve(rpcListener)) }()
	go func() {
		for !isSet("tcp") {
			time.Sleep(50 * time.Millisecond)
		}
		server(":7070").Start()
	}()

	greet(":6060")
	mark("server start")
	<-ctx.Done()
	mark("server term")
}

type checker struct {
	health.UnimplementedHealthServer
}

func (checker) Check(_ context.Context, req *health.HealthCheckRequest) (*health.HealthCheckResponse, error) {
	if isSet(req.GetService()) {
		return &health.HealthCheckResponse{Status: health.HealthCheckResponse_SERVING}, nil
	}
	return &health.HealthCheckResponse{Status: health.HealthCheckResponse_NOT_SERVING}, nil
}

func isSet(name string) bool {
	_, err := os.Stat(filepath.Join("/trace", name))
	return err == nil
}

func mark(text string) {
	if err := exec.Command("mark", text).Run(); err != nil {
		log.Fatal(err)
	}
}

func listen(address string) net.Listener {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		log.Fatal(err)
	}
	return listener
}

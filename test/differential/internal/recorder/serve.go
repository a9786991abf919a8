package main

import (
	"context"
	"fmt"
	"log"
	"net"
	"net/http"
	"slices"
	"time"

	"google.golang.org/grpc"
	health "google.golang.org/grpc/health/grpc_health_v1"

	"podherd/test/differential/internal/script"
)

// serve marks Start once every port is open, and before anything is answered.
func (a *recorder) serve() {
	web, rpc := listen(a.Port), listen(a.GRPCPort())
	a.setTCPProbe(script.Liveness, true)
	a.setTCPProbe(script.Readiness, !a.run.Unready)
	a.mark(script.Start)
	if !a.PostStart {
		a.hookEnded()
	}

	mux := http.NewServeMux()
	handle := func(pattern string, passes func(*http.Request) bool) {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			if !passes(r) {
				w.WriteHeader(http.StatusInternalServerError)
			}
		})
	}
	handle("/probe/{kind}", func(r *http.Request) bool { return a.probe(script.Probe(r.PathValue("kind"))) })
	handle("/postStart", func(*http.Request) bool {
		defer a.hookEnded()
		return a.hook(script.PostStartBegins, script.PostStartEnds, a.run.PostStart)
	})
	handle("/preStop", func(*http.Request) bool { return a.hook(script.PreStopBegins, script.PreStopEnds, a.PreStop) })
	// An HTTP postStart would race with its own container's listen, so it goes through a sidecar.
	handle("/relay/{port}", func(r *http.Request) bool {
		return ask("http://127.0.0.1:"+r.PathValue("port")+"/postStart") == http.StatusOK
	})

	// The test's requests.
	handle("/exit", func(*http.Request) bool { go a.exit(); return true })
	handle("/ready/{ready}", func(r *http.Request) bool {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.run.Unready = r.PathValue("ready") != "true"
		a.setTCPProbe(script.Readiness, !a.run.Unready)
		return true
	})
	handle("/liveness/{answers}", func(r *http.Request) bool {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.liveness = r.PathValue("answers")
		a.setTCPProbe(script.Liveness, false)
		return true
	})

	server := grpc.NewServer()
	health.RegisterHealthServer(server, checker{recorder: a})
	go func() { log.Fatal(server.Serve(rpc)) }()
	go func() { log.Fatal(http.Serve(web, mux)) }()
}

func (a *recorder) hook(begins, ends string, outcome script.Outcome) bool {
	a.mark(begins)
	if outcome == script.Hangs {
		select {}
	}
	time.Sleep(actionTime)
	a.mark(ends)
	return outcome == script.Passes
}

func (a *recorder) hookEnded() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.hooked = true
	// The recorder cannot answer a probe that only connects, so it decides when that one passes.
	if slices.Contains(a.TCP, script.Startup) && a.run.Startup == script.Passes {
		time.AfterFunc(actionTime, func() { a.probe(script.Startup) })
	}
}

func (a *recorder) probe(kind script.Probe) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	// Only the startup probe is due until it has passed, and never after.
	if startingUp := a.Startup && !a.startedUp; !a.hooked || startingUp != (kind == script.Startup) {
		a.mark(string(kind) + script.OutOfTurn)
	}
	switch kind {
	case script.Startup:
		switch a.run.Startup {
		case script.Passes:
			a.mark(script.StartupPasses)
			a.startedUp = true
			a.setTCPProbe(script.Startup, true)
		case script.Fails:
			a.mark(script.StartupFails)
		}
		return a.startedUp
	case script.Readiness:
		return !a.run.Unready
	}
	if a.liveness == "" {
		return true
	}
	passes := a.liveness[0] == '+'
	if len(a.liveness) > 1 {
		a.liveness = a.liveness[1:]
	}
	a.mark(map[bool]string{true: script.LivenessPasses, false: script.LivenessFails}[passes])
	return passes
}

// setTCPProbe opens or closes the port of a probe that only connects.
func (a *recorder) setTCPProbe(kind script.Probe, open bool) {
	closePort, isOpen := a.tcpProbes[kind]
	if !slices.Contains(a.TCP, kind) || open == isOpen {
		return
	}
	if !open {
		must(closePort())
		delete(a.tcpProbes, kind)
		return
	}
	listener := listen(a.TCPPort(kind))
	a.tcpProbes[kind] = listener.Close
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			conn.Close()
		}
	}()
}

func listen(port int) net.Listener {
	listener, err := net.Listen("tcp", fmt.Sprint(":", port))
	must(err)
	return listener
}

type checker struct {
	health.UnimplementedHealthServer
	recorder *recorder
}

func (c checker) Check(_ context.Context, req *health.HealthCheckRequest) (*health.HealthCheckResponse, error) {
	if c.recorder.probe(script.Probe(req.GetService())) {
		return &health.HealthCheckResponse{Status: health.HealthCheckResponse_SERVING}, nil
	}
	return &health.HealthCheckResponse{Status: health.HealthCheckResponse_NOT_SERVING}, nil
}

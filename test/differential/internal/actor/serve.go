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

	"podherd/test/differential/internal/role"
)

// serve marks Start once every port is open, and before anything is answered.
func (a *actor) serve() {
	web, rpc := listen(a.Port), listen(a.GRPCPort())
	a.setDoor(role.Liveness, true)
	a.setDoor(role.Readiness, !a.run.Unready)
	a.mark(role.Start)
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
	handle("/probe/{kind}", func(r *http.Request) bool { return a.probe(role.Probe(r.PathValue("kind"))) })
	handle("/postStart", func(*http.Request) bool {
		defer a.hookEnded()
		return a.hook(role.PostStartBegins, role.PostStartEnds, a.run.PostStart)
	})
	handle("/preStop", func(*http.Request) bool { return a.hook(role.PreStopBegins, role.PreStopEnds, a.PreStop) })
	// An HTTP postStart would race with its own container's listen, so it goes through a sidecar.
	handle("/relay/{port}", func(r *http.Request) bool {
		return ask("http://127.0.0.1:"+r.PathValue("port")+"/postStart") == http.StatusOK
	})

	// The test's cues.
	handle("/exit", func(*http.Request) bool { go a.exit(); return true })
	handle("/ready/{ready}", func(r *http.Request) bool {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.run.Unready = r.PathValue("ready") != "true"
		a.setDoor(role.Readiness, !a.run.Unready)
		return true
	})
	handle("/liveness/{answers}", func(r *http.Request) bool {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.liveness = r.PathValue("answers")
		a.setDoor(role.Liveness, false)
		return true
	})

	server := grpc.NewServer()
	health.RegisterHealthServer(server, checker{actor: a})
	go func() { log.Fatal(server.Serve(rpc)) }()
	go func() { log.Fatal(http.Serve(web, mux)) }()
}

func (a *actor) hook(begins, ends string, outcome role.Outcome) bool {
	a.mark(begins)
	if outcome == role.Hangs {
		select {}
	}
	time.Sleep(dwell)
	a.mark(ends)
	return outcome == role.Passes
}

func (a *actor) hookEnded() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.hooked = true
	// The actor cannot answer a probe that only connects, so it decides when that one passes.
	if slices.Contains(a.TCP, role.Startup) && a.run.Startup == role.Passes {
		time.AfterFunc(dwell, func() { a.probe(role.Startup) })
	}
}

func (a *actor) probe(kind role.Probe) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	// Only the startup probe is due until it has passed, and never after.
	if startingUp := a.Startup && !a.startedUp; !a.hooked || startingUp != (kind == role.Startup) {
		a.mark(string(kind) + role.OutOfTurn)
	}
	switch kind {
	case role.Startup:
		switch a.run.Startup {
		case role.Passes:
			a.mark(role.StartupPasses)
			a.startedUp = true
			a.setDoor(role.Startup, true)
		case role.Fails:
			a.mark(role.StartupFails)
		}
		return a.startedUp
	case role.Readiness:
		return !a.run.Unready
	}
	if a.liveness == "" {
		return true
	}
	passes := a.liveness[0] == '+'
	if len(a.liveness) > 1 {
		a.liveness = a.liveness[1:]
	}
	a.mark(map[bool]string{true: role.LivenessPasses, false: role.LivenessFails}[passes])
	return passes
}

// setDoor opens or closes the port of a probe that only connects.
func (a *actor) setDoor(kind role.Probe, open bool) {
	shut, isOpen := a.doors[kind]
	if !slices.Contains(a.TCP, kind) || open == isOpen {
		return
	}
	if !open {
		must(shut())
		delete(a.doors, kind)
		return
	}
	door := listen(a.TCPPort(kind))
	a.doors[kind] = door.Close
	go func() {
		for conn, err := door.Accept(); err == nil; conn, err = door.Accept() {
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
	actor *actor
}

func (c checker) Check(_ context.Context, req *health.HealthCheckRequest) (*health.HealthCheckResponse, error) {
	if c.actor.probe(role.Probe(req.GetService())) {
		return &health.HealthCheckResponse{Status: health.HealthCheckResponse_SERVING}, nil
	}
	return &health.HealthCheckResponse{Status: health.HealthCheckResponse_NOT_SERVING}, nil
}

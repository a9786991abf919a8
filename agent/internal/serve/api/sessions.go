package api

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/distribution/reference"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podherd/agent/internal/serve/stream"
	"podherd/agent/internal/status/cache"
	"podherd/runtime"
)

// Sessions serves exec, attach, debug and port-forward. Its exported methods answer
// a request about one pod or, having written nothing, return an error.
type Sessions struct {
	Pods    *cache.Store[*v1.Pod]
	Runtime SessionRuntime
	// IdleLimit, if set, ends a session that has had no traffic for that long.
	IdleLimit time.Duration
}

// SessionRuntime connects clients to pods.
type SessionRuntime interface {
	Exec(ctx context.Context, run runtime.Run, args []string, streams runtime.Streams) (int, error)
	Attach(ctx context.Context, run runtime.Run, streams runtime.Streams) error
	Debug(ctx context.Context, visit runtime.Visit, streams runtime.Streams) (int, error)
	Dial(ctx context.Context, pod *v1.Pod, port uint16) (*net.TCPConn, error)
}

func (g Sessions) register(r *router) {
	const pod = "/namespaces/{namespace}/pods/{name}/"
	for _, method := range []string{http.MethodGet, http.MethodPost} {
		r.handle(method, "/api/v1"+pod+"exec", g.withPod(g.Exec))
		r.handle(method, "/api/v1"+pod+"attach", g.withPod(g.Attach))
		r.handle(method, "/api/v1"+pod+"portforward", g.withPod(g.PortForward))
	}
	r.handle(http.MethodPost, podherdAPI+pod+"debug", g.withPod(g.serveDebug))
	r.advertise(v1.SchemeGroupVersion, metav1.APIResource{Name: "pods/exec", Kind: "PodExecOptions", Namespaced: true, Verbs: []string{"create"}})
	r.advertise(v1.SchemeGroupVersion, metav1.APIResource{Name: "pods/attach", Kind: "PodAttachOptions", Namespaced: true, Verbs: []string{"create"}})
	r.advertise(v1.SchemeGroupVersion, metav1.APIResource{Name: "pods/portforward", Kind: "PodPortForwardOptions", Namespaced: true, Verbs: []string{"create"}})
}

func (g Sessions) withPod(serve func(http.ResponseWriter, *http.Request, *v1.Pod) error) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		pod, ok := g.Pods.Get(r.PathValue("namespace"), r.PathValue("name"))
		if !ok {
			return apierrors.NewNotFound(v1.Resource("pods"), r.PathValue("name"))
		}
		return serve(w, r, pod)
	}
}

// session is what exec, attach and debug are all asked.
type session struct {
	container string
	streams   stream.Options
}

func commandOf(p *params) []string {
	command := p.Values["command"]
	if len(command) == 0 || command[0] == "" {
		p.refuse("you must specify a command")
	}
	return command
}

func sessionOf(p *params, pod *v1.Pod) (s session, err error) {
	s.streams = stream.Options{Stdin: p.flag("stdin"), Stdout: p.flag("stdout"), Stderr: p.flag("stderr"), TTY: p.flag("tty")}
	s.streams.Stderr = s.streams.Stderr && !s.streams.TTY // a terminal has one output, and clients open no other
	if !s.streams.Stdin && !s.streams.Stdout && !s.streams.Stderr {
		p.refuse("you must specify at least one of stdin, stdout and stderr")
	}
	s.container, err = chooseContainer(pod, p.Get("container"))
	return s, cmp.Or(p.err, err)
}

// liveRun returns the run of the session's container, if it is running.
func (s session) liveRun(pod *v1.Pod) (runtime.Run, error) {
	number, live, _ := chooseRun(pod, s.container, false)
	if !live {
		return runtime.Run{}, badRequest("container %q in pod %q is not running; \"podherd debug %s --image IMAGE\" works without it", s.container, pod.Name, pod.Name)
	}
	return runtime.Run{Pod: pod, Container: s.container, Number: number}, nil
}

// Exec runs a command in a container.
func (g Sessions) Exec(w http.ResponseWriter, r *http.Request, pod *v1.Pod) error {
	p := paramsOf(r)
	command := commandOf(p)
	s, err := sessionOf(p, pod)
	if err != nil {
		return err
	}
	run, err := s.liveRun(pod)
	if err != nil {
		return err
	}
	return refusedUpgrade(stream.Exec(w, r, g.IdleLimit, s.streams, func(ctx context.Context, streams runtime.Streams) (int, error) {
		return g.Runtime.Exec(ctx, run, command, streams)
	}))
}

// Attach connects the client to a container's own process.
func (g Sessions) Attach(w http.ResponseWriter, r *http.Request, pod *v1.Pod) error {
	s, err := sessionOf(paramsOf(r), pod)
	if err != nil {
		return err
	}
	run, err := s.liveRun(pod)
	if err != nil {
		return err
	}
	return refusedUpgrade(stream.Attach(w, r, g.IdleLimit, s.streams, func(ctx context.Context, streams runtime.Streams) error {
		return g.Runtime.Attach(ctx, run, streams)
	}))
}

func (g Sessions) serveDebug(w http.ResponseWriter, r *http.Request, pod *v1.Pod) error {
	p := paramsOf(r)
	image := p.Get("image")
	if _, err := reference.ParseDockerRef(image); err != nil {
		p.refuse("invalid image %q: %v", image, err)
	}
	command := commandOf(p)
	s, err := sessionOf(p, pod)
	if err != nil {
		return err
	}
	return refusedUpgrade(stream.Exec(w, r, g.IdleLimit, s.streams, func(ctx context.Context, streams runtime.Streams) (int, error) {
		report := func(eventType, reason, message string) {
			if eventType == v1.EventTypeNormal && reason != "Pulling" {
				return
			}
			if streams.Stderr != nil {
				fmt.Fprintf(streams.Stderr, "%s\n", printable(message))
			} else if streams.TTY && streams.Stdout != nil {
				fmt.Fprintf(streams.Stdout, "%s\r\n", printable(message))
			}
		}
		return g.Runtime.Debug(ctx, runtime.Visit{Pod: pod, Container: s.container, Image: image, Args: command, Report: report}, streams)
	}))
}

// PortForward connects the client to ports of the pod.
func (g Sessions) PortForward(w http.ResponseWriter, r *http.Request, pod *v1.Pod) error {
	return refusedUpgrade(stream.Forward(w, r, g.IdleLimit, pod, g.Runtime.Dial))
}

func refusedUpgrade(err error) error {
	if err != nil {
		return badRequest("%v", err)
	}
	return nil
}

package api

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"log/slog"
	"math"
	"net/http"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podherd/agent/internal/status/cache"
	"podherd/lifecycle/podspec"
	"podherd/runtime"
)

// Logs serves the containers' output.
type Logs struct {
	Pods    *cache.Store[*v1.Pod]
	Removed RemovedPods
	// Read applies every option but Container and Previous. It returns fs.ErrNotExist if there is no log.
	Read   func(context.Context, runtime.Run, *v1.PodLogOptions, io.Writer) error
	Logger *slog.Logger
	// AnswerAtOnce sends a followed log's header before there is output. An API server keeps its own client waiting for that.
	AnswerAtOnce bool
}

func (l Logs) register(r *router) {
	r.handle(http.MethodGet, "/api/v1/namespaces/{namespace}/pods/{name}/log", l.serveLog)
	r.advertise(v1.SchemeGroupVersion, metav1.APIResource{Name: "pods/log", Kind: "Pod", Namespaced: true, Verbs: []string{"get"}})
}

func (l Logs) serveLog(w http.ResponseWriter, r *http.Request) error {
	opts, err := LogOptions(r)
	if err != nil {
		return err
	}
	namespace, name := r.PathValue("namespace"), r.PathValue("name")
	pod, present := l.Pods.Get(namespace, name)
	if !present {
		if pod = l.Removed.Get(namespace, name); pod == nil {
			return apierrors.NewNotFound(v1.Resource("pods"), name)
		}
	}
	opts.Follow = opts.Follow && present
	return l.Serve(w, r, pod, opts)
}

// Serve answers with the log of one of the pod's containers or, having written nothing, returns an error.
func (l Logs) Serve(w http.ResponseWriter, r *http.Request, pod *v1.Pod, opts *v1.PodLogOptions) (err error) {
	if opts.Container, err = chooseContainer(pod, opts.Container); err != nil {
		return err
	}
	run, live, err := chooseRun(pod, opts.Container, opts.Previous)
	if err != nil {
		return err
	}
	opts.Follow = opts.Follow && live

	w.Header().Set("Content-Type", "text/plain")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	out := &logWriter{w: w, flush: opts.Follow}
	if opts.Follow && l.AnswerAtOnce {
		out.began = http.NewResponseController(w).Flush() == nil
	}
	switch err := l.Read(r.Context(), runtime.Run{Pod: pod, Container: opts.Container, Number: run}, opts, out); {
	case err == nil:
		return nil
	case out.began:
		if r.Context().Err() == nil {
			l.Logger.Warn("cannot read a log to its end", "pod", pod.Namespace+"/"+pod.Name, "container", opts.Container, "error", err)
		}
		// Breaking the connection is the only way left to say that this is not all.
		_ = http.NewResponseController(w).Flush()
		panic(http.ErrAbortHandler)
	case !errors.Is(err, fs.ErrNotExist):
		return err
	case opts.Previous:
		return noPreviousRun(pod, opts.Container)
	}
	return badRequest("container %q in pod %q has no log", opts.Container, pod.Name)
}

// LogOptions reads them from a request's query.
func LogOptions(r *http.Request) (*v1.PodLogOptions, error) {
	p := paramsOf(r)
	opts := &v1.PodLogOptions{
		Container:    p.Get("container"),
		Follow:       p.flag("follow"),
		Previous:     p.flag("previous"),
		Timestamps:   p.flag("timestamps"),
		TailLines:    p.number("tailLines", 0, math.MaxInt64),
		LimitBytes:   p.number("limitBytes", 1, math.MaxInt64),
		SinceSeconds: p.number("sinceSeconds", 1, math.MaxInt64/int64(time.Second)),
	}
	if p.Has("sinceTime") {
		since, err := time.Parse(time.RFC3339, p.Get("sinceTime"))
		if err != nil {
			p.refuse("sinceTime must be a time such as 2006-01-02T15:04:05Z, not %q", p.Get("sinceTime"))
		}
		opts.SinceTime = &metav1.Time{Time: since}
	}
	if opts.SinceTime != nil && opts.SinceSeconds != nil {
		p.refuse("at most one of sinceTime and sinceSeconds may be given")
	}
	if p.Has("stream") && p.Get("stream") != v1.LogStreamAll {
		p.refuse("stream must be %s: stdout and stderr are served together", v1.LogStreamAll)
	}
	return opts, p.err
}

func chooseContainer(pod *v1.Pod, name string) (string, error) {
	if name == "" && len(pod.Spec.Containers) == 1 {
		return pod.Spec.Containers[0].Name, nil
	}
	if podspec.Container(&pod.Spec, name) != nil {
		return name, nil
	}
	var names []string
	for _, c := range podspec.Containers(&pod.Spec) {
		names = append(names, c.Name)
	}
	if name == "" {
		return "", badRequest("a container name must be specified for pod %s, choose one of: %s", pod.Name, strings.Join(names, ", "))
	}
	return "", badRequest("container %s is not valid for pod %s, choose one of: %s", name, pod.Name, strings.Join(names, ", "))
}

// chooseRun returns the run whose log is meant, and whether it may still grow.
// A run's number is the restart count that the status showed while it ran.
func chooseRun(pod *v1.Pod, container string, previous bool) (run int, live bool, err error) {
	var status v1.ContainerStatus
	for _, c := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses, pod.Status.EphemeralContainerStatuses) {
		if c.Name == container {
			status = c
		}
	}
	run = int(status.RestartCount)
	reason := "ContainerCreating"
	if status.State.Waiting != nil {
		reason = status.State.Waiting.Reason
	}
	inPostStart := status.State.Waiting != nil && status.ContainerID != "" &&
		(reason == "ContainerCreating" || reason == "PodInitializing")
	live = status.State.Running != nil || inPostStart
	begun := live || status.State.Terminated != nil

	switch {
	case begun && !previous:
		return run, live, nil
	case begun && run > 0:
		return run - 1, false, nil
	case !begun && status.LastTerminationState.Terminated != nil:
		return run, false, nil
	case previous:
		return 0, false, noPreviousRun(pod, container)
	case rejected(pod):
		return 0, false, badRequest("container %q in pod %q is not available: %s", container, pod.Name, pod.Status.Message)
	}
	return 0, false, badRequest("container %q in pod %q is waiting to start: %s", container, pod.Name, reason)
}

func noPreviousRun(pod *v1.Pod, container string) error {
	return badRequest("previous terminated container %q in pod %q not found", container, pod.Name)
}

// logWriter holds back the response's header until there is output, so that an
// early error can still be a Status.
type logWriter struct {
	w     http.ResponseWriter
	flush bool
	began bool
}

func (l *logWriter) Write(text []byte) (int, error) {
	if len(text) == 0 {
		return 0, nil
	}
	l.began = true
	n, err := l.w.Write(text)
	if err == nil && l.flush {
		err = http.NewResponseController(l.w).Flush()
	}
	return n, err
}

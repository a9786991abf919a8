package cluster

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"

	"podherd/agent/internal/desired"
	"podherd/agent/internal/desired/defaults"
	"podherd/agent/internal/pods/supervisor"
	"podherd/agent/internal/pods/worker"
	clustersource "podherd/agent/internal/source/cluster"
	"podherd/agent/internal/state/store"
	"podherd/internal/apiserver"
	"podherd/lifecycle"
)

// podWorld is an API server, an agent and a machine, in virtual time.
type podWorld struct {
	t          *testing.T
	began      time.Time
	supervisor *supervisor.Supervisor
	events     *Events
	stopAgent  func()

	mu sync.Mutex
	// The API server, which has one namespace.
	away       bool
	version    int
	pods       map[string]*v1.Pod
	stored     map[string]*v1.Event
	changes    []string // the watch's lines; each made the version after its index
	changed    chan struct{}
	writes     []string
	noMirrors  bool
	complaints []string
	// The machine.
	saved   map[types.UID]store.Pod
	exits   map[string]chan struct{}
	starts  []string
	unready bool
}

func podStory(t *testing.T, tell func(*podWorld)) {
	synctest.Test(t, func(t *testing.T) {
		w := &podWorld{
			t: t, began: time.Now(), pods: map[string]*v1.Pod{}, stored: map[string]*v1.Event{}, changed: make(chan struct{}),
			saved: map[types.UID]store.Pod{}, exits: map[string]chan struct{}{},
		}
		w.startAgent()
		defer func() { w.stopAgent(); time.Sleep(time.Minute) }()
		tell(w)
	})
}

func (w *podWorld) locked(do func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	do()
}

// then makes a change, and lets all that follows from it happen.
func (w *podWorld) then(do func()) {
	w.locked(do)
	time.Sleep(30 * time.Second)
}

func (w *podWorld) must(err error) {
	if err != nil {
		w.t.Error(err)
	}
}

func (w *podWorld) startAgent() {
	client, err := apiserver.New(&rest.Config{Host: "http://api.invalid", Transport: w})
	w.must(err)
	logger := slog.New(slog.DiscardHandler)
	pods := NewPods(PodsConfig{
		Client: client, NodeName: "box", Logger: logger, WithClasses: func(pod *v1.Pod) *v1.Pod { return pod },
		Node: func() *v1.Node { return &v1.Node{ObjectMeta: metav1.ObjectMeta{Name: "box"}} }, Unmanaged: func(*v1.Pod) bool { return false },
		Record: func(_ *v1.Pod, e lifecycle.Event) { w.locked(func() { w.complaints = append(w.complaints, e.Reason) }) },
	})
	s := supervisor.New(supervisor.Config{
		Sinks: []supervisor.Sink{pods}, Priority: func(*v1.Pod) int32 { return 0 },
		Removed: func(pod *v1.Pod) { pods.AfterEnd(pod, func() { w.locked(func() { delete(w.saved, pod.UID) }) }) },
		Worker: worker.Config{
			NodeName: "box", Do: w.do, Logger: logger,
			Record: func(pod *v1.Pod, e lifecycle.Event) {
				if e.Reason == "NameTaken" {
					w.locked(func() { w.complaints = append(w.complaints, e.Reason+" "+string(pod.UID)) })
				}
			},
			Now:  func() lifecycle.Instant { return lifecycle.Instant{Wall: time.Now(), Mono: time.Since(w.began)} },
			Save: func(pod store.Pod, _ bool) error { w.locked(func() { w.saved[pod.UID] = pod }); return nil },
		},
	})
	for _, pod := range w.saved {
		w.must(s.Restore(store.Saved{Pod: pod}, func(*v1.Pod) bool { return true }))
	}
	ctx, cancel := context.WithCancel(w.t.Context())
	events := NewEvents(pods)
	var parts sync.WaitGroup
	parts.Go(func() { s.Run(ctx, 5*time.Second) })
	parts.Go(func() { pods.Run(ctx) })
	parts.Go(func() { events.Run(ctx) })
	parts.Go(func() {
		clustersource.FollowPods(ctx, clustersource.PodsConfig{Client: client, NodeName: "box", Want: s.Want, Listed: pods.Listed, Seen: pods.Seen})
	})
	w.supervisor, w.events, w.stopAgent = s, events, func() { cancel(); parts.Wait() }
}

// exitOf needs the lock.
func (w *podWorld) exitOf(uid types.UID, run int) chan struct{} {
	key := fmt.Sprint(uid, "/", run)
	if w.exits[key] == nil {
		w.exits[key] = make(chan struct{})
	}
	return w.exits[key]
}

func (w *podWorld) do(ctx context.Context, job worker.Job) (fact lifecycle.Fact) {
	op := job.Op
	time.Sleep(30 * time.Millisecond)
	var exit chan struct{}
	var unready bool
	w.locked(func() { exit, unready = w.exitOf(job.Pod.UID, op.Run), w.unready })
	switch op.Kind {
	case lifecycle.CreateSandbox:
		return lifecycle.SandboxCreated{PodIP: "10.0.0.2"}
	case lifecycle.Start:
		w.locked(func() { w.starts = append(w.starts, job.Pod.Name) })
		return lifecycle.Started{Op: op, StartedAt: time.Now()}
	case lifecycle.Await:
		select {
		case <-exit:
			return lifecycle.Exited{Op: op, FinishedAt: time.Now()}
		case <-ctx.Done():
			return nil
		}
	case lifecycle.Signal:
		time.AfterFunc(500*time.Millisecond, func() { close(exit) })
		return lifecycle.Signalled{Op: op}
	case lifecycle.ReadinessProbe:
		if unready {
			return lifecycle.Probed{Op: op, Outcome: lifecycle.ProbeFailed}
		}
		return lifecycle.Probed{Op: op}
	default:
		return lifecycle.Done{Op: op}
	}
}

func parsePod(t *testing.T, name, spec, container string) *v1.Pod {
	t.Helper()
	var written v1.Pod
	if err := yaml.UnmarshalStrict(fmt.Appendf(nil, "{metadata: {name: %s}, spec: {containers: [{name: main, %s}], %s}}", name, container, spec), &written); err != nil {
		t.Fatal(err)
	}
	pod := defaults.Pod(&written)
	pod.UID, pod.Status.Phase = types.UID(name), v1.PodPending
	return pod
}

func (w *podWorld) wantFiles(pods ...*v1.Pod) {
	set := desired.Set{Origin: desired.Files, Complete: true}
	for _, pod := range pods {
		set.Pods = append(set.Pods, desired.Pod{Written: pod, UID: pod.UID, Source: "pods.yaml:1"})
	}
	w.supervisor.Want(set)
	time.Sleep(30 * time.Second)
}

// want compares a list with what has been added to it since the last call.
func (w *podWorld) want(list *[]string, want ...string) {
	w.t.Helper()
	w.locked(func() {
		if !slices.Equal(*list, want) {
			w.t.Errorf("got %q, want %q", *list, want)
		}
		*list = nil
	})
}

// These need the lock.

func (w *podWorld) wake() {
	close(w.changed)
	w.changed = make(chan struct{})
}

func (w *podWorld) setAway(away bool) { w.away = away; w.wake() }

func (w *podWorld) publish(change string, pod *v1.Pod) {
	w.version++
	pod.TypeMeta, pod.ResourceVersion = metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"}, strconv.Itoa(w.version)
	text, err := json.Marshal(pod)
	w.must(err)
	if w.pods[pod.Name] = pod; change == "DELETED" {
		delete(w.pods, pod.Name)
	}
	w.changes = append(w.changes, fmt.Sprintf(`{"type": %q, "object": %s}`+"\n", change, text))
	w.wake()
}

func (w *podWorld) put(pod *v1.Pod) { w.publish("MODIFIED", pod) }

func (w *podWorld) beginDeletion(name string) {
	pod := w.pods[name]
	pod.DeletionTimestamp, pod.DeletionGracePeriodSeconds = new(metav1.Now()), new(int64(30))
	w.put(pod)
}

func (w *podWorld) RoundTrip(r *http.Request) (*http.Response, error) {
	var body []byte
	if r.Body != nil {
		body, _ = io.ReadAll(r.Body)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.away {
		return nil, errors.New("no route")
	}
	response := &http.Response{StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {"application/json"}}}
	if r.URL.Query().Has("watch") {
		from, _ := strconv.Atoi(r.URL.Query().Get("resourceVersion"))
		response.Body = w.watch(r.Context(), from)
		return response, nil
	}
	answer := w.serve(r.Method, strings.Split(strings.TrimPrefix(r.URL.Path, "/api/v1/namespaces/default/"), "/"), body)
	if code, failed := answer.(int); failed {
		response.StatusCode = code
	}
	text, err := json.Marshal(answer)
	response.Body = io.NopCloser(bytes.NewReader(text))
	return response, err
}

func (w *podWorld) watch(ctx context.Context, from int) io.ReadCloser {
	reader, writer := io.Pipe()
	go func() {
		defer writer.Close()
		for away := false; !away; {
			var lines string
			var changed chan struct{}
			w.locked(func() { lines, from, changed, away = strings.Join(w.changes[from:], ""), w.version, w.changed, w.away })
			if _, err := io.WriteString(writer, lines); err != nil || away {
				return
			}
			select {
			case <-changed:
			case <-ctx.Done():
				return
			}
		}
	}()
	return reader
}

func (w *podWorld) decode(body []byte, into interface{ Unmarshal([]byte) error }) {
	var envelope runtime.Unknown
	w.must(envelope.Unmarshal(bytes.TrimPrefix(body, []byte("k8s\x00"))))
	w.must(into.Unmarshal(envelope.Raw))
}

// serve returns an object, or the code of a failure.
func (w *podWorld) serve(method string, path []string, body []byte) any {
	wrote := func(words ...any) { w.writes = append(w.writes, strings.TrimSpace(fmt.Sprintln(words...))) }
	switch method + " " + path[0] {
	case "POST events":
		event := &v1.Event{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Event"}}
		w.decode(body, event)
		w.stored[event.Name] = event
		wrote("event", event.InvolvedObject.Name, event.InvolvedObject.UID, event.Reason, event.Count)
		return event
	case "PATCH events":
		event := w.stored[path[1]]
		if event == nil {
			return http.StatusNotFound
		}
		w.must(json.Unmarshal(body, event))
		wrote("repeat", event.Reason, event.Count)
		return event
	case "POST pods":
		if w.noMirrors {
			return http.StatusForbidden
		}
		pod := &v1.Pod{}
		w.decode(body, pod)
		pod.UID, pod.Status.Phase = types.UID(fmt.Sprint("mirror", w.version)), v1.PodPending
		w.put(pod)
		wrote("create", pod.Name)
		return pod
	case "PATCH pods":
		if w.pods[path[1]] == nil {
			return http.StatusNotFound
		}
		old, err := json.Marshal(w.pods[path[1]])
		w.must(err)
		merged, err := strategicpatch.StrategicMergePatch(old, body, &v1.Pod{})
		w.must(err)
		pod := &v1.Pod{}
		if w.must(json.Unmarshal(merged, pod)); pod.UID != w.pods[path[1]].UID {
			return http.StatusUnprocessableEntity
		}
		w.put(pod)
		wrote(pod.Name, pod.Status.Phase, fmt.Sprint("ready=", isTrue(pod.Status, v1.PodReady)), pod.Status.Reason)
		return pod
	case "DELETE pods":
		pod := w.pods[path[1]]
		if wrote("delete", path[1]); pod == nil {
			return http.StatusNotFound
		} else if pod.DeletionGracePeriodSeconds = new(int64); len(pod.Finalizers) > 0 {
			w.put(pod)
		} else {
			w.publish("DELETED", pod)
		}
		return pod
	}
	list := v1.PodList{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "PodList"}, ListMeta: metav1.ListMeta{ResourceVersion: strconv.Itoa(w.version)}}
	for pod := range maps.Values(w.pods) {
		list.Items = append(list.Items, *pod)
	}
	return list
}

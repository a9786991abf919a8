package cluster

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"net/http"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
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
	"podherd/agent/internal/state/offline/offlinetest"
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
	objects    *clustersource.Objects
	stopAgent  func()
	disk       *offlinetest.Disk
	backlogged atomic.Bool
	// These, if set, see each set of pods and each operation first. A fact takes the operation's place.
	beforeWant func(desired.Set)
	beforeDo   func(context.Context, worker.Job) lifecycle.Fact

	mu sync.Mutex
	// The API server, which has one namespace.
	away       bool
	refusal    int         // the status of every answer, if not 0
	lagging    *v1.PodList // the answer to every list of pods, if set
	version    int
	secret     *v1.Secret
	tokens     int
	requests   []string
	pods       map[string]*v1.Pod
	stored     map[string]*v1.Event
	changes    []change // each made the version after its index
	changed    chan struct{}
	writes     []string
	noMirrors  bool
	complaints []string
	// The machine.
	saved    map[types.UID]store.Pod
	durable  map[types.UID]store.Pod
	rebooted map[types.UID]bool // since the pod was saved
	off      bool               // the power
	exits    map[string]chan struct{}
	starts   []string
	unready  bool
}

// change is a line of the watch of one resource.
type change struct{ resource, line string }

func newPodWorld(t *testing.T) *podWorld {
	return &podWorld{
		t: t, began: time.Now(), pods: map[string]*v1.Pod{}, stored: map[string]*v1.Event{}, changed: make(chan struct{}),
		disk: &offlinetest.Disk{}, saved: map[types.UID]store.Pod{}, durable: map[types.UID]store.Pod{}, exits: map[string]chan struct{}{},
	}
}

func podStory(t *testing.T, tell func(*podWorld)) {
	synctest.Test(t, func(t *testing.T) {
		w := newPodWorld(t)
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
		Client: client, NodeName: "box", Logger: logger, Backlogged: w.backlogged.Load, WithClasses: func(pod *v1.Pod) *v1.Pod { return pod },
		Node: func() *v1.Node { return &v1.Node{ObjectMeta: metav1.ObjectMeta{Name: "box"}} }, Unmanaged: func(*v1.Pod) bool { return false },
		Record: func(_ *v1.Pod, e lifecycle.Event) { w.locked(func() { w.complaints = append(w.complaints, e.Reason) }) },
	})
	ctx, cancel := context.WithCancel(w.t.Context())
	var s *supervisor.Supervisor
	disk := w.disk
	objects := clustersource.NewObjects(ctx, clustersource.ObjectsConfig{
		Client: client, Disk: disk, RuleChanged: func() {}, Warn: func(*v1.Pod, string, string) {},
		Changed: func(pods []types.UID, pullSecret bool) { s.ObjectsChangedFor(pods, pullSecret) },
	})
	s = supervisor.New(supervisor.Config{
		Sinks: []supervisor.Sink{objects, pods}, Priority: func(*v1.Pod) int32 { return 0 },
		Removed: func(pod *v1.Pod) {
			pods.AfterEnd(pod, func() {
				disk.Flush(ctx)
				w.whileOn(func() { delete(w.saved, pod.UID); delete(w.durable, pod.UID) })
			})
		},
		Worker: worker.Config{
			NodeName: "box", Do: w.do, Logger: logger,
			Record: func(pod *v1.Pod, e lifecycle.Event) {
				if e.Reason == "NameTaken" {
					w.locked(func() { w.complaints = append(w.complaints, e.Reason+" "+string(pod.UID)) })
				}
			},
			Now: func() lifecycle.Instant { return lifecycle.Instant{Wall: time.Now(), Mono: time.Since(w.began)} },
			Save: func(pod store.Pod, durable bool) error {
				w.whileOn(func() {
					delete(w.rebooted, pod.UID)
					if w.saved[pod.UID] = pod; durable {
						w.durable[pod.UID] = pod
					}
				})
				return nil
			},
		},
	})
	adopt := func() {
		for _, pod := range w.saved {
			w.must(s.Restore(store.Saved{Pod: pod, Rebooted: w.rebooted[pod.UID]}, func(*v1.Pod) bool { return true }))
		}
	}
	disk.SweepAfter(func() { objects.Restore(adopt) })
	events := NewEvents(pods)
	var parts sync.WaitGroup
	w.supervisor, w.objects, w.events, w.stopAgent = s, objects, events, func() { cancel(); parts.Wait() }
	parts.Go(objects.Run)
	parts.Go(func() { s.Run(ctx, 5*time.Second) })
	parts.Go(func() { pods.Run(ctx) })
	parts.Go(func() { events.Run(ctx) })
	parts.Go(func() {
		clustersource.FollowPods(ctx, clustersource.PodsConfig{
			Client: client, NodeName: "box", Objects: objects, Status: pods, CutOff: func(error) {}, Reconnected: func() {},
			Heartbeat: NewNode(NodeConfig{Client: client, Name: "box"}).Heartbeat,
			Want: func(set desired.Set) {
				if w.beforeWant != nil {
					w.beforeWant(set)
				}
				s.Want(set)
			},
		})
	})
}

func (w *podWorld) whileOn(write func()) {
	w.locked(func() {
		if !w.off {
			write()
		}
	})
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
	if w.beforeDo != nil {
		if fact := w.beforeDo(ctx, job); fact != nil || ctx.Err() != nil {
			return fact
		}
	}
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
	case lifecycle.Signal, lifecycle.Kill:
		time.AfterFunc(500*time.Millisecond, func() { w.locked(func() { closeOnce(exit) }) })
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

func closeOnce(c chan struct{}) {
	select {
	case <-c:
	default:
		close(c)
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

func (w *podWorld) publish(what string, pod *v1.Pod) {
	pod.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"}
	if w.pods[pod.Name] = pod; what == "DELETED" {
		delete(w.pods, pod.Name)
	}
	w.announce("pods", what, pod)
}

func (w *podWorld) announce(resource, what string, object metav1.Object) {
	w.version++
	object.SetResourceVersion(strconv.Itoa(w.version))
	text, err := json.Marshal(object)
	w.must(err)
	w.changes = append(w.changes, change{resource, fmt.Sprintf(`{"type": %q, "object": %s}`+"\n", what, text)})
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
	resource := path.Base(r.URL.Path)
	if w.refusal != 0 {
		response.StatusCode, response.Body = w.refusal, http.NoBody
		return response, nil
	} else if r.URL.Query().Has("watch") {
		from, _ := strconv.Atoi(r.URL.Query().Get("resourceVersion"))
		response.Body = w.watch(r.Context(), resource, from)
		return response, nil
	}
	w.requests = append(w.requests, r.Method+" "+resource)
	answer := w.serve(r.Method, strings.Split(strings.TrimPrefix(r.URL.Path, "/api/v1/namespaces/default/"), "/"), body)
	if code, failed := answer.(int); failed {
		response.StatusCode = code
	}
	text, err := json.Marshal(answer)
	response.Body = io.NopCloser(bytes.NewReader(text))
	return response, err
}

func (w *podWorld) watch(ctx context.Context, resource string, from int) io.ReadCloser {
	reader, writer := io.Pipe()
	go func() {
		defer writer.Close()
		for away := false; !away; {
			var lines string
			var changed chan struct{}
			w.locked(func() {
				from, changed, away = min(from, w.version), w.changed, w.away || w.refusal != 0
				for ; from < w.version && !away; from++ {
					if w.changes[from].resource == resource {
						lines += w.changes[from].line
					}
				}
			})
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
	case "GET secrets":
		return v1.SecretList{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "SecretList"}, ListMeta: w.listMeta(), Items: []v1.Secret{*w.secret}}
	case "POST serviceaccounts":
		w.tokens++
		return authenticationv1.TokenRequest{
			TypeMeta: metav1.TypeMeta{APIVersion: "authentication.k8s.io/v1", Kind: "TokenRequest"},
			Status:   authenticationv1.TokenRequestStatus{Token: fmt.Sprint("token-", w.tokens), ExpirationTimestamp: metav1.NewTime(time.Now().Add(10 * time.Minute))},
		}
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
	if slices.Contains(path, "nodes") {
		node := &v1.Node{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Node"}}
		w.announce("nodes", "MODIFIED", node)
		return node
	} else if path[len(path)-1] == "services" {
		return v1.ServiceList{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "ServiceList"}, ListMeta: w.listMeta()}
	}
	return cmp.Or(w.lagging, w.podList())
}

func (w *podWorld) listMeta() metav1.ListMeta {
	return metav1.ListMeta{ResourceVersion: strconv.Itoa(w.version)}
}

func (w *podWorld) podList() *v1.PodList {
	list := &v1.PodList{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "PodList"}, ListMeta: w.listMeta()}
	for pod := range maps.Values(w.pods) {
		list.Items = append(list.Items, *pod.DeepCopy())
	}
	return list
}

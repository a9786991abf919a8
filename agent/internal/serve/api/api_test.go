package api

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podherd/agent/internal/desired/catalog"
	"podherd/agent/internal/status/cache"
	"podherd/agent/internal/status/events"
	"podherd/internal/apitypes"
	"podherd/runtime"
)

const (
	podsPath = "/api/v1/namespaces/default/pods"
	// What kubectl sends for a table.
	asTable = "application/json;as=Table;v=v1;g=meta.k8s.io,application/json;as=Table;v=v1beta1;g=meta.k8s.io,application/json"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// fixture is the state behind the routes under test.
type fixture struct {
	*cache.Objects
	Events   *events.Log
	removed  removedPods
	readLog  func(context.Context, runtime.Run, *v1.PodLogOptions, io.Writer) error
	drainErr error
}

type removedPods func(namespace, name string) *v1.Pod

func (get removedPods) Get(namespace, name string) *v1.Pod { return get(namespace, name) }
func (removedPods) Names(string) []string                  { return nil }

func (f *fixture) Drain() error    { return f.drainErr }
func (f *fixture) Uncordon() error { return nil }

func newFixture(t *testing.T) *fixture {
	log, err := events.Open(events.Config{Dir: t.TempDir(), NodeName: "edge"})
	must(t, err)
	t.Cleanup(log.Close)
	return &fixture{Objects: cache.NewObjects(), Events: log, removed: func(string, string) *v1.Pod { return nil }}
}

var discard = slog.New(slog.DiscardHandler)

func (f *fixture) handler() http.Handler {
	written := catalog.New([]catalog.Entry[catalog.Object]{{Object: labelled("default", "web", ""), File: "web.yaml", Line: 3}})
	return Handler(
		Manifests{Dir: "/manifests", Files: func() []apitypes.ManifestFile { return nil }, Objects: func() catalog.Catalog { return written }},
		Pods{Store: f.Pods}, Node{Drainer: f}, Events{f.Events.Store()}, Histories{Pods: f.Pods, Removed: f.removed},
		Logs{Pods: f.Pods, Removed: f.removed, Read: f.readLog, Logger: discard},
		Storage{Objects: f.Objects}, Workloads{Objects: f.Objects}, Services{f.Objects},
		Namespaces{Store: f.Namespaces}, Ingresses{Objects: f.Objects}, Health{f.Loaded},
	)
}

type server struct {
	t   *testing.T
	url string
}

func serve(t *testing.T, f *fixture) server {
	s := httptest.NewServer(f.handler())
	t.Cleanup(s.Close)
	return server{t, s.URL}
}

func (s server) open(method, path, accept string) (code int, body io.Reader) {
	s.t.Helper()
	req, err := http.NewRequestWithContext(s.t.Context(), method, s.url+path, nil)
	must(s.t, err)
	req.Header.Set("Accept", accept)
	resp, err := http.DefaultClient.Do(req)
	must(s.t, err)
	s.t.Cleanup(func() { resp.Body.Close() })
	return resp.StatusCode, resp.Body
}

// answer returns the code and then the body, or the gist of a Status.
func (s server) answer(method, path string) string {
	s.t.Helper()
	code, body := s.open(method, path, "")
	text, err := io.ReadAll(body)
	must(s.t, err)
	var status metav1.Status
	if json.Unmarshal(text, &status) == nil && status.Kind == "Status" {
		return fmt.Sprintf("%d %s: %s", status.Code, status.Reason, status.Message)
	}
	return fmt.Sprintf("%d %s", code, text)
}

func get[T any](s server, path, accept string) (document T) {
	s.t.Helper()
	_, body := s.open(http.MethodGet, path, accept)
	must(s.t, json.NewDecoder(body).Decode(&document))
	return document
}

func labelled(namespace, name, app string) *v1.Pod {
	pod := podWith(name, nil, statuses{running("a", true)})
	pod.Namespace, pod.Labels = namespace, map[string]string{"app": app}
	return pod
}

func TestListSelects(t *testing.T) {
	f := newFixture(t)
	failed := labelled("default", "job", "batch")
	failed.Status.Phase = v1.PodFailed
	for _, pod := range []*v1.Pod{labelled("shop", "db", "shop"), labelled("default", "web", "shop"), failed} {
		f.Pods.Put(pod)
	}
	s := serve(t, f)
	for path, want := range map[string]string{
		"/api/v1/pods?limit=500":                        "job web db ",
		podsPath:                                        "job web ",
		"/api/v1/namespaces/empty/pods":                 "",
		"/api/v1/pods?labelSelector=app%3Dshop":         "web db ",
		podsPath + "?labelSelector=app+notin+(shop)":    "job ",
		"/api/v1/pods?fieldSelector=metadata.name%3Ddb": "db ",
		"/api/v1/pods?fieldSelector=status.phase!%3DFailed,metadata.name!%3Ddb": "web ",
	} {
		list, got := get[v1.PodList](s, path, "application/vnd.kubernetes.protobuf,application/json"), ""
		for _, pod := range list.Items {
			got += pod.Name + " "
		}
		if got != want || list.Items == nil || list.Kind != "PodList" || list.APIVersion != "v1" || list.ResourceVersion == "" {
			t.Errorf("%s: got %q in %v %v, want %q", path, got, list.TypeMeta, list.ListMeta, want)
		}
	}
	if pod := get[v1.Pod](s, podsPath+"/web", ""); pod.Kind != "Pod" || pod.APIVersion != "v1" || pod.Name != "web" {
		t.Errorf("got %v", pod)
	}
}

func TestTables(t *testing.T) {
	f := newFixture(t)
	f.Pods.Put(labelled("default", "web", "shop"))
	s := serve(t, f)
	for path, wantKind := range map[string]string{
		podsPath:                           "PartialObjectMetadata",
		podsPath + "/web":                  "PartialObjectMetadata",
		podsPath + "?includeObject=Object": "Pod",
	} {
		table := get[metav1.Table](s, path, asTable)
		if table.Kind != "Table" || len(table.Rows) != 1 || len(table.Rows[0].Cells) != len(table.ColumnDefinitions) {
			t.Fatalf("%s: got %v", path, table)
		}
		var obj metav1.PartialObjectMetadata
		must(t, json.Unmarshal(table.Rows[0].Object.Raw, &obj))
		if obj.Kind != wantKind || obj.Labels["app"] != "shop" || table.Rows[0].Cells[2] != "Running" {
			t.Errorf("%s: row has %v and %v", path, table.Rows[0].Cells, obj)
		}
	}
}

func TestEventsAreListedInTheOrderTheyHappened(t *testing.T) {
	f, at := newFixture(t), time.Now().Add(-72*time.Hour)
	for i, name := range []string{"web", "db", "web"} {
		f.Events.Record(events.Event{
			Object: v1.ObjectReference{Kind: "Pod", Namespace: "default", Name: name, FieldPath: "spec.containers{a}"},
			At:     at.Add(time.Duration(i) * time.Microsecond), Type: v1.EventTypeNormal, Reason: "Step", Message: fmt.Sprint(i),
		})
	}
	s := serve(t, f)
	for query, want := range map[string]string{"": "012", "?fieldSelector=involvedObject.name%3Dweb,involvedObject.apiVersion%3Dv1": "02"} {
		got := ""
		for _, e := range get[v1.EventList](s, "/api/v1/namespaces/default/events"+query, "").Items {
			got += e.Message
		}
		if got != want {
			t.Errorf("%q: got %s, want %s", query, got, want)
		}
	}
	cells := get[metav1.Table](s, "/api/v1/events", asTable).Rows[1].Cells
	if got, want := fmt.Sprintln(cells...), "3d Normal Step pod/db spec.containers{a} podherd, edge 1 3d 1 db."; !strings.HasPrefix(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestWatchFollowsASelector(t *testing.T) {
	f := newFixture(t)
	f.Pods.Put(labelled("default", "old", "shop"))
	s := serve(t, f)
	version := get[v1.PodList](s, podsPath, "").ResourceVersion
	f.Pods.Put(labelled("default", "web", "other"))
	f.Pods.Put(labelled("default", "web", "shop"))
	_, body := s.open(http.MethodGet, podsPath+"?watch=true&labelSelector=app%3Dshop&resourceVersion="+version, asTable)
	f.Pods.Put(labelled("elsewhere", "web", "shop"))
	f.Pods.Put(labelled("default", "web", "shop"))
	f.Pods.Put(labelled("default", "web", "other"))
	f.Pods.Delete("default", "web")
	f.Pods.Delete("default", "old")
	stream := json.NewDecoder(body)
	for _, want := range []string{"ADDED web", "MODIFIED web", "DELETED web", "DELETED old"} {
		var change struct {
			Type   string
			Object metav1.Table
		}
		must(t, stream.Decode(&change))
		if got := fmt.Sprint(change.Type, " ", change.Object.Rows[0].Cells[0]); got != want {
			t.Fatalf("got %q, want %q", got, want)
		}
	}
}

func TestAnswers(t *testing.T) {
	f := newFixture(t)
	f.Pods.Put(labelled("default", "web", "shop"))
	f.drainErr = errors.New("default/web did not stop")
	f.removed = func(namespace, name string) *v1.Pod {
		return map[string]*v1.Pod{"old": labelled(namespace, name, "")}[name]
	}
	s := serve(t, f)
	const podherdAPI = "/apis/podherd/v1"
	for request, want := range map[string]string{
		"GET " + podsPath + "/old":                                   `404 NotFound: pods "old" not found`,
		"GET /api/v1/nothing":                                        "404 NotFound: the server could not find",
		"PUT " + podsPath + "/web":                                   `403 Forbidden: pods "web" is forbidden: it comes from /manifests/web.yaml:3`,
		"GET /api/v1/pods?labelSelector=a%3D(":                       "400 BadRequest: invalid label selector",
		"GET /api/v1/pods?fieldSelector=a":                           "400 BadRequest: invalid field selector",
		"GET /api/v1/pods?fieldSelector=a%3Db":                       "400 BadRequest: field label not supported: a",
		"GET /api/v1/pods?labelSelector=%zz":                         "400 BadRequest: invalid query",
		"GET /api/v1/pods?includeObject=Some":                        "400 BadRequest: includeObject must be",
		"GET /api/v1/pods?watch=1&resourceVersion=x":                 `400 BadRequest: resource version "x"`,
		"GET /api/v1/pods?watch=1&resourceVersion=5":                 "410 Expired",
		"GET /api/v1/pods?watch=1&sendInitialEvents=true":            "400 BadRequest: sendInitialEvents",
		"GET /api/v1/pods?watch=1&timeoutSeconds=1":                  `200 {"type":"ADDED","object":{"kind":"Pod"`,
		"GET " + podherdAPI + "/manifests":                           `200 {"kind":"ManifestList","apiVersion":"podherd/v1","folder":"/manifests","items":[]}`,
		"GET " + podherdAPI + "/namespaces/default/departedpods/old": `200 {"kind":"Pod"`,
		"GET " + podherdAPI + "/namespaces/default/departedpods/web": "404 NotFound",
		"GET " + podherdAPI + "/drain":                               "405 MethodNotAllowed",
		"POST " + podherdAPI + "/drain":                              "500 InternalError: default/web did not stop",
		"POST " + podherdAPI + "/uncordon":                           "200 ",
	} {
		method, path, _ := strings.Cut(request, " ")
		if got := s.answer(method, path); !strings.HasPrefix(got, want) {
			t.Errorf("%s: got %q, want %q", request, got, want)
		}
	}
}

func TestServeEndsDespiteAWatchAndAClientThatDoesNotRead(t *testing.T) {
	f, logEnded := newFixture(t), false
	f.Pods.Put(labelled("default", "web", "shop"))
	f.readLog = func(_ context.Context, _ runtime.Run, _ *v1.PodLogOptions, w io.Writer) (err error) {
		for err == nil {
			_, err = w.Write(make([]byte, 64<<10))
		}
		logEnded = true
		return err
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	ctx, stop := context.WithCancel(t.Context())
	result := make(chan error, 1)
	go func() { result <- Serve(ctx, listener, f.handler(), discard) }()
	s := server{t, "http://" + listener.Addr().String()}
	_, watch := s.open(http.MethodGet, podsPath+"?watch=true", "")
	s.open(http.MethodGet, podsPath+"/web/log", "")

	stop()
	must(t, <-result)
	if _, err := io.ReadAll(watch); err != nil || !logEnded {
		t.Errorf("the watch ended with %v; the log request ended: %t", err, logEnded)
	}
	if err := Serve(t.Context(), listener, f.handler(), discard); !errors.Is(err, net.ErrClosed) {
		t.Errorf("serving on a closed listener gave %v", err)
	}
}

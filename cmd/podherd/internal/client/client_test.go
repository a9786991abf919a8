package client_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"podherd/cmd/podherd/internal/client"
	"podherd/cmd/podherd/internal/kind"
)

// serve returns a client of a mock agent.
func serve(t *testing.T, handler http.HandlerFunc) *client.Client {
	t.Helper()
	socket := filepath.Join(t.TempDir(), "s")
	listener, err := new(net.ListenConfig).Listen(t.Context(), "unix", socket)
	if err != nil {
		t.Fatal(err)
	}
	server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: handler}}
	server.Start()
	t.Cleanup(server.Close)
	return client.New(socket)
}

func answer(code int, body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(code)
		fmt.Fprint(w, body)
	}
}

// crashAfter sends the beginning of an answer, and then drops the connection.
func crashAfter(body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, body)
		_ = http.NewResponseController(w).Flush()
		panic(http.ErrAbortHandler)
	}
}

func status(code int, reason, message string) string {
	return fmt.Sprintf(`{"kind": "Status", "status": "Failure", "code": %d, "reason": %q, "message": %q}`, code, reason, message)
}

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Errorf("got %v, want an error with %q", err, part)
		}
	}
}

func errorOf[T any](_ T, err error) error { return err }

var web = &v1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web", UID: "u1"}}

func TestRequestsFollowKubernetesPaths(t *testing.T) {
	requests := make(chan string, 1)
	c := serve(t, func(w http.ResponseWriter, r *http.Request) {
		requests <- r.Method + " " + r.RequestURI
		fmt.Fprint(w, "{}")
	})
	ctx := t.Context()
	list := func(q client.Query) func() error { return func() error { return errorOf(c.ListPage(ctx, q)) } }
	get := func(k kind.Kind, name string) func() error {
		return func() error { return errorOf(c.GetPage(ctx, client.Query{Kind: k, Namespace: "shop"}, name)) }
	}
	logs := &v1.PodLogOptions{Container: "app", Follow: true, TailLines: new(int64(0)), SinceTime: new(metav1.NewTime(time.Unix(0, 5e8).UTC()))}
	for want, call := range map[string]func() error{
		"GET /api/v1/pods":                                                         list(client.Query{Kind: kind.Pod}),
		"GET /apis/batch/v1/namespaces/shop/jobs":                                  list(client.Query{Kind: kind.Job, Namespace: "shop"}),
		"GET /api/v1/services?fieldSelector=a%3Db&labelSelector=c%21%3Dd":          list(client.Query{Kind: kind.Service, Fields: "a=b", Labels: "c!=d"}),
		"GET /apis/apps/v1/namespaces/shop/deployments/web":                        get(kind.Deployment, "web"),
		"GET /apis/discovery.k8s.io/v1/namespaces/shop/endpointslices/a%3Fb%20c":   get(kind.EndpointSlice, "a?b c"),
		"GET /api/v1/persistentvolumes/disk":                                       get(kind.PersistentVolume, "disk"),
		"GET /api/v1/namespaces/shop/events?fieldSelector=involvedObject.uid%3Du1": func() error { return errorOf(c.Events(ctx, web)) },
		"GET /apis/metrics.k8s.io/v1beta1/nodes/box":                               func() error { return errorOf(c.Metrics(ctx, client.Query{Kind: kind.Node}, "box")) },
		"DELETE /api/v1/namespaces/shop/pods/web":                                  func() error { return errorOf(c.DeletePod(ctx, "shop", "web", nil)) },
		"DELETE /api/v1/namespaces/shop/pods/web?gracePeriodSeconds=0":             func() error { return errorOf(c.DeletePod(ctx, "shop", "web", new(int64(0)))) },

		"GET /api/v1/namespaces/shop/pods/web/log?container=app&follow=true&sinceTime=1970-01-01T00%3A00%3A00.5Z&tailLines=0": func() error {
			return c.Logs(ctx, web, logs, io.Discard)
		},
	} {
		if err := call(); err != nil {
			t.Errorf("%s: %v", want, err)
		} else if got := <-requests; got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestANameCannotReachAnotherPath(t *testing.T) {
	c := serve(t, func(_ http.ResponseWriter, r *http.Request) { t.Errorf("the agent got %s", r.RequestURI) })
	for _, name := range []string{"", ".", "..", "web/log"} {
		want := fmt.Sprintf("%q is not a valid name", name)
		wantError(t, errorOf(c.Pod(t.Context(), "shop", name)), want)
		wantError(t, errorOf(c.DeletePod(t.Context(), name, "web", nil)), want)
	}
}

func TestWithNoAgentTheErrorSaysWhatToDo(t *testing.T) {
	socket := filepath.Join(t.TempDir(), "s")
	c := client.New(socket)
	wantError(t, c.Drain(t.Context()), "the agent is not running: there is no socket at "+socket+"\n", "sudo systemctl start podherd", "--socket")

	// An agent that was killed leaves its socket behind.
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: socket})
	if err != nil {
		t.Fatal(err)
	}
	listener.SetUnlinkOnClose(false)
	listener.Close()
	wantError(t, c.Drain(t.Context()), "nothing listens on "+socket, "pods keep running")
	wantError(t, errorOf(c.Exec(t.Context(), web, client.Session{})), "nothing listens on "+socket)
}

func TestBadAnswers(t *testing.T) {
	for name, test := range map[string]struct {
		agent http.HandlerFunc
		want  string
	}{
		"a refusal":      {answer(http.StatusConflict, status(409, "Conflict", "web.yaml says otherwise")), "web.yaml says otherwise"},
		"another server": {answer(http.StatusNotFound, "<html>"), `answered "404 Not Found"; is that podherd's socket?`},
		"another API":    {answer(http.StatusNotFound, `{"message": "page not found"}`), "is that podherd's socket?"},
		"no answer":      {func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }, "the agent closed the connection"},
	} {
		t.Run(name, func(t *testing.T) {
			c := serve(t, test.agent)
			wantError(t, errorOf(c.Pods(t.Context(), "")), test.want)
			wantError(t, errorOf(c.Kubeconfig(t.Context())), test.want)
			wantError(t, errorOf(c.PullImage(t.Context(), "nginx", nil)), test.want)
			wantError(t, errorOf(c.Exec(t.Context(), web, client.Session{})), test.want)
		})
	}
}

func TestHalfAnAnswerIsNoSuccess(t *testing.T) {
	const want = "the agent closed the connection"
	c := serve(t, crashAfter(`{"items": [`))
	wantError(t, errorOf(c.Pods(t.Context(), "")), want)
	wantError(t, errorOf(c.Kubeconfig(t.Context())), want)
	var logs strings.Builder
	wantError(t, c.Logs(t.Context(), web, &v1.PodLogOptions{}, &logs), want)
	if logs.String() != `{"items": [` {
		t.Errorf("the logs that did come are %q", logs.String())
	}
}

func TestCallersCanTellNotFound(t *testing.T) {
	_, err := serve(t, answer(http.StatusNotFound, status(404, "NotFound", `pods "web" not found`))).Pod(t.Context(), "shop", "web")
	if !apierrors.IsNotFound(err) || err.Error() != `pods "web" not found` {
		t.Errorf("got %v", err)
	}
}

func TestAFullDiskUnderTheLogsIsNotBlamedOnTheAgent(t *testing.T) {
	full, err := os.OpenFile("/dev/full", os.O_WRONLY, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer full.Close()
	err = serve(t, answer(http.StatusOK, "hello\n")).Logs(t.Context(), web, &v1.PodLogOptions{}, full)
	if err == nil || err.Error() != "write /dev/full: no space left on device" {
		t.Errorf("got %v", err)
	}
}

func TestListsComeWholeOrAsTables(t *testing.T) {
	c := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Accept") == "application/json;as=Table;v=v1;g=meta.k8s.io" {
			fmt.Fprint(w, `{"metadata": {"resourceVersion": "7"}, "columnDefinitions": [{"name": "Name"}, {"name": "Restarts"}, {"name": "IP"}],
				"rows": [{"cells": ["web", 12345678], "object": {"metadata": {"namespace": "shop"}}}]}`)
		} else {
			fmt.Fprint(w, `{"items": [{"metadata": {"name": "web"}}, {"metadata": {"name": "db"}, "fieldOfALaterRelease": 1}]}`)
		}
	})
	if pods, err := c.Pods(t.Context(), ""); err != nil || len(pods) != 2 || pods[0].Name != "web" || pods[1].Name != "db" {
		t.Errorf("got %v, %v", pods, err)
	}
	page, err := c.ListPage(t.Context(), client.Query{Kind: kind.Pod, Table: true})
	if err != nil || len(page.Rows) != 1 || len(page.Columns) != 3 || page.Metadata.ResourceVersion != "7" {
		t.Fatalf("got %+v, %v", page, err)
	}
	row := page.Rows[0]
	if got := []string{row.Object.Namespace, row.Cell(0), row.Cell(1), row.Cell(2)}; !slices.Equal(got, []string{"shop", "web", "12345678", ""}) {
		t.Errorf("got the row %q", got)
	}
}

func event(change, object string) string {
	return fmt.Sprintf(`{"type": %q, "object": %s}`+"\n", change, object)
}

func TestWatch(t *testing.T) {
	const closed = "the agent closed the connection"
	tooOld := status(410, "Expired", "too old resource version")
	fromScratch := answer(http.StatusOK, event("ADDED", `"b"`))
	for name, test := range map[string]struct {
		from7   http.HandlerFunc
		want    []string
		wantErr string
	}{
		"the agent stops":     {answer(http.StatusOK, event("MODIFIED", `"a"`)+event("DELETED", `"a"`)), []string{`MODIFIED "a"`, `DELETED "a"`}, closed},
		"the agent crashes":   {crashAfter(event("MODIFIED", `"a"`) + `{"type": "DEL`), []string{`MODIFIED "a"`}, closed},
		"it falls behind":     {answer(http.StatusOK, event("MODIFIED", `"a"`)+event("ERROR", tooOld)), []string{`MODIFIED "a"`, `ADDED "b"`}, closed},
		"it begins too late":  {answer(http.StatusGone, tooOld), []string{`ADDED "b"`}, closed},
		"another error comes": {answer(http.StatusOK, event("ERROR", status(500, "InternalError", "broken"))), nil, "broken"},
	} {
		t.Run(name, func(t *testing.T) {
			c := serve(t, func(w http.ResponseWriter, r *http.Request) {
				switch r.URL.RawQuery {
				case "labelSelector=app&resourceVersion=7&watch=true":
					test.from7(w, r)
				case "labelSelector=app&resourceVersion=&watch=true":
					fromScratch(w, r)
				default:
					t.Errorf("the agent got %s", r.RequestURI)
				}
			})
			var got []string
			err := c.Watch(t.Context(), client.Query{Kind: kind.Pod, Labels: "app"}, "7", func(change watch.EventType, page client.Page) error {
				got = append(got, fmt.Sprintf("%s %s", change, page.Items[0]))
				return nil
			})
			if wantError(t, err, test.wantErr); !slices.Equal(got, test.want) {
				t.Errorf("got %q, want %q", got, test.want)
			}
		})
	}
}

func TestAQuietWatchEndsWithItsCaller(t *testing.T) {
	c := serve(t, func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, event("ADDED", "{}"))
		_ = http.NewResponseController(w).Flush()
		<-r.Context().Done()
	})
	pods := client.Query{Kind: kind.Pod}
	if err := c.Watch(t.Context(), pods, "", func(watch.EventType, client.Page) error { return io.ErrShortWrite }); !errors.Is(err, io.ErrShortWrite) {
		t.Errorf("after the caller's error: got %v", err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	if err := c.Watch(ctx, pods, "", func(watch.EventType, client.Page) error { cancel(); return nil }); !errors.Is(err, context.Canceled) {
		t.Errorf("after the context's end: got %v", err)
	}
}

func TestAPullSucceedsOnlyWithItsImage(t *testing.T) {
	const begun = `{"done": 1, "total": 4}` + "\n" + `{"done": 3, "total": 4}` + "\n"
	for last, wantErr := range map[string]string{
		`{"image": {"name": "nginx"}}`: "",
		`{"error": "access denied"}`:   "access denied",
		"":                             "the agent closed the connection",
	} {
		var progress []int64
		images, err := serve(t, answer(http.StatusOK, begun+last)).PullImage(t.Context(), "nginx", func(done, total int64) { progress = append(progress, done, total) })
		if !slices.Equal(progress, []int64{1, 4, 3, 4}) {
			t.Errorf("%s: the progress was %v", last, progress)
		}
		if wantErr != "" {
			if wantError(t, err, wantErr); len(images) > 0 {
				t.Errorf("%s: got %v", last, images)
			}
		} else if err != nil || len(images) != 1 || images[0].Name != "nginx" {
			t.Errorf("got %v, %v", images, err)
		}
	}
}

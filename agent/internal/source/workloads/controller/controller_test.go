package controller

import (
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"podherd/agent/internal/desired"
	"podherd/agent/internal/desired/catalog"
	"podherd/agent/internal/source/manifest"
	"podherd/agent/internal/state/store"
	"podherd/agent/internal/status/cache"
	"podherd/lifecycle"
)

// node is a controller on a real store. The test takes the place of Run.
type node struct {
	*Controller
	t       *testing.T
	now     lifecycle.Instant
	pods    []desired.Pod
	current catalog.Catalog
	served  *cache.Objects
	log     strings.Builder
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, stateDir string, now time.Time) *node {
	n := &node{t: t, served: cache.NewObjects(), now: lifecycle.Instant{Wall: now, Mono: time.Minute}}
	logger := slog.New(slog.NewTextHandler(&n.log, nil))
	state, _, err := store.Open(store.Config{StateDir: stateDir, RunDir: t.TempDir(), Logger: logger})
	must(t, err)
	t.Cleanup(state.Close)
	n.Controller, err = Open(Config{
		CheckRoom: func() error { return nil }, SaveFailed: func(error) {}, MakeRoom: func(bool) {},
		Store: state, Now: func() lifecycle.Instant { return n.now }, NodeMismatch: func(*v1.Pod) string { return "" }, Logger: logger,
		WantPods: func(set desired.Set) { n.pods = set.Pods }, WantStorage: func(desired.Storage) {}, Publish: n.served.SetWorkload,
		Record: func(v1.ObjectReference, string, string, string) {},
	})
	must(t, err)
	return n
}

func (n *node) apply(text string) {
	n.t.Helper()
	parsed := manifest.Parse("x.yaml", []byte(text))
	if len(parsed.Errors) > 0 {
		n.t.Fatal(parsed.Errors)
	}
	var entries []catalog.Entry[catalog.Object]
	for _, object := range parsed.Objects {
		entries = append(entries, catalog.Entry[catalog.Object]{Object: object.Value, File: "x.yaml"})
	}
	objects := catalog.New(entries)
	n.serve(func() { n.Retain(n.current, objects); n.SetObjects(objects) })
	n.current = objects
}

// serve answers the calls that do makes.
func (n *node) serve(do func()) {
	done := make(chan struct{})
	go func() { do(); close(done) }()
	for {
		select {
		case <-done:
			return
		case call := <-n.calls:
			err := call.do()
			n.turn()
			call.result <- err
		}
	}
}

// observe tells of the wanted pods whose names begin with prefix.
func (n *node) observe(prefix string, status v1.PodStatus) {
	for _, w := range n.pods {
		if pod := *w.Written; strings.HasPrefix(pod.Name, prefix) {
			pod.Status = status
			n.Observe(desired.Observed{Origin: desired.Files, Pod: &pod})
		}
	}
}

func (n *node) wantPods(want ...string) {
	n.t.Helper()
	var got []string
	for _, w := range n.pods {
		got = append(got, strings.TrimSpace(w.Written.Name+" "+w.Written.Spec.Containers[0].Image+" "+w.Stopped))
	}
	if !slices.Equal(got, want) {
		n.t.Fatalf("pods: got %q, want %q", got, want)
	}
}

func TestJobThatEndsAsItsFileGoesHasHadItsRun(t *testing.T) {
	const job = "{apiVersion: batch/v1, kind: Job, metadata: {name: x}, spec: {template: {spec: {restartPolicy: Never, containers: [{name: app, image: a}]}}}}"
	n := open(t, t.TempDir(), time.Now())
	n.apply(job)
	n.observe("x", v1.PodStatus{Phase: v1.PodSucceeded})
	n.apply("# gone")
	n.wantPods()
	n.apply(job)
	if served, _ := n.served.Jobs.Get("default", "x"); served.Status.CompletionTime == nil {
		t.Fatalf("it runs again: %+v", served.Status)
	}
}

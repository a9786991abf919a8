package supervisor_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"podherd/agent/internal/desired"
	"podherd/agent/internal/pods/supervisor"
	"podherd/agent/internal/pods/worker"
	"podherd/agent/internal/source/manifest"
	"podherd/agent/internal/state/store"
	"podherd/lifecycle"
)

// A container exits stopTime after its stop signal, unless it has one of these images.
const (
	stopTime   = 3 * time.Second
	stubborn   = "stubborn" // exits at SIGKILL
	unkillable = "unkillable"
	unanswered = "unanswered" // containerd never answers its signal
	slowToGo   = "slow-to-go" // exits, but its sandbox takes removalTime to go, after all that came before
)

const firstSetTimeout, removalTime = 10 * time.Second, 7 * time.Second

// node is a supervisor on a fake machine, in virtual time.
type node struct {
	*supervisor.Supervisor
	t     *testing.T
	began time.Time
	stop  func()

	classesUnknown atomic.Bool // every pod has priority 0

	mu       sync.Mutex
	trace    []string
	exits    map[string]chan struct{}
	saved    map[types.UID]store.Pod
	shown    map[string]*v1.Pod
	admitted chan struct{} // closed while pods may start
	removed  time.Time     // when the last removal that was asked for ends
}

func story(t *testing.T, tell func(*node)) {
	synctest.Test(t, func(t *testing.T) {
		n := &node{
			t: t, began: time.Now(), exits: map[string]chan struct{}{}, saved: map[types.UID]store.Pod{},
			shown: map[string]*v1.Pod{}, admitted: make(chan struct{}),
		}
		close(n.admitted)
		n.start()
		defer func() { n.stop() }()
		tell(n)
	})
}

func (n *node) locked(do func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	do()
}

// start begins an agent with what the one before it saved.
func (n *node) start() {
	s := supervisor.New(supervisor.Config{
		Sinks: []supervisor.Sink{n}, Priority: func(pod *v1.Pod) int32 {
			if n.classesUnknown.Load() {
				return 0
			}
			return *pod.Spec.Priority
		},
		Removed: func(pod *v1.Pod) {
			time.Sleep(time.Second)
			n.note("gone", pod)
			n.locked(func() { delete(n.saved, pod.UID) })
		},
		Worker: worker.Config{
			NodeName: "node", Do: n.do, Logger: slog.New(slog.DiscardHandler),
			Now:  func() lifecycle.Instant { return lifecycle.Instant{Wall: time.Now(), Mono: time.Since(n.began)} },
			Save: func(pod store.Pod, _ bool) error { n.locked(func() { n.saved[pod.UID] = pod }); return nil },
			Record: func(pod *v1.Pod, e lifecycle.Event) {
				if e.Reason == "FailedCreate" {
					n.say(pod.Name + ": " + e.Message)
				}
			},
		},
	})
	for _, pod := range n.saved {
		if err := s.Restore(store.Saved{Pod: pod}, func(*v1.Pod) bool { return true }); err != nil {
			n.t.Fatal(err)
		}
	}
	ctx, cancel := context.WithCancel(n.t.Context())
	var running sync.WaitGroup
	running.Go(func() { s.Run(ctx, firstSetTimeout) })
	n.Supervisor, n.stop = s, func() { cancel(); running.Wait() }
}

func (n *node) Observe(view desired.Observed) { n.locked(func() { n.shown[view.Pod.Name] = view.Pod }) }

func (n *node) Forget(pod *v1.Pod) { n.locked(func() { delete(n.shown, pod.Name) }) }

// restart passes the saved pods through their stored form.
func (n *node) restart() {
	n.stop()
	text, err := json.Marshal(n.saved)
	if clear(n.saved); err != nil || json.Unmarshal(text, &n.saved) != nil {
		n.t.Fatal("the saved pods do not survive JSON")
	}
	n.start()
}

func (n *node) do(ctx context.Context, job worker.Job) lifecycle.Fact {
	op, image := job.Op, job.Pod.Spec.Containers[0].Image
	var exit, admitted chan struct{}
	n.locked(func() {
		run := fmt.Sprint(job.Pod.UID, op.Run)
		if n.exits[run] == nil {
			n.exits[run] = make(chan struct{})
		}
		exit, admitted = n.exits[run], n.admitted
	})
	after := func(ready <-chan struct{}, fact lifecycle.Fact) lifecycle.Fact {
		select {
		case <-ready:
			return fact
		case <-ctx.Done():
			return nil
		}
	}
	switch op.Kind {
	case lifecycle.Admit:
		return after(admitted, lifecycle.Done{Op: op})
	case lifecycle.CreateSandbox:
		return lifecycle.SandboxCreated{}
	case lifecycle.Start:
		n.note("start", job.Pod)
		return lifecycle.Started{Op: op, StartedAt: time.Now()}
	case lifecycle.Await:
		return after(exit, lifecycle.Exited{Op: op})
	case lifecycle.Signal:
		n.note("signal", job.Pod)
		if image == unanswered {
			return after(nil, nil)
		} else if image != unkillable && image != stubborn {
			time.AfterFunc(stopTime, func() { close(exit) })
		}
		return lifecycle.Signalled{Op: op, Signal: "SIGTERM"}
	case lifecycle.Kill:
		if image == stubborn {
			close(exit)
		}
		return lifecycle.Signalled{Op: op, Signal: "SIGKILL"}
	case lifecycle.RemoveSandbox:
		if image == slowToGo {
			time.Sleep(n.queueRemoval())
		}
		return lifecycle.Done{Op: op}
	case lifecycle.Inspect:
		return lifecycle.Survived{Op: op}
	default:
		return lifecycle.Done{Op: op}
	}
}

func (n *node) queueRemoval() (wait time.Duration) {
	n.locked(func() {
		wait = max(time.Until(n.removed), 0) + removalTime
		n.removed = time.Now().Add(wait)
	})
	return wait
}

func (n *node) note(what string, pod *v1.Pod) {
	n.say(fmt.Sprintf("%s %s:%s", what, pod.Name, pod.Spec.Containers[0].Image))
}

func (n *node) say(what string) {
	n.locked(func() { n.trace = append(n.trace, fmt.Sprintf("%v %s", time.Since(n.began), what)) })
}

func pod(name, image string, priority int32) *v1.Pod {
	return &v1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name},
		Spec:       v1.PodSpec{Priority: &priority, Containers: []v1.Container{{Name: "main", Image: image}}},
	}
}

// source is an in-memory source of pods.
type source struct {
	n      *node
	origin desired.Origin
}

func (s source) send(complete bool, pods ...*v1.Pod) {
	set := desired.Set{Origin: s.origin, Complete: complete, Policy: desired.Policy{SameSpec: manifest.SameSpec, WhyRemoved: "it left the set"}}
	for _, pod := range pods {
		set.Pods = append(set.Pods, desired.Pod{Written: pod, Source: string(s.origin) + ":1", UID: pod.UID})
	}
	s.n.Want(set)
	synctest.Wait()
}

func (s source) want(pods ...*v1.Pod)        { s.send(true, pods...) }
func (s source) wantAtLeast(pods ...*v1.Pod) { s.send(false, pods...) }

func (n *node) want(pods ...*v1.Pod) { source{n, desired.Files}.want(pods...) }

// running starts pods, and leaves that out of the trace.
func (n *node) running(pods ...*v1.Pod) {
	n.want(pods...)
	n.locked(func() { n.trace = nil })
}

func (n *node) status(name string) (pod *v1.Pod) {
	n.locked(func() { pod = n.shown[name] })
	return pod
}

func (n *node) drain() {
	n.locked(func() { n.admitted = make(chan struct{}) })
	result := n.Drain("a drain")
	go func() {
		select {
		case err := <-result:
			n.say(fmt.Sprint("drained: ", err))
		case <-n.t.Context().Done():
		}
	}()
}

func (n *node) uncordon() {
	n.Uncordon()
	n.locked(func() { close(n.admitted) })
}

// wantTrace lets five minutes pass. The order within one instant does not count.
func (n *node) wantTrace(want ...string) {
	n.t.Helper()
	time.Sleep(5 * time.Minute)
	n.mu.Lock()
	defer n.mu.Unlock()
	if !slices.Equal(slices.Sorted(slices.Values(n.trace)), slices.Sorted(slices.Values(want))) {
		n.t.Errorf("got\n\t%s\nwant\n\t%s", strings.Join(n.trace, "\n\t"), strings.Join(want, "\n\t"))
	}
	n.trace = nil
}

// Package supervisor keeps one worker for each wanted pod. A pod whose spec
// changed is stopped before its successor is made, and a drain stops pods by
// ascending priority. One goroutine, [Supervisor.Run], owns the state; the
// other methods wait for it. Read [Supervisor.reconcile] first.
package supervisor

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/google/uuid"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"podherd/agent/internal/desired/configsum"
	"podherd/agent/internal/pods/worker"
	"podherd/agent/internal/source/manifest"
	"podherd/agent/internal/state/store"
)

// Config connects the supervisor to the rest of the agent.
type Config struct {
	Worker worker.Config
	// Depart is called once a pod is gone, and returns before its successor is made.
	Depart func(ctx context.Context, pod *v1.Pod)
	// Priority orders a drain. If nil, the pod's own priority field does.
	Priority func(*v1.Pod) int32
}

// Wanted is a pod that should exist.
type Wanted struct {
	Pod    *v1.Pod // as written; the same pointer for as long as it has not changed
	Source string
	Config configsum.Sum
	// Owned says that a workload wants this very incarnation: Pod has its UID and
	// its owner. It is made only once, and never replaced for its spec.
	Owned bool
	// Hold says why the pod must be stopped and stay so, if it must. The caller keeps it from being admitted.
	Hold string
}

// Supervisor is safe for concurrent use.
type Supervisor struct {
	cfg     Config
	calls   chan func()
	changed chan struct{}
	ended   chan struct{}

	// The rest belongs to Run.
	wanted  map[types.NamespacedName]Wanted // nil until the first word from the manifests
	pods    map[types.NamespacedName]*member
	spent   map[types.UID]bool // owned pods that have gone, and are still wanted
	drain   *drain
	words   int // calls of Want
	workers sync.WaitGroup
}

type member struct {
	*worker.Worker
	running bool
	toldAt  time.Time // when it was told to drain
}

// New returns a supervisor with no pods.
func New(cfg Config) *Supervisor {
	s := &Supervisor{
		calls: make(chan func()), changed: make(chan struct{}, 1), ended: make(chan struct{}),
		pods: map[types.NamespacedName]*member{}, spent: map[types.UID]bool{},
	}
	s.cfg = cfg
	s.cfg.Worker.Publish = func(view worker.View) {
		cfg.Worker.Publish(view)
		s.poke()
	}
	return s
}

func (s *Supervisor) poke() {
	select {
	case s.changed <- struct{}{}:
	default:
	}
}

func nameOf(pod *v1.Pod) types.NamespacedName {
	return types.NamespacedName{Namespace: pod.Namespace, Name: pod.Name}
}

// Restore adopts a saved pod and publishes it. It is called before Run, with one pod to a name.
func (s *Supervisor) Restore(saved store.Saved, alive func(*v1.Pod) bool) (worker.View, error) {
	w, err := worker.Restore(s.cfg.Worker, saved, alive)
	if err != nil {
		return worker.View{}, err
	}
	s.pods[nameOf(saved.Written)] = &member{Worker: w}
	return w.View(), nil
}

// Run returns when ctx has ended and so have all workers. Pods are left running.
// The restored ones wait for the first call of Want, but for no longer than patience.
func (s *Supervisor) Run(ctx context.Context, patience time.Duration) {
	defer s.workers.Wait()
	defer close(s.ended)
	wake := time.NewTimer(patience)
	defer wake.Stop()
	for begun := false; ; {
		select {
		case <-ctx.Done():
			return
		case call := <-s.calls:
			call()
		case <-s.changed:
			if s.drain == nil { // nothing else depends on how the pods are doing
				continue
			}
		case <-wake.C:
			begun = true
		}
		if begun = begun || s.wanted != nil; begun {
			s.reconcile()
			wake.Reset(s.advanceDrain(time.Now()))
			s.launch(ctx)
		}
	}
}

// call runs do in Run's goroutine, and reports whether it could.
func (s *Supervisor) call(do func()) bool {
	done := make(chan struct{})
	select {
	case s.calls <- func() { do(); close(done) }:
		<-done
		return true
	case <-s.ended:
		return false
	}
}

// Ping returns once the supervisor has shown that it is not stuck.
func (s *Supervisor) Ping() { s.call(func() {}) }

// RetryPulls ends the back-off of every pod that waits for an image.
func (s *Supervisor) RetryPulls() {
	s.call(func() {
		for _, m := range s.pods {
			m.RetryPulls()
		}
	})
}

// Want says which pods should exist from now on.
func (s *Supervisor) Want(pods []Wanted) {
	wanted := make(map[types.NamespacedName]Wanted, len(pods))
	for _, w := range pods {
		wanted[nameOf(w.Pod)] = w
	}
	s.call(func() {
		s.wanted, s.words = wanted, s.words+1
		maps.DeleteFunc(s.spent, func(uid types.UID, _ bool) bool {
			return !slices.ContainsFunc(pods, func(w Wanted) bool { return w.Pod.UID == uid })
		})
	})
}

func (s *Supervisor) reconcile() {
	if s.wanted == nil {
		return
	}
	for name, m := range s.pods {
		wish := followConfig(nextWish(m.Wish(), m.View().Pod, s.wanted[name]), s.wanted[name].Config, m.View().Pod.UID)
		wish.Objects = s.words
		m.Want(wish)
	}
	for name, wanted := range s.wanted {
		if s.pods[name] == nil && (!wanted.Owned || !s.spent[wanted.Pod.UID]) {
			record := store.Pod{UID: types.UID(uuid.NewString()), Created: time.Now(), Written: wanted.Pod, Source: wanted.Source}
			if record.Owned = wanted.Owned; record.Owned {
				record.UID = wanted.Pod.UID
			}
			record.Config = wanted.Config.Salted(record.UID)
			s.pods[name] = &member{Worker: worker.New(s.cfg.Worker, record)}
		}
	}
}

// nextWish says what becomes of a pod that exists. A stop is never called off.
func nextWish(wish worker.Wish, pod *v1.Pod, wanted Wanted) worker.Wish {
	switch owned := len(pod.OwnerReferences) > 0; {
	case wish.Remove != "":
	case owned && wanted.Owned && wanted.Pod.UID == pod.UID:
		wish.Source = wanted.Source
	case owned:
		wish.Remove = fmt.Sprintf("%s %s no longer wants it", pod.OwnerReferences[0].Kind, pod.OwnerReferences[0].Name)
	case wanted.Pod == nil || wanted.Owned:
		wish.Remove = "it is no longer in the manifests"
	case wanted.Pod != wish.Written && !manifest.SameSpec(wanted.Pod, wish.Written):
		wish.Remove = "its spec changed in " + wanted.Source
	default:
		wish.Written, wish.Source = wanted.Pod, wanted.Source
	}
	wish.Hold = wanted.Hold
	return wish
}

// followConfig replaces a pod that asked for it when its configuration changes.
func followConfig(wish worker.Wish, config configsum.Sum, uid types.UID) worker.Wish {
	switch now := config.Salted(uid); {
	case wish.Remove != "" || config.Incomplete: // its successor could not start
	case wish.Config == "" || now == "":
		wish.Config = now
	case wish.Config != now:
		wish.Remove = "a ConfigMap or Secret that it uses changed"
	}
	return wish
}

func (s *Supervisor) launch(ctx context.Context) {
	for name, m := range s.pods {
		if m.running {
			continue
		}
		m.running = true
		s.workers.Go(func() {
			m.Run(ctx)
			if view := m.View(); view.Gone {
				s.cfg.Depart(ctx, view.Pod)
				s.call(func() {
					if delete(s.pods, name); s.wanted[name].Owned {
						s.spent[view.Pod.UID] = true
					}
				})
			}
		})
	}
}

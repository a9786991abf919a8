package worker_test

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"

	"podherd/agent/internal/desired"
	"podherd/agent/internal/pods/worker"
	"podherd/agent/internal/state/store"
	"podherd/lifecycle"
)

func TestNoAgentInheritsAStartThatWasRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var room, started atomic.Bool
		began := time.Now()
		w := worker.New(worker.Config{
			Logger: slog.New(slog.DiscardHandler), Publish: func(desired.Observed) {}, Record: func(*v1.Pod, lifecycle.Event) {},
			Now: func() lifecycle.Instant { return lifecycle.Instant{Wall: time.Now(), Mono: time.Since(began)} },
			Save: func(pod store.Pod, _ bool) error {
				if room.Load() {
					return nil
				} else if !pod.Provisional && bytes.Contains(pod.State, []byte(`"kind":"Start"`)) {
					t.Errorf("the next agent would resume from %s", pod.State)
				}
				return errors.New(diskFull)
			},
			Do: func(ctx context.Context, job worker.Job) lifecycle.Fact {
				switch job.Op.Kind {
				case lifecycle.CreateSandbox:
					return lifecycle.SandboxCreated{}
				case lifecycle.Start:
					started.Store(true)
					<-ctx.Done()
					return nil
				default:
					return lifecycle.Done{Op: job.Op}
				}
			},
		}, store.Pod{UID: "uid", Written: &v1.Pod{Spec: v1.PodSpec{RestartPolicy: v1.RestartPolicyNever, Containers: []v1.Container{{Name: "job", Image: "job"}}}}})
		go w.Run(t.Context())

		if time.Sleep(time.Minute); started.Load() {
			t.Error("it started on a full disk")
		}
		room.Store(true)
		if time.Sleep(time.Minute); !started.Load() {
			t.Error("it did not start when there was room")
		}
	})
}

func TestPodThatWasNeverAdmittedCostsNoSync(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var saves, syncs int
		w := worker.New(worker.Config{
			Logger: slog.New(slog.DiscardHandler), Publish: func(desired.Observed) {}, Record: func(*v1.Pod, lifecycle.Event) {},
			Now: func() lifecycle.Instant { return lifecycle.Instant{Wall: time.Now()} },
			Save: func(_ store.Pod, lasting bool) error {
				if saves++; lasting {
					syncs++
				}
				return nil
			},
			Do: func(ctx context.Context, job worker.Job) lifecycle.Fact {
				if job.Op.Kind == lifecycle.Admit {
					<-ctx.Done()
					return nil
				}
				return lifecycle.Done{Op: job.Op}
			},
		}, store.Pod{UID: "uid", Written: &v1.Pod{Spec: v1.PodSpec{Containers: []v1.Container{{Name: "app"}}}}})
		time.AfterFunc(time.Second, func() {
			request := w.Request()
			request.Remove = "its file is gone"
			w.SetRequest(request)
		})
		if w.Run(t.Context()); saves < 2 || syncs > 0 {
			t.Errorf("%d saves, %d of them synced", saves, syncs)
		}
	})
}

func TestAFilePodShowsItsSpecAsLastWritten(t *testing.T) {
	written := &v1.Pod{Spec: v1.PodSpec{Containers: []v1.Container{{Name: "app"}}}}
	w := worker.New(worker.Config{
		Publish: func(desired.Observed) {}, Record: func(*v1.Pod, lifecycle.Event) {}, Save: func(store.Pod, bool) error { return nil },
		Now: func() lifecycle.Instant { return lifecycle.Instant{Wall: time.Now()} },
		Do:  func(_ context.Context, job worker.Job) lifecycle.Fact { return lifecycle.Done{Op: job.Op} },
	}, store.Pod{UID: "uid", Written: written})
	written = written.DeepCopy()
	written.Spec.ServiceAccountName = "default" // which replaces no pod
	w.SetRequest(worker.Request{Written: written, Remove: "its file is gone"})
	if w.Run(t.Context()); w.View().Pod.Spec.ServiceAccountName != "default" {
		t.Error("it shows its first spec")
	}
}

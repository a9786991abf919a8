package store_test

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"

	"podherd/agent/internal/desired"
	"podherd/agent/internal/pods/worker"
	"podherd/agent/internal/state/store"
	"podherd/internal/apitypes"
	"podherd/lifecycle"
)

// testdata/format1 is what an agent left behind. Every later release must open
// it, so never edit it: add a folder for a new format. These are its clocks.
var sampleTime = lifecycle.Instant{Wall: time.Date(2026, 3, 1, 12, 0, 45, 0, time.UTC), Mono: time.Hour + 45*time.Second}

func openSample(t *testing.T, sameBoot bool) (*store.Store, []store.Saved) {
	t.Helper()
	n := newNode(t)
	n.Containerd = "/run/containerd/containerd.sock#podherd"
	must(t, os.CopyFS(n.StateDir, os.DirFS("testdata/format1")))
	if sameBoot {
		files, _ := filepath.Glob(filepath.Join(n.StateDir, "pods", "*"))
		for _, file := range files {
			replaceIn(t, file, earlierBoot, thisBoot(t))
		}
	}
	s, saved := n.open()
	if len(saved) != 2 || n.log.Len() > 0 {
		t.Fatalf("opened %d pods of 2; log: %s", len(saved), &n.log)
	}
	return s, saved
}

func restore(t *testing.T, saved store.Saved, do func(context.Context, worker.Job) lifecycle.Fact) *worker.Worker {
	t.Helper()
	began := time.Now()
	w, err := worker.Restore(worker.Config{
		NodeName: "node", Do: do, Logger: slog.New(slog.DiscardHandler),
		Now: func() lifecycle.Instant {
			return lifecycle.Instant{Wall: sampleTime.Wall.Add(time.Since(began)), Mono: sampleTime.Mono + time.Since(began)}
		},
		Save:    func(store.Pod, bool) error { return nil },
		Publish: func(desired.Observed) {},
		Record:  func(*v1.Pod, lifecycle.Event) {},
	}, saved, func(*v1.Pod) bool { return true })
	must(t, err)
	return w
}

func summary(pod *v1.Pod) []string {
	lines := []string{fmt.Sprintf("%s/%s %s ip=%s deleted=%t", pod.Namespace, pod.Name, pod.Status.Phase, pod.Status.PodIP, pod.DeletionTimestamp != nil)}
	for _, c := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		var state string
		switch {
		case c.State.Running != nil:
			state = "since " + c.State.Running.StartedAt.UTC().Format(time.TimeOnly)
		case c.State.Terminated != nil:
			state = c.State.Terminated.Reason
		default:
			state = c.State.Waiting.Reason
		}
		if last := c.LastTerminationState.Terminated; last != nil {
			state += fmt.Sprint(" after code ", last.ExitCode)
		}
		lines = append(lines, fmt.Sprintf("%s %s ready=%t restarts=%d", c.Name, state, c.Ready, c.RestartCount))
	}
	return lines
}

func TestSampleKeepsItsStatus(t *testing.T) {
	s, saved := openSample(t, true)
	living := restore(t, saved[0], nil).View().Pod
	wantLines(t, summary(living),
		"shop/living Pending ip=10.88.0.6 deleted=false",
		"migrate Completed ready=true restarts=0",
		"proxy since 12:00:01 ready=true restarts=0",
		"crasher CrashLoopBackOff after code 3 ready=false restarts=3",
		"missing ImagePullBackOff ready=false restarts=0",
		"report Completed ready=false restarts=0",
		"web since 12:00:01 ready=true restarts=0",
	)
	wantLines(t, []string{string(living.UID), living.Labels["app"], living.Annotations[apitypes.SourceAnnotation], living.CreationTimestamp.UTC().Format(time.RFC3339)},
		"11111111-1111-4111-8111-111111111111", "shop", "shop.yaml:1", "2026-03-01T12:00:00Z")
	wantLines(t, summary(restore(t, saved[1], nil).View().Pod),
		"shop/stopping Running ip=10.88.0.8 deleted=true",
		"migrate Completed ready=true restarts=0",
		"proxy since 12:00:01 ready=true restarts=0",
		"web since 12:00:01 ready=true restarts=0",
	)
	old := s.Removed().Get("shop", "old")
	if old == nil {
		t.Fatal("the removed pod is forgotten")
	}
	wantLines(t, summary(old),
		"shop/old Failed ip=10.88.0.3 deleted=true",
		"migrate Completed ready=true restarts=0",
		"proxy Error after code 143 ready=false restarts=1",
		"web Error ready=false restarts=0",
	)
}

func TestSampleAfterAReboot(t *testing.T) {
	_, saved := openSample(t, false)
	wantLines(t, summary(restore(t, saved[0], nil).View().Pod),
		"shop/living Pending ip= deleted=false",
		"migrate Completed ready=true restarts=0",
		"proxy Unknown ready=false restarts=0",
		"crasher Error after code 3 ready=false restarts=3",
		"missing PodInitializing ready=false restarts=0",
		"report Completed ready=false restarts=0",
		"web Unknown ready=false restarts=0",
	)
}

func TestSampleKeepsItsTimers(t *testing.T) {
	_, saved := openSample(t, true)
	// The liveness probe had failed once, and the stop had used 5 of its 30 seconds.
	wantLines(t, resume(t, saved[0]), "16s PreStop web", "16s Signal web", "26s Pull missing", "30s Pull crasher")
	wantLines(t, resume(t, saved[1]), "25s Kill web", "25s Signal proxy", "27s Kill proxy")
}

// resume returns what a pod does in half a minute if its liveness probes fail and nothing exits.
func resume(t *testing.T, saved store.Saved) (trace []string) {
	synctest.Test(t, func(t *testing.T) {
		var mu sync.Mutex
		began := time.Now()
		ctx, cancel := context.WithTimeout(t.Context(), 31*time.Second)
		defer cancel()
		restore(t, saved, func(ctx context.Context, job worker.Job) lifecycle.Fact {
			switch job.Op.Kind {
			case lifecycle.Await:
				<-ctx.Done()
				return nil
			case lifecycle.LivenessProbe:
				return lifecycle.Probed{Op: job.Op, Outcome: lifecycle.ProbeFailed}
			case lifecycle.ReadinessProbe:
				return lifecycle.Probed{Op: job.Op}
			}
			mu.Lock()
			trace = append(trace, fmt.Sprintf("%v %s %s", time.Since(began), job.Op.Kind, job.Op.Container))
			mu.Unlock()
			switch job.Op.Kind {
			case lifecycle.Pull:
				<-ctx.Done()
				return nil
			case lifecycle.Signal, lifecycle.Kill:
				return lifecycle.Signalled{Op: job.Op}
			default:
				return lifecycle.Done{Op: job.Op}
			}
		}).Run(ctx)
	})
	slices.Sort(trace)
	return trace
}

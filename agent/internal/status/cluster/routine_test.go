package cluster

import (
	"context"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"podherd/agent/internal/pods/worker"
	"podherd/lifecycle"
)

func TestRoutineNewsWaitsWhileStartsDo(t *testing.T) {
	podStory(t, func(w *podWorld) {
		w.beforeDo = func(_ context.Context, job worker.Job) lifecycle.Fact {
			if job.Op.Kind == lifecycle.CreateSandbox {
				time.Sleep(map[string]time.Duration{"quick": 5 * time.Second, "slow": 20 * time.Second}[job.Pod.Name])
			} else if job.Op.Kind == lifecycle.Pull && job.Pod.Name == "broken" {
				return lifecycle.Failed{Op: job.Op, Reason: "ErrImageNeverPull", Message: "no such image"}
			}
			return nil
		}
		w.backlogged.Store(true)
		w.locked(func() {
			for _, name := range []string{"quick", "slow", "broken"} {
				w.put(parsePod(t, name, "", ""))
			}
		})
		started := func(name string) {
			event := &v1.Event{InvolvedObject: v1.ObjectReference{Kind: "Pod", Name: "old", UID: "old"}, Type: v1.EventTypeNormal, Reason: "Started", Count: 1}
			event.Namespace, event.Name = "default", name
			w.events.Add(event)
		}
		time.Sleep(500 * time.Millisecond)
		started("first")
		w.event("old", "Unhealthy", "urgent", 1)
		time.Sleep(time.Second)
		w.want(&w.writes, "event old old Unhealthy 1", "broken Pending ready=false")
		time.Sleep(8 * time.Second)
		w.want(&w.writes, "quick Running ready=true")
		time.Sleep(1500 * time.Millisecond)
		w.want(&w.writes, "slow Pending ready=false", "event old old Started 1")

		started("second")
		time.Sleep(2 * time.Second)
		w.want(&w.writes)
		w.backlogged.Store(false)
		time.Sleep(time.Second)
		w.want(&w.writes, "event old old Started 1")
		time.Sleep(time.Minute)
	})
}

// Once nothing can be sent, the note of an outage leaves the disk, and a crash would lose whatever was held back.
func TestTheEventsOfAnOutageAreNotHeldBack(t *testing.T) {
	events := NewEvents(NewPods(PodsConfig{NodeName: "box", Backlogged: func() bool { return true }}))
	defer events.pods.queue.ShutDown()
	events.Add(&v1.Event{InvolvedObject: v1.ObjectReference{Kind: "Pod", Name: "old", UID: "old"}, Type: v1.EventTypeNormal, Reason: "Started"})
	events.unsent[0].since = time.Now().Add(-eventDelay)
	events.unsentSince = time.Now()
	if next, _, _ := events.next(eventDelay); next == nil {
		t.Error("it is held back")
	}
}

package agent

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"

	"podherd/agent/internal/pods/worker"
	"podherd/agent/internal/status/events"
	"podherd/lifecycle"
	"podherd/lifecycle/podspec"
)

// newClock counts from the boot, so that one agent's deadlines hold for the next.
func newClock() func() lifecycle.Instant {
	var boot unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &boot) // this clock always exists
	began := time.Now()
	return func() lifecycle.Instant {
		now := time.Now()
		return lifecycle.Instant{Wall: now.Round(0), Mono: time.Duration(boot.Nano()) + now.Sub(began)}
	}
}

func (a *agent) publish(view worker.View) {
	pod := *a.classed(view.Pod) // the registry stamps it with a version
	pod.Spec.Priority = new(a.priority(&pod))
	a.tally.Observe(&pod)
	a.services.Observe(view.Pod, view.Leaving) // first: whoever sees the pod Ready may stop the one that it replaces
	a.pods.Put(&pod)
	a.gate.Observe(view.Pod, view.Idle)
	a.stale.add(view.Pod)
	a.controller.Observe(view) // last: a rollout goes on from what the others have seen
}

func (a *agent) record(pod *v1.Pod, event lifecycle.Event) {
	object := v1.ObjectReference{Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID}
	if event.Container != "" {
		object.FieldPath = podspec.FieldPath(&pod.Spec, event.Container)
	}
	a.events.Record(events.Event{Object: object, At: event.At, Type: event.Type, Reason: event.Reason, Message: event.Message})
}

func (a *agent) logsDropped(ref v1.ObjectReference, container string, lines int64) {
	if pod, ok := a.pods.Get(ref.Namespace, ref.Name); ok && pod.UID == ref.UID {
		a.record(pod, lifecycle.Event{
			Container: container, Type: v1.EventTypeWarning, Reason: "LogsDropped",
			Message: fmt.Sprintf("Dropped %d lines of output that could not be written to %s", lines, a.cfg.LogDir),
		})
	}
}

// depart moves a pod that is gone into the record of those whose logs can still be read.
func (a *agent) depart(ctx context.Context, pod *v1.Pod) {
	a.departed.Add(pod, func(old *v1.Pod) {
		a.timelines().Remove(old.UID)
		if err := a.runtime.RemoveLogs(old); err != nil {
			a.cfg.Logger.Warn("cannot delete a pod's logs", "pod", old.Namespace+"/"+old.Name, "reason", err)
		}
	})
	if err := a.store.Delete(pod.UID); err != nil && ctx.Err() == nil {
		a.cfg.Logger.Warn("cannot delete a pod's state; the next start of the agent will", "pod", pod.Namespace+"/"+pod.Name, "reason", err)
	}
	a.tally.Forget(pod.UID)
	a.services.Forget(pod)
	a.pods.Delete(pod.Namespace, pod.Name)
}

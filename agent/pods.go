package agent

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"

	"podherd/agent/internal/events"
	"podherd/agent/internal/worker"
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

func (n *node) publish(view worker.View) {
	pod := *n.classed(view.Pod) // the registry stamps it with a version
	pod.Spec.Priority = new(n.priority(&pod))
	n.tally.Observe(&pod)
	n.services.Observe(view.Pod, view.Leaving) // first: whoever sees the pod Ready may stop the one that it replaces
	n.pods.Put(&pod)
	n.gate.Observe(view.Pod, view.Idle)
	n.stale.add(view.Pod)
	n.controller.Observe(view) // last: a rollout goes on from what the others have seen
}

func (n *node) record(pod *v1.Pod, event lifecycle.Event) {
	object := v1.ObjectReference{Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID}
	if event.Container != "" {
		object.FieldPath = podspec.FieldPath(&pod.Spec, event.Container)
	}
	n.events.Record(events.Event{Object: object, At: event.At, Type: event.Type, Reason: event.Reason, Message: event.Message})
}

func (n *node) logsDropped(ref v1.ObjectReference, container string, lines int64) {
	if pod, ok := n.pods.Get(ref.Namespace, ref.Name); ok && pod.UID == ref.UID {
		n.record(pod, lifecycle.Event{
			Container: container, Type: v1.EventTypeWarning, Reason: "LogsDropped",
			Message: fmt.Sprintf("Dropped %d lines of output that could not be written to %s", lines, n.cfg.LogDir),
		})
	}
}

// depart moves a pod that is gone into the record of those whose logs can still be read.
func (n *node) depart(ctx context.Context, pod *v1.Pod) {
	n.departed.Add(pod, func(old *v1.Pod) {
		n.timelines().Remove(old.UID)
		if err := n.runtime.RemoveLogs(old); err != nil {
			n.cfg.Logger.Warn("cannot delete a pod's logs", "pod", old.Namespace+"/"+old.Name, "reason", err)
		}
	})
	if err := n.store.Delete(pod.UID); err != nil && ctx.Err() == nil {
		n.cfg.Logger.Warn("cannot delete a pod's state; the next start of the agent will", "pod", pod.Namespace+"/"+pod.Name, "reason", err)
	}
	n.tally.Forget(pod.UID)
	n.services.Forget(pod)
	n.pods.Delete(pod.Namespace, pod.Name)
}

package cluster

import (
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
)

// routineWait is the longest that a routine status or event is held back while starts wait for their turn. Such news
// would take the CPU from them, here and in a control plane on the same machine, and most statuses are soon overtaken.
const routineWait = 10 * time.Second

func (p *Pods) backlogged() bool { return p.cfg.Backlogged != nil && p.cfg.Backlogged() }

// isRoutineStatus is true of a status that says only that the pod's first container is on its way.
func isRoutineStatus(remote *v1.Pod, next v1.PodStatus) bool {
	containers := allContainers(next)
	return remote.DeletionTimestamp == nil && remote.Status.Phase == v1.PodPending && next.Phase == v1.PodPending && next.Reason == "" && len(containers) > 0 &&
		!slices.ContainsFunc(slices.Concat(containers, allContainers(remote.Status)), func(c v1.ContainerStatus) bool {
			waiting := c.State.Waiting
			return hasRun(c) || waiting.Message != "" || waiting.Reason != "ContainerCreating" && waiting.Reason != "PodInitializing"
		})
}

// isRoutineEvent is true of the steps of a start that goes well.
func isRoutineEvent(event *v1.Event) bool {
	return event.Type == v1.EventTypeNormal && slices.Contains([]string{"Pulled", "Created", "Started"}, event.Reason)
}

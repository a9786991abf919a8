package lifecycle

import (
	"slices"

	v1 "k8s.io/api/core/v1"
)

// TakenOver gives a new pod the status that an API server already has for it, from a
// kubelet or from a driver whose state was lost. The pod goes on from there as after a
// reboot: no restart count falls, and an app that has finished does not run again.
type TakenOver struct{ Status *v1.PodStatus }

func (f TakenOver) apply(p *Pod, now Instant) {
	if p.s.Stage != waiting || !p.s.StartTime.IsZero() {
		return
	}
	if f.Status.StartTime != nil {
		p.s.EarlierStart = f.Status.StartTime.Time
	}
	statuses := slices.Concat(f.Status.InitContainerStatuses, f.Status.ContainerStatuses, f.Status.EphemeralContainerStatuses)
	interrupted := map[string]bool{}
	for _, status := range statuses {
		if c := p.containerNamed(status.Name); c != nil && c.Run == nil {
			interrupted[c.Name] = c.takeOver(now, status)
		}
	}
	for i, c := range p.s.Containers {
		if p.recorder.containers[i] = snapshotOf(c); c.Run == nil {
			continue
		}
		// One that waits was to be restarted, and a sidecar always is.
		ended := slices.ContainsFunc(statuses, func(s v1.ContainerStatus) bool { return s.Name == c.Name && s.State.Terminated != nil })
		if ended || interrupted[c.Name] {
			p.decideRestart(now, c, !ended)
		}
	}
}

// takeOver gives c the last run that status tells of, and reports whether that was still running.
func (c *container) takeOver(now Instant, status v1.ContainerStatus) (interrupted bool) {
	exit, last := status.State.Terminated.DeepCopy(), status.LastTerminationState.Terminated.DeepCopy()
	switch {
	case exit != nil:
	case status.State.Running == nil && last != nil && (status.ContainerID == "" || status.ContainerID == last.ContainerID):
		exit, last = last, nil
	case status.State.Running == nil && status.ContainerID == "" && status.RestartCount == 0:
		return false
	default:
		interrupted = true
		exit = &v1.ContainerStateTerminated{
			ExitCode: 137, Reason: "ContainerStatusUnknown", Message: "The container was not found when the node took the pod over",
			ContainerID: status.ContainerID, FinishedAt: apiTime(now.Wall),
		}
		if running := status.State.Running; running != nil {
			exit.StartedAt = running.StartedAt
		}
	}
	c.Previous, c.Run = last, &run{
		Number: int(status.RestartCount), Attempt: -1, ID: exit.ContainerID, ImageID: status.ImageID,
		Since: now.Mono, Exit: exit, FinishedAt: exit.FinishedAt.Time,
	}
	return interrupted
}

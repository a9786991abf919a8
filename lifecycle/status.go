package lifecycle

import (
	"cmp"

	v1 "k8s.io/api/core/v1"

	"podherd/internal/sorting"
	"podherd/lifecycle/podspec"
)

// Status returns the pod's status as Kubernetes would give it. The caller may keep it.
func (p *Pod) Status() v1.PodStatus {
	status := v1.PodStatus{Phase: p.phase(), Conditions: p.conditions(), QOSClass: podspec.QOSClass(p.spec)}
	if o := p.s.Outcome; p.ended() {
		status.Reason, status.Message = o.Reason, o.Message
	} else if held := p.s.AdmissionWait; held != nil {
		status.Message = held.Message
		if held.Reason != ReasonUnschedulable {
			status.Reason = held.Reason
		}
	} else if p.evicted() {
		status.Reason, status.Message = ReasonEvicted, p.s.Eviction.Message
	}
	if !p.s.StartTime.IsZero() {
		status.StartTime = new(apiTime(p.s.StartTime))
	} else if p.ended() && !p.s.EarlierStart.IsZero() {
		status.StartTime = new(apiTime(p.s.EarlierStart))
	}
	if at := p.s.LastSandbox; at.HostIP != "" {
		status.HostIP, status.HostIPs = at.HostIP, []v1.HostIP{{IP: at.HostIP}}
		if otherFamily(at.HostIP, at.SecondHostIP) {
			status.HostIPs = append(status.HostIPs, v1.HostIP{IP: at.SecondHostIP})
		}
	}
	if at := p.s.LastSandbox; at.PodIP != "" && (p.s.Sandbox != nil || p.s.Stop != nil || p.ended()) {
		status.PodIP, status.PodIPs = at.PodIP, []v1.PodIP{{IP: at.PodIP}}
		if otherFamily(at.PodIP, at.SecondPodIP) {
			status.PodIPs = append(status.PodIPs, v1.PodIP{IP: at.SecondPodIP})
		}
	}
	for _, c := range p.s.Containers {
		list := &status.InitContainerStatuses
		switch c.role {
		case app:
			list = &status.ContainerStatuses
		case ephemeral:
			list = &status.EphemeralContainerStatuses
		default:
		}
		*list = append(*list, p.containerStatus(c))
	}
	sorting.Sort(status.ContainerStatuses, func(a, b v1.ContainerStatus) int { return cmp.Compare(a.Name, b.Name) })
	return status
}

// ended reports whether the phase is final. A cluster hands on a pod's room and volumes as soon as it is.
func (p *Pod) ended() bool {
	return p.s.Outcome != nil && (!p.s.Outcome.AfterStop && !p.cfg.FromAPIServer || !p.anyContainer(p.runningOrStarting))
}

func (p *Pod) phase() v1.PodPhase {
	neverRan := func(c *container) bool {
		return c.serves() && (c.Run == nil || c.inPostStart() && c.Previous == nil)
	}
	switch {
	case p.ended():
		return p.s.Outcome.Phase
	case p.s.Stage == waiting || !p.initDone() || p.anyContainer(neverRan):
		return v1.PodPending
	default:
		return v1.PodRunning
	}
}

func (p *Pod) containerStatus(c *container) v1.ContainerStatus {
	status := v1.ContainerStatus{
		Name: c.Name, Image: c.spec.Image, Started: new(c.started()),
		Ready: c.ready() || c.role == regularInit && p.initPassed(c), VolumeMounts: mountStatuses(c.spec.VolumeMounts),
	}
	if p.cfg.FromAPIServer {
		c.addSettings(&status, p.runsAgain(c))
	}
	r := c.Run
	if r == nil {
		status.State.Waiting = p.waitingState(c)
		return status
	}
	status.RestartCount, status.ContainerID, status.ImageID = int32(r.Number), r.ID, r.ImageID
	status.LastTerminationState.Terminated = c.Previous.DeepCopy()
	switch {
	case c.inPostStart():
		status.State.Waiting = &v1.ContainerStateWaiting{Reason: p.defaultWaitingReason(), Message: "waiting for its postStart hook"}
	case c.running():
		status.State.Running = &v1.ContainerStateRunning{StartedAt: apiTime(r.StartedAt)}
	case !p.runsAgain(c):
		status.State.Terminated = r.Exit.DeepCopy()
	default:
		status.State.Waiting = p.waitingState(c)
		status.LastTerminationState.Terminated = r.Exit.DeepCopy()
		if status.State.Waiting.Reason == p.defaultWaitingReason() || p.s.AdmissionWait != nil {
			status.ContainerID = "" // it is the next container that is being created
		}
	}
	return status
}

// addSettings tells what a run has, which may not be what the spec asks for yet.
func (c *container) addSettings(status *v1.ContainerStatus, runsAgain bool) {
	has := settings{Image: c.spec.Image, Resources: c.spec.Resources}
	if c.Run != nil && c.Run.Settings != nil && (c.running() || !runsAgain) {
		has = *c.Run.Settings
	}
	status.Image, status.Resources, status.AllocatedResources = has.Image, has.Resources.DeepCopy(), c.spec.Resources.Requests.DeepCopy()
	if c.Run != nil && c.Run.User != nil {
		status.User = &v1.ContainerUser{Linux: c.Run.User.DeepCopy()}
	}
}

// mountStatuses leaves out what became of recursiveReadOnly: IfPossible, which only the machine knows.
func mountStatuses(mounts []v1.VolumeMount) (statuses []v1.VolumeMountStatus) {
	for _, mount := range mounts {
		status := v1.VolumeMountStatus{Name: mount.Name, MountPath: mount.MountPath, ReadOnly: mount.ReadOnly}
		if mode := cmp.Or(mount.RecursiveReadOnly, new(v1.RecursiveReadOnlyDisabled)); mount.ReadOnly && *mode != v1.RecursiveReadOnlyIfPossible {
			status.RecursiveReadOnly = new(*mode)
		}
		statuses = append(statuses, status)
	}
	return statuses
}

// runsAgain reports whether c, which has exited, is on its way to another run.
func (p *Pod) runsAgain(c *container) bool {
	switch _, deleted := p.DeletedAt(); {
	case c.role == ephemeral:
		return false
	case p.restartingAll():
		return true
	case p.cfg.FromAPIServer && c.role == app: // an API server may refuse to take back that it has terminated
		return !c.NoRestart && p.s.Outcome == nil && !deleted
	}
	return !c.NoRestart && p.s.Outcome == nil && p.s.Stop == nil && p.s.Stage != cleaningUp &&
		(c.role != regularInit || !p.initPassed(c))
}

func (p *Pod) restartingAll() bool { return p.s.Stop != nil && p.s.Stop.Kind == restartAll }

func (p *Pod) waitingState(c *container) *v1.ContainerStateWaiting {
	pull := p.s.PullBackoffs[pullKey(c)]
	switch {
	case p.restartingAll():
		return &v1.ContainerStateWaiting{Reason: "RestartingAllContainers"}
	case p.s.AdmissionWait != nil && !p.ended() && p.cfg.FromAPIServer: // its clients know only the kubelet's reasons
		return &v1.ContainerStateWaiting{Reason: p.defaultWaitingReason(), Message: p.s.AdmissionWait.Message}
	case p.s.AdmissionWait != nil && !p.ended(): // no container is being created
		return &v1.ContainerStateWaiting{Reason: cmp.Or(p.s.AdmissionWait.Reason, string(v1.PodPending)), Message: p.s.AdmissionWait.Message}
	case pull != nil && (p.hadItsTurn(c) || pull.Container == c.Name || c.role == ephemeral || c.role == app && p.initDone()):
		return &v1.ContainerStateWaiting{Reason: pull.Reason, Message: pull.Message}
	case c.Backoff != nil && c.Backoff.Reason != "":
		return &v1.ContainerStateWaiting{Reason: c.Backoff.Reason, Message: c.Backoff.Message}
	case p.s.Stage == preparing && p.s.Backoff != nil:
		return &v1.ContainerStateWaiting{Reason: p.defaultWaitingReason(), Message: p.s.Backoff.Message}
	default:
		return &v1.ContainerStateWaiting{Reason: p.defaultWaitingReason()}
	}
}

func (p *Pod) defaultWaitingReason() string {
	if len(p.spec.InitContainers) > 0 {
		return "PodInitializing"
	}
	return "ContainerCreating"
}

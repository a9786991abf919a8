package cluster

import (
	"cmp"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podherd/agent/internal/desired"
	"podherd/internal/apiserver"
	"podherd/internal/apitypes"
	"podherd/lifecycle/podspec"
)

// ownConditions are written by the node alone, so it also removes them.
var ownConditions = []v1.PodConditionType{
	v1.PodReadyToStartContainers, v1.PodInitialized, v1.PodReady, v1.ContainersReady, v1.PodResizePending, v1.PodResizeInProgress, v1.AllContainersRestarting,
}

func sameStatus(a, b v1.PodStatus) bool { return equality.Semantic.DeepEqual(a, b) }

// mayWait returns how long a status can be held back, so that one request carries several steps. What controllers act on goes at once.
func mayWait(pair podPair, next v1.PodStatus) time.Duration {
	switch remote := pair.remote; {
	case pair.local.Pod != nil && desired.Finished(pair.local.Pod) && next.Phase == remote.Status.Phase: // the final phase is about to follow
		return 250 * time.Millisecond
	case next.Phase != remote.Status.Phase || isTrue(next, v1.PodReady) != isTrue(remote.Status, v1.PodReady):
		return 0
	case next.Phase == v1.PodPending || remote.DeletionTimestamp != nil:
		return time.Second
	default:
		return 100 * time.Millisecond
	}
}

func conditionIndex(conditions []v1.PodCondition, kind v1.PodConditionType) int {
	return slices.IndexFunc(conditions, func(c v1.PodCondition) bool { return c.Type == kind })
}

func isTrue(status v1.PodStatus, kind v1.PodConditionType) bool {
	i := conditionIndex(status.Conditions, kind)
	return i >= 0 && status.Conditions[i].Status == v1.ConditionTrue
}

// statusPatch returns nil if the API server has that status.
func statusPatch(remote *v1.Pod, status v1.PodStatus) ([]byte, error) {
	if sameStatus(status, remote.Status) {
		return nil, nil
	}
	// Only the new side has the UID, so it is in the patch, which then fails on a successor.
	patch, err := apiserver.Diff(&v1.Pod{Status: remote.Status}, &v1.Pod{ObjectMeta: metav1.ObjectMeta{UID: remote.UID}, Status: status})
	if string(patch) == `{"metadata":{"uid":"`+string(remote.UID)+`"}}` {
		return nil, err
	}
	return patch, err
}

// mergeStatus returns the node's status with what others wrote.
func mergeStatus(local desired.Observed, remote *v1.Pod) v1.PodStatus {
	status, theirs := local.Pod.Status, remote.Status
	if status.ObservedGeneration = cmp.Or(status.ObservedGeneration, local.Pod.Generation); local.Origin != desired.Cluster {
		status.ObservedGeneration, status.EphemeralContainerStatuses = remote.Generation, nil
	}
	final := desired.Finished(local.Pod) && nothingCanRun(local)
	if desired.Finished(remote) { // no pod leaves a final phase
		status.Phase, status.Reason, status.Message = theirs.Phase, theirs.Reason, theirs.Message
	} else if desired.Finished(local.Pod) && !final {
		status.Phase, status.Reason, status.Message = theirs.Phase, "", ""
	}
	if final && wasRejected(local.Pod, status.Reason) && !slices.ContainsFunc(allContainers(theirs), hasRun) {
		status = v1.PodStatus{
			Phase: status.Phase, Reason: status.Reason, Message: status.Message,
			QOSClass: status.QOSClass, StartTime: new(metav1.Now()), ObservedGeneration: status.ObservedGeneration,
		}
	}
	status.QOSClass, status.StartTime = cmp.Or(theirs.QOSClass, status.QOSClass), cmp.Or(theirs.StartTime, status.StartTime)
	status.ResourceClaimStatuses, status.ExtendedResourceClaimStatus = theirs.ResourceClaimStatuses, theirs.ExtendedResourceClaimStatus
	status.Conditions = mergeConditions(status, theirs.Conditions, final)
	status.InitContainerStatuses = keepEnded(&remote.Spec, status.InitContainerStatuses, theirs.InitContainerStatuses)
	status.ContainerStatuses = keepEnded(&remote.Spec, status.ContainerStatuses, theirs.ContainerStatuses)
	if final {
		endUnstarted(&status)
	}
	return status
}

// endUnstarted reports as a kubelet does the containers whose turn had come when their pod ended. A Job's failure policy reads the exit code.
func endUnstarted(status *v1.PodStatus) {
	due := status.ContainerStatuses
	if inits := status.InitContainerStatuses; len(inits) > 0 && !isTrue(*status, v1.PodInitialized) {
		due = inits[:1]
	}
	for i := range due {
		if !hasRun(due[i]) {
			due[i].State = v1.ContainerState{Terminated: &v1.ContainerStateTerminated{
				ExitCode: 137, Reason: "ContainerStatusUnknown", Message: "The container could not be located when the pod was terminated",
			}}
		}
	}
}

// wasRejected is also true of a pod whose claim was refused after its admission. kubectl would show its waiting containers in place of its reason.
func wasRejected(pod *v1.Pod, reason string) bool {
	return reason != "" && !desired.Admitted(pod) || reason == desired.ReasonUnsupported && !slices.ContainsFunc(allContainers(pod.Status), hasRun)
}

// nothingCanRun is false for a pod whose end is decided while it is still being stopped.
func nothingCanRun(local desired.Observed) bool {
	status := local.Pod.Status
	return local.Idle || !isTrue(status, v1.PodReadyToStartContainers) && !slices.ContainsFunc(allContainers(status), runs)
}

func allContainers(status v1.PodStatus) []v1.ContainerStatus {
	return slices.Concat(status.InitContainerStatuses, status.ContainerStatuses, status.EphemeralContainerStatuses)
}

func runs(c v1.ContainerStatus) bool { return c.State.Running != nil }

func hasRun(c v1.ContainerStatus) bool {
	return c.State.Waiting == nil || c.LastTerminationState.Terminated != nil
}

func mergeConditions(status v1.PodStatus, theirs []v1.PodCondition, final bool) []v1.PodCondition {
	merged := slices.DeleteFunc(slices.Clone(theirs), func(c v1.PodCondition) bool {
		return slices.Contains(ownConditions, c.Type) && conditionIndex(status.Conditions, c.Type) < 0
	})
	for _, own := range status.Conditions {
		i, generation := conditionIndex(merged, own.Type), cmp.Or(own.ObservedGeneration, status.ObservedGeneration)
		switch {
		case own.Type == v1.PodScheduled && i >= 0 && merged[i].Status == v1.ConditionTrue:
			own = merged[i]
		case own.Type == v1.PodScheduled || slices.Contains(ownConditions, own.Type) || own.Type == v1.DisruptionTarget && final:
		default: // a readiness gate's, which may be older than the API server's
			continue
		}
		if own.ObservedGeneration = generation; i < 0 {
			merged = append(merged, own)
		} else {
			merged[i] = own
		}
	}
	return merged
}

// keepEnded leaves a container terminated where the API server would refuse the whole status
// otherwise. An init container runs again after a reboot, although its restart policy says that it will not.
// It also lets no restart count fall, as that of saved state can after a power cut on a full disk.
func keepEnded(spec *v1.PodSpec, ours, theirs []v1.ContainerStatus) []v1.ContainerStatus {
	ours = slices.Clone(ours)
	for _, old := range theirs {
		i := slices.IndexFunc(ours, func(c v1.ContainerStatus) bool { return c.Name == old.Name })
		if i >= 0 {
			ours[i].RestartCount = max(ours[i].RestartCount, old.RestartCount)
		}
		exit, c := old.State.Terminated, podspec.Container(spec, old.Name)
		if i < 0 || exit == nil || ours[i].State.Terminated != nil || c == nil || c.RestartPolicy != nil {
			continue
		}
		if spec.RestartPolicy == v1.RestartPolicyNever || spec.RestartPolicy == v1.RestartPolicyOnFailure && exit.ExitCode == 0 {
			ours[i] = old
		}
	}
	return ours
}

// statusOfAbsent is for a pod that the node does not have. holder is the file pod that has its name, if one has.
func statusOfAbsent(remote, holder *v1.Pod) v1.PodStatus {
	status := *remote.Status.DeepCopy()
	if desired.Finished(remote) {
		return status
	} else if remote.DeletionTimestamp == nil {
		if holder != nil {
			status.Reason = "NameTaken"
			status.Message = "The pod cannot start: on its node, that of " + holder.Annotations[apitypes.SourceAnnotation] + " has its name"
		}
		return status
	}
	// Its controller may wait for a final phase.
	status.Phase, status.ObservedGeneration = v1.PodFailed, remote.Generation
	for _, statuses := range [][]v1.ContainerStatus{status.InitContainerStatuses, status.ContainerStatuses, status.EphemeralContainerStatuses} {
		for i := range statuses {
			if c := &statuses[i]; c.State.Running != nil {
				c.Ready, c.Started, c.State = false, new(false), v1.ContainerState{Terminated: &v1.ContainerStateTerminated{
					ExitCode: 137, Reason: "ContainerStatusUnknown", Message: "The node has no record of this container", StartedAt: c.State.Running.StartedAt,
				}}
			}
		}
	}
	endUnstarted(&status)
	for i, c := range status.Conditions {
		if c.Status == v1.ConditionTrue && (c.Type == v1.PodReady || c.Type == v1.ContainersReady || c.Type == v1.PodReadyToStartContainers) {
			status.Conditions[i] = v1.PodCondition{
				Type: c.Type, Status: v1.ConditionFalse, Reason: "PodFailed", LastTransitionTime: metav1.Now(), ObservedGeneration: remote.Generation,
			}
		}
	}
	return status
}

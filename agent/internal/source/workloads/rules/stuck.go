package rules

import (
	"slices"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"podherd/agent/internal/desired"
	"podherd/agent/internal/source/manifest"
)

// endIfSuperseded fails a CronJob's Job that has not started, once the template has been edited. No edit
// reaches a Job that exists, so it would wait for ever, and under Forbid so would all later runs.
func (j *jobPass) endIfSuperseded(template *batchv1.JobSpec) {
	if j.Outcome.Status != "" || j.Stopped || !j.notStarted() {
		return
	}
	if !manifest.SameWork(&j.Spec, template, true) || *j.spec.Suspend != *manifest.JobSpec(template).Suspend {
		j.setOutcome(v1.ConditionFalse, "TemplateChanged", "Job had not started when the CronJob's template changed; "+j.r.runCommand()+" runs the new one at once")
	}
}

// notStarted is false of a Job that is at work, or only between two pods.
func (j *jobPass) notStarted() bool {
	active, hasRun := j.active(), j.Succeeded+j.Failed > 0
	for _, rec := range active {
		pod := j.Pods[rec.UID]
		if pod == nil && hasRun || pod != nil && !cannotStart(pod) && (hasRun || hasStarted(pod)) {
			return false
		}
	}
	return len(active) > 0 || !hasRun
}

func containerStatuses(pod *v1.Pod) []v1.ContainerStatus {
	return slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses)
}

func hasRun(c v1.ContainerStatus) bool {
	return c.State.Running != nil || c.State.Terminated != nil || c.LastTerminationState.Terminated != nil
}

func hasStarted(pod *v1.Pod) bool {
	return desired.Finished(pod) || slices.ContainsFunc(containerStatuses(pod), hasRun)
}

// cannotStart reports whether a pod is unschedulable, or has a container that an error keeps from its first run.
func cannotStart(pod *v1.Pod) bool {
	if desired.Finished(pod) {
		return false
	}
	return slices.ContainsFunc(pod.Status.Conditions, func(c v1.PodCondition) bool {
		return c.Type == v1.PodScheduled && c.Reason == v1.PodReasonUnschedulable
	}) || slices.ContainsFunc(containerStatuses(pod), func(c v1.ContainerStatus) bool {
		waiting := c.State.Waiting
		return !hasRun(c) && waiting != nil && waiting.Reason != "ContainerCreating" && waiting.Reason != "PodInitializing"
	})
}

// DeleteJob removes a Job of a CronJob, and reports whether it could. A Job that is in a manifest
// has to stay: if it is unfinished, another object that has failed takes its place.
func (r *Record) DeleteJob(uid types.UID, now time.Time, nextUID types.UID) bool {
	i := slices.IndexFunc(r.Jobs, func(job *JobRecord) bool { return job.UID == uid })
	switch {
	case i < 0 || r.Kind == "Job" && !r.Jobs[i].unfinished():
		return false
	case r.Kind == "Job":
		r.failJob(&r.Jobs[i].Spec, now, nextUID, "Deleted", "The Job was deleted before it had finished")
	default:
		r.Jobs = slices.Delete(r.Jobs, i, i+1)
	}
	return true
}

// failJob makes r the record of a Job that has failed without a pod.
func (r *Record) failJob(spec *batchv1.JobSpec, now time.Time, uid types.UID, reason, why string) {
	r.UID, r.Created, r.Jobs = uid, now, []*JobRecord{{Name: r.Name, UID: uid, Created: now, Spec: *spec}}
	r.Jobs[0].Outcome.set(now, v1.ConditionFalse, reason, why+"; "+r.runCommand()+" runs it")
}

func (k Key) runCommand() string {
	command := "podherd run " + k.String()
	if k.Namespace != v1.NamespaceDefault {
		command += " -n " + k.Namespace
	}
	return `"` + command + `"`
}

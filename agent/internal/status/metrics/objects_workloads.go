package metrics

import (
	"cmp"
	"context"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
)

const (
	helpWanted    = "Pods that it wants."
	helpExisting  = "Pods that it has."
	helpReady     = "Pods that are ready."
	helpAvailable = "Pods that have been ready for minReadySeconds."
	helpMissing   = "Pods that it wants and that are not available."
	helpUpdated   = "Pods of its latest revision."
)

func (s State) addWorkloads(_ context.Context, p *exposition) error {
	for _, d := range s.Objects.Deployments.All() {
		addDeployment(p, d)
	}
	for _, set := range s.Objects.ReplicaSets.All() { // which leads from a pod to its Deployment
		p.object("kube_replicaset_", "replicaset", set).owner(set)
	}
	for _, set := range s.Objects.StatefulSets.All() {
		addStatefulSet(p, set)
	}
	for _, set := range s.Objects.DaemonSets.All() {
		addDaemonSet(p, set)
	}
	return nil
}

func workload(p *exposition, kind string, meta *metav1.ObjectMeta, observed int64) subject {
	of := p.object("kube_"+kind+"_", kind, meta)
	of.time("created", "When it was created.", &meta.CreationTimestamp)
	of.gauge("metadata_generation", "The generation of its spec.", float64(meta.Generation))
	of.gauge("status_observed_generation", "The generation that has been acted on.", float64(observed))
	return of
}

func addDeployment(p *exposition, d *appsv1.Deployment) {
	of := workload(p, "deployment", &d.ObjectMeta, d.Status.ObservedGeneration)
	of.count("spec_replicas", helpWanted, ptr.Deref(d.Spec.Replicas, 1))
	of.gauge("spec_paused", "1 if its rollouts are paused.", oneIf(d.Spec.Paused))
	of.count("status_replicas", helpExisting, d.Status.Replicas)
	of.count("status_replicas_ready", helpReady, d.Status.ReadyReplicas)
	of.count("status_replicas_available", helpAvailable, d.Status.AvailableReplicas)
	of.count("status_replicas_unavailable", helpMissing, d.Status.UnavailableReplicas)
	of.count("status_replicas_updated", helpUpdated, d.Status.UpdatedReplicas)
	for _, c := range d.Status.Conditions {
		of.with("reason", c.Reason).with("condition", string(c.Type)).condition("status_condition", "1 for each condition's status.", "status", c.Status)
	}
}

func addStatefulSet(p *exposition, set *appsv1.StatefulSet) {
	of := workload(p, "statefulset", &set.ObjectMeta, set.Status.ObservedGeneration)
	of.count("replicas", helpWanted, ptr.Deref(set.Spec.Replicas, 1))
	of.count("status_replicas", helpExisting, set.Status.Replicas)
	of.count("status_replicas_ready", helpReady, set.Status.ReadyReplicas)
	of.count("status_replicas_available", helpAvailable, set.Status.AvailableReplicas)
	of.count("status_replicas_current", "Pods of its current revision.", set.Status.CurrentReplicas)
	of.count("status_replicas_updated", helpUpdated, set.Status.UpdatedReplicas)
	of.with("revision", set.Status.CurrentRevision).gauge("status_current_revision", "1, with the revision that all its pods last had.", 1)
	of.with("revision", set.Status.UpdateRevision).gauge("status_update_revision", "1, with its latest revision.", 1)
}

func addDaemonSet(p *exposition, set *appsv1.DaemonSet) {
	of := workload(p, "daemonset", &set.ObjectMeta, set.Status.ObservedGeneration)
	of.count("status_desired_number_scheduled", helpWanted, set.Status.DesiredNumberScheduled)
	of.count("status_current_number_scheduled", helpExisting, set.Status.CurrentNumberScheduled)
	of.count("status_number_misscheduled", "Pods that do not belong on the node.", set.Status.NumberMisscheduled)
	of.count("status_number_ready", helpReady, set.Status.NumberReady)
	of.count("status_number_available", helpAvailable, set.Status.NumberAvailable)
	of.count("status_number_unavailable", helpMissing, set.Status.NumberUnavailable)
	of.count("status_updated_number_scheduled", helpUpdated, set.Status.UpdatedNumberScheduled)
}

func (s State) addJobs(_ context.Context, p *exposition) error {
	for _, job := range s.Objects.Jobs.All() {
		addJob(p, job)
	}
	for _, cron := range s.Objects.CronJobs.All() {
		s.addCronJob(p, cron)
	}
	return nil
}

func addJob(p *exposition, job *batchv1.Job) {
	of := p.object("kube_job_", "job_name", job)
	of.gauge("info", "1 for each Job.", 1)
	of.owner(job)
	of.time("created", "When the Job was created.", &job.CreationTimestamp)
	of.time("status_start_time", "When the Job was started.", job.Status.StartTime)
	of.time("status_completion_time", "When the Job succeeded.", job.Status.CompletionTime)
	if wanted := job.Spec.Completions; wanted != nil {
		of.count("spec_completions", "Pods that must succeed.", *wanted)
	}
	of.count("status_active", "Pods that have not finished.", job.Status.Active)
	of.count("status_succeeded", "Pods that have succeeded.", job.Status.Succeeded)
	var reason string
	for _, c := range job.Status.Conditions {
		switch c.Type {
		case batchv1.JobComplete:
			of.condition("complete", "1 for the status of the Job's Complete condition.", "condition", c.Status)
		case batchv1.JobFailed:
			of.condition("failed", "1 for the status of the Job's Failed condition.", "condition", c.Status)
			reason = c.Reason
		default:
		}
	}
	const help = "1 for the reason why the Job has failed, if that is a common one; otherwise the pods that have failed."
	if common := []string{batchv1.JobReasonBackoffLimitExceeded, batchv1.JobReasonDeadlineExceeded, "Evicted"}; slices.Contains(common, reason) {
		of.oneOf("status_failed", help, "reason", reason, common...)
	} else {
		of.count("status_failed", help, job.Status.Failed)
	}
}

func (s State) addCronJob(p *exposition, cron *batchv1.CronJob) {
	of, suspended := p.object("kube_cronjob_", "cronjob", cron), ptr.Deref(cron.Spec.Suspend, false)
	of.with("schedule", cron.Spec.Schedule).with("concurrency_policy", string(cron.Spec.ConcurrencyPolicy)).
		with("timezone", ptr.Deref(cron.Spec.TimeZone, "local")).gauge("info", "1, with the CronJob's schedule.", 1)
	of.time("created", "When the CronJob was created.", &cron.CreationTimestamp)
	of.gauge("spec_suspend", "1 if the CronJob is suspended.", oneIf(suspended))
	of.gauge("status_active", "Jobs that have not finished.", float64(len(cron.Status.Active)))
	of.time("status_last_schedule_time", "The last scheduled time that got a Job.", cron.Status.LastScheduleTime)
	of.time("status_last_successful_time", "When a Job last succeeded.", cron.Status.LastSuccessfulTime)
	if !suspended { // counted from the last run and not from now, so that a missed time lies in the past
		next := s.NextRun(&cron.Spec, cmp.Or(cron.Status.LastScheduleTime, &cron.CreationTimestamp).Time)
		of.time("next_schedule_time", "The scheduled time that follows the last one that got a Job.", &metav1.Time{Time: next})
	}
}

package describe

import (
	"fmt"
	"io"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podherd/internal/apitypes"
	"podherd/internal/labelselector"
)

// Workload writes a Deployment, ReplicaSet, StatefulSet, DaemonSet, Job or CronJob, its pods, and then its events.
func Workload(out io.Writer, object metav1.Object, pods []*v1.Pod, events []v1.Event, now time.Time) error {
	w := newWriter()
	w.field("Name", object.GetName())
	w.field("Namespace", object.GetNamespace())
	w.optional("Source", object.GetAnnotations()[apitypes.SourceAnnotation])
	w.time("Created", new(object.GetCreationTimestamp()))
	w.labelsAndAnnotations(object)
	for _, owner := range object.GetOwnerReferences() {
		w.field("Controlled By", owner.Kind+"/"+owner.Name)
	}
	template := kindFields(w, object)

	inner := w.section("Pod Template")
	inner.field("Labels", pairs(template.Labels, "=")...)
	allContainers(inner, &template.Spec, &v1.PodStatus{})
	volumes(inner, template.Spec.Volumes)
	w.field("Pods", each(pods, func(pod *v1.Pod) string {
		if pod.DeletionTimestamp != nil {
			return pod.Name + " (Terminating)"
		}
		return fmt.Sprintf("%s (%s)", pod.Name, pod.Status.Phase)
	})...)
	eventTable(w, events, now)
	return w.flush(out)
}

// kindFields writes what only one kind has, and returns the object's template.
func kindFields(w writer, object metav1.Object) *v1.PodTemplateSpec {
	switch o := object.(type) {
	case *appsv1.Deployment:
		deployment(w, o)
		return &o.Spec.Template
	case *appsv1.ReplicaSet:
		w.field("Selector", labelselector.Format(o.Spec.Selector))
		w.field("Replicas", fmt.Sprintf("%d current / %d desired", o.Status.Replicas, *o.Spec.Replicas))
		return &o.Spec.Template
	case *appsv1.StatefulSet:
		statefulSet(w, o)
		return &o.Spec.Template
	case *appsv1.DaemonSet:
		w.field("Selector", labelselector.Format(o.Spec.Selector))
		w.field("Node-Selector", pairs(o.Spec.Template.Spec.NodeSelector, "=")...)
		w.field("Replicas", fmt.Sprintf("%d desired | %d updated | %d available", o.Status.DesiredNumberScheduled, o.Status.UpdatedNumberScheduled, o.Status.NumberAvailable))
		w.field("Update Strategy", string(o.Spec.UpdateStrategy.Type))
		return &o.Spec.Template
	case *batchv1.Job:
		job(w, o)
		return &o.Spec.Template
	case *batchv1.CronJob:
		cronJob(w, o)
		return &o.Spec.JobTemplate.Spec.Template
	}
	return &v1.PodTemplateSpec{}
}

func deployment(w writer, d *appsv1.Deployment) {
	w.field("Selector", labelselector.Format(d.Spec.Selector))
	w.field("Replicas", fmt.Sprintf("%d desired | %d updated | %d total | %d available | %d unavailable",
		*d.Spec.Replicas, d.Status.UpdatedReplicas, d.Status.Replicas, d.Status.AvailableReplicas, d.Status.UnavailableReplicas))
	w.field("StrategyType", string(d.Spec.Strategy.Type))
	if rolling := d.Spec.Strategy.RollingUpdate; rolling != nil {
		w.field("RollingUpdateStrategy", fmt.Sprintf("%s max unavailable, %s max surge", rolling.MaxUnavailable, rolling.MaxSurge))
	}
	w.field("MinReadySeconds", valueOf(&d.Spec.MinReadySeconds))
	w.field("Conditions", each(d.Status.Conditions, func(c appsv1.DeploymentCondition) string {
		return fmt.Sprintf("%s=%s (%s)", c.Type, c.Status, c.Reason)
	})...)
}

func statefulSet(w writer, set *appsv1.StatefulSet) {
	w.field("Selector", labelselector.Format(set.Spec.Selector))
	w.optional("Service", set.Spec.ServiceName)
	w.field("Replicas", fmt.Sprintf("%d desired | %d updated | %d total | %d available",
		*set.Spec.Replicas, set.Status.UpdatedReplicas, set.Status.Replicas, set.Status.AvailableReplicas))
	w.field("Pod Management", string(set.Spec.PodManagementPolicy))
	w.field("Update Strategy", string(set.Spec.UpdateStrategy.Type))
	if rolling := set.Spec.UpdateStrategy.RollingUpdate; rolling != nil {
		w.field("Partition", valueOf(rolling.Partition))
	}
	w.field("Volume Claims", each(set.Spec.VolumeClaimTemplates, func(c v1.PersistentVolumeClaim) string {
		return fmt.Sprintf("%s (%s)", c.Name, c.Spec.Resources.Requests.Storage())
	})...)
}

func job(w writer, j *batchv1.Job) {
	w.field("Parallelism", valueOf(j.Spec.Parallelism))
	w.optional("Completions", valueOf(j.Spec.Completions))
	w.field("Completion Mode", valueOf(j.Spec.CompletionMode))
	w.field("Backoff Limit", valueOf(j.Spec.BackoffLimit))
	w.optional("Active Deadline Seconds", valueOf(j.Spec.ActiveDeadlineSeconds))
	w.time("Start Time", j.Status.StartTime)
	w.time("Completed At", j.Status.CompletionTime)
	w.field("Pods Statuses", fmt.Sprintf("%d Active / %d Succeeded / %d Failed", j.Status.Active, j.Status.Succeeded, j.Status.Failed))
	w.optional("Completed Indexes", j.Status.CompletedIndexes)
	w.optional("Failed Indexes", valueOf(j.Status.FailedIndexes))
	w.field("Conditions", each(j.Status.Conditions, func(c batchv1.JobCondition) string { return fmt.Sprintf("%s=%s (%s)", c.Type, c.Status, c.Message) })...)
}

func cronJob(w writer, c *batchv1.CronJob) {
	w.field("Schedule", c.Spec.Schedule)
	w.optional("Time Zone", valueOf(c.Spec.TimeZone))
	w.field("Concurrency Policy", string(c.Spec.ConcurrencyPolicy))
	w.field("Suspend", trueOrFalse(*c.Spec.Suspend))
	w.optional("Starting Deadline Seconds", valueOf(c.Spec.StartingDeadlineSeconds))
	w.time("Last Schedule Time", c.Status.LastScheduleTime)
	w.time("Last Successful Time", c.Status.LastSuccessfulTime)
	w.field("Active Jobs", each(c.Status.Active, func(ref v1.ObjectReference) string { return ref.Name })...)
}

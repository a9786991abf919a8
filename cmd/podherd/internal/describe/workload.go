package describe

import (
	"fmt"
	"io"
	"maps"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Workload writes a Deployment, ReplicaSet, StatefulSet, DaemonSet, Job or CronJob, its pods, and then its events.
func Workload(w io.Writer, object metav1.Object, pods []*v1.Pod, events []v1.Event, now time.Time) error {
	s := sheet{text: &strings.Builder{}}
	s.field("Name", object.GetName())
	s.field("Namespace", object.GetNamespace())
	s.optional("Source", object.GetAnnotations()[sourceAnnotation])
	s.time("Created", new(object.GetCreationTimestamp()))
	s.field("Labels", pairs(object.GetLabels(), "=")...)
	annotations := maps.Clone(object.GetAnnotations())
	delete(annotations, sourceAnnotation)
	delete(annotations, v1.LastAppliedConfigAnnotation)
	s.field("Annotations", pairs(annotations, ": ")...)
	for _, owner := range object.GetOwnerReferences() {
		s.field("Controlled By", owner.Kind+"/"+owner.Name)
	}
	template := particulars(s, object)

	inner := s.section("Pod Template")
	inner.field("Labels", pairs(template.Labels, "=")...)
	if len(template.Spec.InitContainers) > 0 {
		containers(inner.section("Init Containers"), template.Spec.InitContainers, nil)
	}
	containers(inner.section("Containers"), template.Spec.Containers, nil)
	volumes(inner, template.Spec.Volumes)
	s.field("Pods", each(pods, func(pod *v1.Pod) string {
		if pod.DeletionTimestamp != nil {
			return pod.Name + " (Terminating)"
		}
		return fmt.Sprintf("%s (%s)", pod.Name, pod.Status.Phase)
	})...)
	history(s, events, now)
	return s.writeTo(w)
}

// particulars writes what only one kind has, and returns the object's template.
func particulars(s sheet, object metav1.Object) *v1.PodTemplateSpec {
	switch o := object.(type) {
	case *appsv1.Deployment:
		deployment(s, o)
		return &o.Spec.Template
	case *appsv1.ReplicaSet:
		s.field("Selector", metav1.FormatLabelSelector(o.Spec.Selector))
		s.field("Replicas", fmt.Sprintf("%d current / %d desired", o.Status.Replicas, *o.Spec.Replicas))
		return &o.Spec.Template
	case *appsv1.StatefulSet:
		statefulSet(s, o)
		return &o.Spec.Template
	case *appsv1.DaemonSet:
		s.field("Selector", metav1.FormatLabelSelector(o.Spec.Selector))
		s.field("Node-Selector", pairs(o.Spec.Template.Spec.NodeSelector, "=")...)
		s.field("Replicas", fmt.Sprintf("%d desired | %d updated | %d available", o.Status.DesiredNumberScheduled, o.Status.UpdatedNumberScheduled, o.Status.NumberAvailable))
		s.field("Update Strategy", string(o.Spec.UpdateStrategy.Type))
		return &o.Spec.Template
	case *batchv1.Job:
		job(s, o)
		return &o.Spec.Template
	case *batchv1.CronJob:
		cronJob(s, o)
		return &o.Spec.JobTemplate.Spec.Template
	}
	return &v1.PodTemplateSpec{}
}

func deployment(s sheet, d *appsv1.Deployment) {
	s.field("Selector", metav1.FormatLabelSelector(d.Spec.Selector))
	s.field("Replicas", fmt.Sprintf("%d desired | %d updated | %d total | %d available | %d unavailable",
		*d.Spec.Replicas, d.Status.UpdatedReplicas, d.Status.Replicas, d.Status.AvailableReplicas, d.Status.UnavailableReplicas))
	s.field("StrategyType", string(d.Spec.Strategy.Type))
	if rolling := d.Spec.Strategy.RollingUpdate; rolling != nil {
		s.field("RollingUpdateStrategy", fmt.Sprintf("%s max unavailable, %s max surge", rolling.MaxUnavailable, rolling.MaxSurge))
	}
	s.field("MinReadySeconds", text(&d.Spec.MinReadySeconds))
	s.field("Conditions", each(d.Status.Conditions, func(c appsv1.DeploymentCondition) string {
		return fmt.Sprintf("%s=%s (%s)", c.Type, c.Status, c.Reason)
	})...)
}

func statefulSet(s sheet, set *appsv1.StatefulSet) {
	s.field("Selector", metav1.FormatLabelSelector(set.Spec.Selector))
	s.optional("Service", set.Spec.ServiceName)
	s.field("Replicas", fmt.Sprintf("%d desired | %d updated | %d total | %d available",
		*set.Spec.Replicas, set.Status.UpdatedReplicas, set.Status.Replicas, set.Status.AvailableReplicas))
	s.field("Pod Management", string(set.Spec.PodManagementPolicy))
	s.field("Update Strategy", string(set.Spec.UpdateStrategy.Type))
	if rolling := set.Spec.UpdateStrategy.RollingUpdate; rolling != nil {
		s.field("Partition", text(rolling.Partition))
	}
	s.field("Volume Claims", each(set.Spec.VolumeClaimTemplates, func(c v1.PersistentVolumeClaim) string {
		return fmt.Sprintf("%s (%s)", c.Name, c.Spec.Resources.Requests.Storage())
	})...)
}

func job(s sheet, j *batchv1.Job) {
	s.field("Parallelism", text(j.Spec.Parallelism))
	s.optional("Completions", text(j.Spec.Completions))
	s.field("Completion Mode", text(j.Spec.CompletionMode))
	s.field("Backoff Limit", text(j.Spec.BackoffLimit))
	s.optional("Active Deadline Seconds", text(j.Spec.ActiveDeadlineSeconds))
	s.time("Start Time", j.Status.StartTime)
	s.time("Completed At", j.Status.CompletionTime)
	s.field("Pods Statuses", fmt.Sprintf("%d Active / %d Succeeded / %d Failed", j.Status.Active, j.Status.Succeeded, j.Status.Failed))
	s.optional("Completed Indexes", j.Status.CompletedIndexes)
	s.optional("Failed Indexes", text(j.Status.FailedIndexes))
	s.field("Conditions", each(j.Status.Conditions, func(c batchv1.JobCondition) string { return fmt.Sprintf("%s=%s (%s)", c.Type, c.Status, c.Message) })...)
}

func cronJob(s sheet, c *batchv1.CronJob) {
	s.field("Schedule", c.Spec.Schedule)
	s.optional("Time Zone", text(c.Spec.TimeZone))
	s.field("Concurrency Policy", string(c.Spec.ConcurrencyPolicy))
	s.field("Suspend", title(*c.Spec.Suspend))
	s.optional("Starting Deadline Seconds", text(c.Spec.StartingDeadlineSeconds))
	s.time("Last Schedule Time", c.Status.LastScheduleTime)
	s.time("Last Successful Time", c.Status.LastSuccessfulTime)
	s.field("Active Jobs", each(c.Status.Active, func(ref v1.ObjectReference) string { return ref.Name })...)
}

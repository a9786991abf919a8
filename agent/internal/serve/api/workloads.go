package api

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"podherd/agent/internal/desired"
	"podherd/agent/internal/status/cache"
	"podherd/internal/apitypes"
	"podherd/internal/labelselector"
)

type storedObject[T any] interface {
	object
	cache.Object[T]
}

// workloadResource describes a kind with a pod template. describe gives the cells
// between the name and the age, and what the wide columns show.
func workloadResource[T storedObject[T]](kind schema.GroupVersionKind, short string, store *cache.Store[T], columns []string,
	describe func(T, time.Time) (cells []any, template *v1.PodTemplateSpec, selector *metav1.LabelSelector),
) *resource[T, T] {
	k := &resource[T, T]{kind: kind, plural: strings.ToLower(kind.Kind) + "s", store: store, convert: asStored[T], shortNames: strings.Fields(short), categories: []string{"all"}}
	k.columns = append(plainColumns(append(append([]string{"Name"}, columns...), "Age")...), column("Containers", wide), column("Images", wide), column("Selector", wide))
	k.cells = func(obj T, now time.Time) []any {
		cells, template, selector := describe(obj, now)
		var names, images []string
		for _, c := range template.Spec.Containers {
			names, images = append(names, c.Name), append(images, c.Image)
		}
		return append(append([]any{obj.GetName()}, cells...), age(obj.GetCreationTimestamp().Time, now),
			strings.Join(names, ","), strings.Join(images, ","), labelselector.Format(selector))
	}
	return k
}

// Workloads serves the kinds that hold a pod template, and the commands on them.
type Workloads struct {
	*cache.Objects
	Controller Controller
}

// Controller carries out commands. The string is the full name of what one acted on.
type Controller interface {
	Stop(context.Context, apitypes.Target) (string, error)
	Start(apitypes.Target) (string, error)
	RunNow(apitypes.Target) (string, error)
	Restart(target apitypes.Target, at string) (string, error)
	DeleteJob(*batchv1.Job) error
}

func (g Workloads) register(r *router) {
	apps, batch := appsv1.SchemeGroupVersion.WithKind, batchv1.SchemeGroupVersion.WithKind
	deployments := workloadResource(apps("Deployment"), "deploy", g.Deployments, []string{"Ready", "Up-to-date", "Available"},
		func(d *appsv1.Deployment, _ time.Time) ([]any, *v1.PodTemplateSpec, *metav1.LabelSelector) {
			return []any{outOf(d.Status.ReadyReplicas, *d.Spec.Replicas), d.Status.UpdatedReplicas, d.Status.AvailableReplicas}, &d.Spec.Template, d.Spec.Selector
		})
	statefulSets := workloadResource(apps("StatefulSet"), "sts", g.StatefulSets, []string{"Ready"},
		func(s *appsv1.StatefulSet, _ time.Time) ([]any, *v1.PodTemplateSpec, *metav1.LabelSelector) {
			return []any{outOf(s.Status.ReadyReplicas, *s.Spec.Replicas)}, &s.Spec.Template, s.Spec.Selector
		})
	daemonSets := workloadResource(apps("DaemonSet"), "ds", g.DaemonSets, []string{"Desired", "Current", "Ready", "Up-to-date", "Available", "Node Selector"},
		func(d *appsv1.DaemonSet, _ time.Time) ([]any, *v1.PodTemplateSpec, *metav1.LabelSelector) {
			s := d.Status
			return []any{s.DesiredNumberScheduled, s.CurrentNumberScheduled, s.NumberReady, s.UpdatedNumberScheduled, s.NumberAvailable,
				labels.FormatLabels(d.Spec.Template.Spec.NodeSelector)}, &d.Spec.Template, d.Spec.Selector
		})
	restartable(g.Controller, deployments).register(r)
	restartable(g.Controller, statefulSets).register(r)
	restartable(g.Controller, daemonSets).register(r)
	workloadResource(apps("ReplicaSet"), "rs", g.ReplicaSets, []string{"Desired", "Current", "Ready"},
		func(s *appsv1.ReplicaSet, _ time.Time) ([]any, *v1.PodTemplateSpec, *metav1.LabelSelector) {
			return []any{*s.Spec.Replicas, s.Status.Replicas, s.Status.ReadyReplicas}, &s.Spec.Template, s.Spec.Selector
		}).register(r)
	(&resource[*appsv1.ControllerRevision, *appsv1.ControllerRevision]{
		kind: apps("ControllerRevision"), plural: "controllerrevisions", store: g.ControllerRevisions, convert: asStored[*appsv1.ControllerRevision],
		columns: []metav1.TableColumnDefinition{column("Name", always), column("Controller", always), {Name: "Revision", Type: "integer"}, column("Age", always)},
		cells: func(rev *appsv1.ControllerRevision, now time.Time) []any {
			owner := rev.OwnerReferences[0]
			return []any{rev.Name, strings.ToLower(owner.Kind) + ".apps/" + owner.Name, rev.Revision, age(rev.CreationTimestamp.Time, now)}
		},
	}).register(r)
	jobs := workloadResource(batch("Job"), "", g.Jobs, []string{"Status", "Completions", "Duration"}, jobCells)
	jobs.remove = g.deleteJob
	jobs.register(r)
	workloadResource(batch("CronJob"), "cj", g.CronJobs, []string{"Schedule", "Timezone", "Suspend", "Active", "Last Schedule"}, cronJobCells).register(r)

	for verb, do := range map[string]func(*http.Request, apitypes.Target) (string, error){
		"stop": func(r *http.Request, name apitypes.Target) (string, error) {
			return g.Controller.Stop(r.Context(), name)
		},
		"start": func(_ *http.Request, name apitypes.Target) (string, error) { return g.Controller.Start(name) },
		"run":   func(_ *http.Request, name apitypes.Target) (string, error) { return g.Controller.RunNow(name) },
		"restart": func(_ *http.Request, name apitypes.Target) (string, error) {
			return g.Controller.Restart(name, time.Now().Format(time.RFC3339Nano))
		},
	} {
		r.handle(http.MethodPost, podherdAPI+"/namespaces/{namespace}/"+verb+"/{name}", g.command(r.manifests, do))
	}
}

// deleteJob deletes any Job of a CronJob, and ends the run of one that is in a file.
func (g Workloads) deleteJob(r *http.Request, job *batchv1.Job, body []byte) (*batchv1.Job, error) {
	opts, err := deleteOptions(r, batchv1.Resource("jobs"), job, body)
	finished := slices.ContainsFunc(job.Status.Conditions, func(c batchv1.JobCondition) bool {
		return c.Type == batchv1.JobComplete || c.Type == batchv1.JobFailed
	})
	switch {
	case err != nil:
		return nil, err
	case finished && len(job.OwnerReferences) == 0:
		return nil, errContradictsFile
	case opts.PropagationPolicy != nil && *opts.PropagationPolicy == metav1.DeletePropagationOrphan:
		return nil, badRequest("a Job's pods cannot outlive it")
	case len(opts.DryRun) > 0:
		return job, nil
	}
	return job, g.Controller.DeleteJob(job)
}

// command answers with a Status whose message is the full name of what it acted on.
func (g Workloads) command(manifests Manifests, do func(*http.Request, apitypes.Target) (string, error)) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		target := apitypes.Target{Kind: r.URL.Query().Get("kind"), Namespace: r.PathValue("namespace"), Name: r.PathValue("name")}
		full, err := do(r, target)
		if pod, ok := g.Pods.Get(target.Namespace, target.Name); ok && apierrors.IsNotFound(err) && desired.OriginOf(pod) == desired.Cluster && cmp.Or(target.Kind, "pod") == "pod" {
			return refuseClusterPod(pod.Namespace, pod.Name)
		}
		if err == nil {
			writeJSON(w, http.StatusOK, metav1.Status{TypeMeta: statusType, Status: metav1.StatusSuccess, Code: http.StatusOK, Message: full})
		}
		return manifests.orInCluster(err)
	}
}

func outOf(have, want int32) string { return fmt.Sprintf("%d/%d", have, want) }

func jobCells(job *batchv1.Job, now time.Time) ([]any, *v1.PodTemplateSpec, *metav1.LabelSelector) {
	status, completions, took := "Running", outOf(job.Status.Succeeded, *cmp.Or(job.Spec.Completions, new(int32(1)))), ""
	for _, c := range job.Status.Conditions { // the most final one is last
		if c.Status == v1.ConditionTrue {
			status = string(c.Type)
		}
		if c.Type == batchv1.JobComplete || c.Type == batchv1.JobFailed {
			now = c.LastTransitionTime.Time
		}
	}
	if job.Spec.Completions == nil && *job.Spec.Parallelism > 1 {
		completions += fmt.Sprintf(" of %d", *job.Spec.Parallelism)
	}
	if job.Status.StartTime != nil {
		took = age(job.Status.StartTime.Time, now)
	}
	return []any{status, completions, took}, &job.Spec.Template, job.Spec.Selector
}

func cronJobCells(cron *batchv1.CronJob, now time.Time) ([]any, *v1.PodTemplateSpec, *metav1.LabelSelector) {
	suspend, last, job := "False", "", &cron.Spec.JobTemplate.Spec
	if *cron.Spec.Suspend {
		suspend = "True"
	}
	if cron.Status.LastScheduleTime != nil {
		last = age(cron.Status.LastScheduleTime.Time, now)
	}
	return []any{cron.Spec.Schedule, orNone(*cmp.Or(cron.Spec.TimeZone, new(""))), suspend, len(cron.Status.Active), orNone(last)}, &job.Template, job.Selector
}

// restartable lets a kind take the one patch that contradicts no file: that of "kubectl rollout restart".
func restartable[T storedObject[T]](workloads Controller, k *resource[T, T]) *resource[T, T] {
	k.patch = func(_ context.Context, before, after T) (T, error) {
		at, expected := desired.Template(after).Annotations[desired.RestartAnnotation], before.DeepCopy()
		metav1.SetMetaDataAnnotation(&desired.Template(expected).ObjectMeta, desired.RestartAnnotation, at)
		if at == "" || !equality.Semantic.DeepEqual(expected, after) {
			return after, errContradictsFile
		}
		_, err := workloads.Restart(apitypes.Target{Kind: strings.ToLower(k.kind.Kind), Namespace: before.GetNamespace(), Name: before.GetName()}, at)
		if now, ok := k.store.Get(before.GetNamespace(), before.GetName()); ok {
			after = now
		}
		return after, err
	}
	return k
}

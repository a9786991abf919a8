package manifest

import (
	"maps"
	"math"
	"reflect"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/intstr"

	"podherd/agent/internal/desired/defaults"
)

// PodOf returns a pod, as written, that shares a template's fields.
func PodOf(template *v1.PodTemplateSpec) *v1.Pod {
	pod := &v1.Pod{Spec: template.Spec}
	pod.Labels, pod.Annotations = template.Labels, template.Annotations
	return pod
}

// DefaultedTemplate returns a deep copy of a template with every default filled in.
func DefaultedTemplate(written *v1.PodTemplateSpec) (template v1.PodTemplateSpec) {
	pod := defaults.Pod(PodOf(written))
	template.Labels, template.Annotations, template.Spec = pod.Labels, pod.Annotations, pod.Spec
	return template
}

// SameTemplate is [SameSpec] for templates, of which labels and annotations count too.
func SameTemplate(a, b *v1.PodTemplateSpec) bool {
	return maps.Equal(a.Labels, b.Labels) && maps.Equal(a.Annotations, b.Annotations) &&
		(reflect.DeepEqual(&a.Spec, &b.Spec) || SameSpec(PodOf(a), PodOf(b))) // the first is usual, and far cheaper
}

// The functions below return a deep copy of a spec with the defaults filled
// in. The pod template stays as written.

// DeploymentSpec fills in a Deployment's defaults.
func DeploymentSpec(written *appsv1.Deployment) *appsv1.DeploymentSpec {
	spec := written.Spec.DeepCopy()
	defaults.Fill(&spec.Replicas, new(int32(1)))
	defaults.Fill(&spec.RevisionHistoryLimit, new(int32(10)))
	defaults.Fill(&spec.ProgressDeadlineSeconds, new(int32(600)))
	if defaults.Fill(&spec.Strategy.Type, appsv1.RollingUpdateDeploymentStrategyType); spec.Strategy.Type == appsv1.RollingUpdateDeploymentStrategyType {
		defaults.Fill(&spec.Strategy.RollingUpdate, &appsv1.RollingUpdateDeployment{})
		defaults.Fill(&spec.Strategy.RollingUpdate.MaxSurge, new(intstr.FromString("25%")))
		defaults.Fill(&spec.Strategy.RollingUpdate.MaxUnavailable, new(intstr.FromString("25%")))
	}
	return spec
}

// StatefulSetSpec fills in a StatefulSet's defaults.
func StatefulSetSpec(written *appsv1.StatefulSet) *appsv1.StatefulSetSpec {
	spec := written.Spec.DeepCopy()
	defaults.Fill(&spec.Replicas, new(int32(1)))
	defaults.Fill(&spec.RevisionHistoryLimit, new(int32(10)))
	defaults.Fill(&spec.PodManagementPolicy, appsv1.OrderedReadyPodManagement)
	if defaults.Fill(&spec.UpdateStrategy.Type, appsv1.RollingUpdateStatefulSetStrategyType); spec.UpdateStrategy.Type == appsv1.RollingUpdateStatefulSetStrategyType {
		defaults.Fill(&spec.UpdateStrategy.RollingUpdate, &appsv1.RollingUpdateStatefulSetStrategy{})
		defaults.Fill(&spec.UpdateStrategy.RollingUpdate.Partition, new(int32(0)))
		defaults.Fill(&spec.UpdateStrategy.RollingUpdate.MaxUnavailable, new(intstr.FromInt32(1)))
	}
	return spec
}

// DaemonSetSpec fills in a DaemonSet's defaults.
func DaemonSetSpec(written *appsv1.DaemonSet) *appsv1.DaemonSetSpec {
	spec := written.Spec.DeepCopy()
	defaults.Fill(&spec.RevisionHistoryLimit, new(int32(10)))
	if defaults.Fill(&spec.UpdateStrategy.Type, appsv1.RollingUpdateDaemonSetStrategyType); spec.UpdateStrategy.Type == appsv1.RollingUpdateDaemonSetStrategyType {
		defaults.Fill(&spec.UpdateStrategy.RollingUpdate, &appsv1.RollingUpdateDaemonSet{})
		defaults.Fill(&spec.UpdateStrategy.RollingUpdate.MaxSurge, new(intstr.FromInt32(0)))
		defaults.Fill(&spec.UpdateStrategy.RollingUpdate.MaxUnavailable, new(intstr.FromInt32(1)))
	}
	return spec
}

// JobSpec fills in a Job's defaults.
func JobSpec(written *batchv1.JobSpec) *batchv1.JobSpec {
	spec := written.DeepCopy()
	if spec.Parallelism == nil {
		defaults.Fill(&spec.Completions, new(int32(1)))
	}
	defaults.Fill(&spec.Parallelism, new(int32(1)))
	if spec.BackoffLimitPerIndex != nil {
		defaults.Fill(&spec.BackoffLimit, new(int32(math.MaxInt32)))
	}
	defaults.Fill(&spec.BackoffLimit, new(int32(6)))
	defaults.Fill(&spec.CompletionMode, new(batchv1.NonIndexedCompletion))
	defaults.Fill(&spec.Suspend, new(false))
	defaults.Fill(&spec.ManualSelector, new(false))
	if policy := spec.PodFailurePolicy; policy != nil {
		defaults.Fill(&spec.PodReplacementPolicy, new(batchv1.Failed))
		for _, rule := range policy.Rules {
			for i := range rule.OnPodConditions {
				defaults.Fill(&rule.OnPodConditions[i].Status, v1.ConditionTrue)
			}
		}
	}
	defaults.Fill(&spec.PodReplacementPolicy, new(batchv1.TerminatingOrFailed))
	return spec
}

// CronJobSpec fills in a CronJob's defaults. Its job template stays as written.
func CronJobSpec(written *batchv1.CronJob) *batchv1.CronJobSpec {
	spec := written.Spec.DeepCopy()
	defaults.Fill(&spec.ConcurrencyPolicy, batchv1.AllowConcurrent)
	defaults.Fill(&spec.Suspend, new(false))
	defaults.Fill(&spec.SuccessfulJobsHistoryLimit, new(int32(3)))
	defaults.Fill(&spec.FailedJobsHistoryLimit, new(int32(1)))
	return spec
}

// Scaled turns a number or a percentage of total into a number. An invalid one gives 0.
func Scaled(amount *intstr.IntOrString, total int32, roundUp bool) int32 {
	n, _ := intstr.GetScaledValueFromIntOrPercent(amount, int(total), roundUp)
	return int32(min(n, MaxPods))
}

// RolloutBounds returns how many pods a defaulted Deployment may have above its replicas, and how many it may lack.
func RolloutBounds(spec *appsv1.DeploymentSpec) (surge, unavailable int32) {
	rolling := spec.Strategy.RollingUpdate
	if spec.Strategy.Type != appsv1.RollingUpdateDeploymentStrategyType {
		return 0, 0
	}
	surge, unavailable = Scaled(rolling.MaxSurge, *spec.Replicas, true), Scaled(rolling.MaxUnavailable, *spec.Replicas, false)
	if surge == 0 && unavailable == 0 {
		unavailable = 1
	}
	return surge, min(unavailable, *spec.Replicas)
}

// SameWork reports whether an edit leaves a Job the same run. Its limits can change until it is decided.
func SameWork(before, after *batchv1.JobSpec, decided bool) bool {
	a, b := JobSpec(before), JobSpec(after)
	if !SameTemplate(&a.Template, &b.Template) {
		return false
	}
	a.Template, a.Suspend, a.TTLSecondsAfterFinished = b.Template, b.Suspend, b.TTLSecondsAfterFinished
	if !decided {
		a.Parallelism, a.ActiveDeadlineSeconds, a.BackoffLimit = b.Parallelism, b.ActiveDeadlineSeconds, b.BackoffLimit
	}
	return equality.Semantic.DeepEqual(a, b)
}

package desired

import (
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"

	"podherd/agent/internal/desired/catalog"
)

// RestartAnnotation is the one that "kubectl rollout restart" sets on a template.
const RestartAnnotation = "kubectl.kubernetes.io/restartedAt"

// Template returns the pod template of a workload as written, or nil for another kind.
func Template(object catalog.Object) *v1.PodTemplateSpec {
	switch w := object.(type) {
	case *appsv1.Deployment:
		return &w.Spec.Template
	case *appsv1.StatefulSet:
		return &w.Spec.Template
	case *appsv1.DaemonSet:
		return &w.Spec.Template
	case *batchv1.Job:
		return &w.Spec.Template
	case *batchv1.CronJob:
		return &w.Spec.JobTemplate.Spec.Template
	}
	return nil
}

// Workloads returns the objects that hold a pod template.
func Workloads(objects catalog.Catalog) []catalog.Entry[catalog.Object] {
	return slices.DeleteFunc(objects.All(), func(e catalog.Entry[catalog.Object]) bool { return Template(e.Object) == nil })
}

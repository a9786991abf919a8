package why

import (
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podherd/agent"
)

// stuckJobs names the way out of the first Job that has a pod which cannot start. Such a Job never fails by itself.
func stuckJobs(pods []agent.PodHistory, now time.Time) []Finding {
	for _, h := range pods {
		job := metav1.GetControllerOf(h.Pod)
		if job == nil || job.Kind != "Job" || h.Gone || h.Pod.Status.Phase != v1.PodPending || h.Pod.DeletionTimestamp != nil || stoppedOnPurpose(h.Pod) {
			continue
		}
		if !slices.ContainsFunc(Pod(h, nil, now).Findings, func(f Finding) bool { return f.Severity == Problem && !slices.Contains(inProgress, f.Reason) }) {
			continue
		}
		command := "podherd delete job " + job.Name
		if h.Pod.Namespace != metav1.NamespaceDefault {
			command += " -n " + h.Pod.Namespace
		}
		return []Finding{{
			Severity: Warning, Reason: "JobStuck", Cause: "Job " + job.Name + " does not end while its pod cannot start.",
			Changes: []Change{advise(`Correct the manifest, or end the Job with "%s".`, command)},
		}}
	}
	return nil
}

package rules

import (
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
)

// RevisionID names, on the whole node, one version of a workload's template or one run of a Job. It is saved.
type RevisionID string

func (k Key) revisionID(hashOrJobUID string) RevisionID {
	return RevisionID(k.Namespace + "/" + k.String() + "/" + hashOrJobUID)
}

// HasRevision reports whether a revision is one of the workload's.
func (k Key) HasRevision(id RevisionID) bool {
	return strings.HasPrefix(string(id), string(k.revisionID("")))
}

// RevisionOf returns the revision of one of the workload's pods.
func (k Key) RevisionOf(pod *v1.Pod) RevisionID {
	switch k.Kind {
	case "Job", "CronJob":
		return k.revisionID(string(pod.OwnerReferences[0].UID))
	case "Deployment":
		return k.revisionID(pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey])
	}
	label := pod.Labels[appsv1.ControllerRevisionHashLabelKey] // a StatefulSet's begins with its name
	return k.revisionID(label[strings.LastIndexByte(label, '-')+1:])
}

// LiveRevisions returns the specs of the revisions that have pods, or are yet to get more.
func (r *Record) LiveRevisions() map[RevisionID]*v1.PodSpec {
	live := map[RevisionID]*v1.PodSpec{}
	for _, rec := range r.PodRecords {
		live[r.revisionID(rec.Hash)] = &r.revision(rec.Hash).Template.Spec
	}
	if current := r.revision(r.Rollout.Current); current != nil && len(r.PodRecords) > 0 { // below a partition, new pods get it
		live[r.revisionID(current.Hash)] = &current.Template.Spec
	}
	for _, job := range r.Jobs {
		if job.unfinished() {
			live[r.revisionID(string(job.UID))] = &job.Spec.Template.Spec
		}
	}
	return live
}

package rules

import (
	"slices"
	"strconv"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"

	"k8s.io/apimachinery/pkg/types"

	"podherd/agent/internal/desired"
	"podherd/agent/internal/source/manifest"
	"podherd/lifecycle/podspec"
)

const (
	firstJobBackoff   = 10 * time.Second
	longestJobBackoff = 6 * time.Minute
)

// jobPass is a pass over one run of a Job.
type jobPass struct {
	*pass
	*JobRecord
	spec    *batchv1.JobSpec // with its defaults
	indexed bool
}

func (p *pass) jobPass(job *JobRecord) *jobPass {
	spec := manifest.JobSpec(&job.Spec)
	return &jobPass{pass: p, JobRecord: job, spec: spec, indexed: *spec.CompletionMode == batchv1.IndexedCompletion}
}

func (p *pass) standaloneJob(written *batchv1.JobSpec) {
	r := p.r
	if len(r.Jobs) == 0 || r.RunNow != "" || p.edited && !manifest.SameWork(&r.Jobs[0].Spec, written, r.Jobs[0].Outcome.Status != "") {
		if len(r.Jobs) > 0 { // to a client, another run is another object
			r.UID, r.Created = p.NewUID(), p.Now.Wall
		}
		r.Jobs, r.RunNow = []*JobRecord{{Name: r.Name, UID: r.UID, Created: r.Created}}, ""
	}
	job := r.Jobs[0]
	job.Spec, job.Labels, job.Annotations = *written, p.object.GetLabels(), p.object.GetAnnotations()
	j := p.jobPass(job)
	j.advance(slices.ContainsFunc(p.terminatingPods(job.PodRecords), func(pod *v1.Pod) bool { return !j.owns(pod) }))
	if j.expired() {
		job.PodRecords = nil // the Job itself stays, as its file does
	}
	j.emit()
}

// AfterDamage returns a record in place of a Job's damaged one. Only a pod that is still at
// work shows that the Job has not had its run. Without one it counts as failed, and the user decides.
func AfterDamage(job *batchv1.Job, pods map[types.UID]*v1.Pod, now time.Time, uid types.UID) *Record {
	r := &Record{Key: KeyOf(job), UID: uid, Created: now}
	for _, pod := range pods {
		if !desired.Finished(pod) && pod.DeletionTimestamp == nil {
			return r
		}
	}
	r.failJob(&job.Spec, now, uid, "RecordDamaged", "The Job's saved record was damaged, so whether it has run is not known")
	return r
}

func (j *jobPass) ref() v1.ObjectReference {
	return v1.ObjectReference{APIVersion: "batch/v1", Kind: "Job", Namespace: j.r.Namespace, Name: j.Name, UID: j.UID}
}

func (j *jobPass) owns(pod *v1.Pod) bool { return pod.OwnerReferences[0].UID == j.UID }

func (j *jobPass) active() []*PodRecord {
	return slices.DeleteFunc(slices.Clone(j.PodRecords), func(rec *PodRecord) bool { return rec.Counted })
}

func (j *jobPass) terminating() int32 {
	return int32(len(slices.DeleteFunc(j.terminatingPods(j.active()), func(pod *v1.Pod) bool { return !j.owns(pod) })))
}

// advance counts what has ended and starts what is due. No pod starts while blocked.
func (j *jobPass) advance(blocked bool) {
	j.count()
	suspended := *j.spec.Suspend || j.Stopped
	if j.Outcome.Status == "" {
		j.trackSuspension(suspended)
		j.checkOutcome()
	}
	switch {
	case j.Outcome.Status == v1.ConditionFalse: // the pods that it cuts short fail with it
		j.Failed += int32(len(j.active()))
		j.shrink(0)
	case j.Outcome.Status != "" || suspended:
		j.shrink(0)
	case !blocked:
		j.shrink(*j.spec.Parallelism)
		j.grow()
	}
	if j.Outcome.Status != "" && j.Finished.Wall.IsZero() && j.terminating() == 0 {
		j.Finished = j.Now
		if j.Outcome.Status == v1.ConditionTrue {
			j.normal(j.ref(), "Completed", "Job completed")
		} else {
			j.warn(j.ref(), j.Outcome.Reason, "%s", j.Outcome.Message)
		}
	}
	excess := len(j.PodRecords) - len(j.active()) - manifest.KeptJobPods
	j.PodRecords = slices.DeleteFunc(j.PodRecords, func(rec *PodRecord) bool {
		if !rec.Counted {
			return false
		}
		excess--
		pod := j.Pods[rec.UID]
		return excess >= 0 || pod == nil || pod.DeletionTimestamp != nil
	})
}

// trackSuspension keeps the clock of activeDeadlineSeconds, which starts anew after a suspension.
func (j *jobPass) trackSuspension(suspended bool) {
	switch was := j.Suspended.Status == v1.ConditionTrue; {
	case suspended && !was:
		j.Suspended.set(j.Now.Wall, v1.ConditionTrue, "JobSuspended", "Job suspended")
		j.normal(j.ref(), "Suspended", "Job suspended")
		j.Started = Timestamp{}
	case !suspended && was:
		j.Suspended.set(j.Now.Wall, v1.ConditionFalse, "JobResumed", "Job resumed")
		j.normal(j.ref(), "Resumed", "Job resumed")
	}
	if !suspended && j.Started.Wall.IsZero() {
		j.Started = j.Now
	}
}

func (j *jobPass) expired() bool {
	ttl := j.spec.TTLSecondsAfterFinished
	return ttl != nil && !j.Finished.Wall.IsZero() && j.elapsed(seconds(*ttl), j.Finished)
}

// shrink stops active pods down to limit. They count neither way.
func (j *jobPass) shrink(limit int32) {
	active := j.active()
	j.sortForDeletion(active)
	for _, rec := range active[:max(0, len(active)-int(limit))] {
		j.PodRecords = slices.DeleteFunc(j.PodRecords, func(other *PodRecord) bool { return other == rec })
		j.normal(j.ref(), "SuccessfulDelete", "Deleted pod: %s", rec.Name)
	}
}

func (j *jobPass) grow() {
	active := j.active()
	room := *j.spec.Parallelism
	if j.spec.Completions != nil {
		room = min(room, *j.spec.Completions-j.Succeeded)
	} else if j.Succeeded > 0 {
		room = 0 // in a work queue, one success says that the queue is empty
	}
	room -= int32(len(active))
	if *j.spec.PodReplacementPolicy == batchv1.Failed {
		room -= j.terminating()
	}
	if room <= 0 || j.spec.BackoffLimitPerIndex == nil && !j.backoffOver(j.Backoff) {
		return
	}
	for index := int32(0); room > 0 && (!j.indexed || index < *j.spec.Completions); index++ {
		prefix := j.Name + "-"
		if j.indexed {
			if j.indexFinished(index) || slices.ContainsFunc(active, func(rec *PodRecord) bool { return rec.Index == index }) || !j.backoffOver(j.IndexBackoffs[index]) {
				continue
			}
			prefix = j.indexedName(index, 57) + "-"
		}
		rec := j.newPod(j.ref(), prefix, j.PodRecords)
		rec.Index = index
		j.PodRecords = append(j.PodRecords, rec)
		room--
	}
}

func (j *jobPass) backoffOver(backoff Backoff) bool {
	return backoff.Failures == 0 || j.elapsed(min(firstJobBackoff<<min(backoff.Failures-1, 10), longestJobBackoff), backoff.Last)
}

func (j *jobPass) indexFinished(index int32) bool {
	_, succeeded := slices.BinarySearch(j.SucceededIndexes, index)
	_, failed := slices.BinarySearch(j.FailedIndexes, index)
	return succeeded || failed
}

func (j *jobPass) indexedName(index int32, longest int) string {
	return fitName(j.Name, "-"+strconv.Itoa(int(index)), longest)
}

// ownLabels are those that Kubernetes adds to a Job's template.
func (j *jobPass) ownLabels() []string {
	if *j.spec.ManualSelector {
		return nil
	}
	return []string{batchv1.JobNameLabel, j.Name, "job-name", j.Name, batchv1.ControllerUidLabel, string(j.UID), "controller-uid", string(j.UID)}
}

// emit adds the run's pods, and the Job as the API serves it, to the output.
func (j *jobPass) emit() {
	for _, rec := range j.PodRecords {
		pod := j.want(j.ref(), rec, &j.spec.Template, j.ownLabels()...)
		if !j.indexed {
			continue
		}
		index := strconv.Itoa(int(rec.Index))
		pod.Labels[batchv1.JobCompletionIndexAnnotation], pod.Annotations[batchv1.JobCompletionIndexAnnotation] = index, index
		if j.spec.BackoffLimitPerIndex != nil {
			pod.Annotations[batchv1.JobIndexFailureCountAnnotation] = strconv.Itoa(int(j.IndexBackoffs[rec.Index].Counted))
		}
		pod.Spec = *pod.Spec.DeepCopy()
		pod.Spec.Hostname = j.indexedName(rec.Index, 63)
		for _, c := range podspec.Containers(&pod.Spec) {
			c.Env = slices.Insert(c.Env, 0, v1.EnvVar{Name: "JOB_COMPLETION_INDEX", Value: index})
		}
	}
	j.APIObjects = append(j.APIObjects, j.apiObject())
}

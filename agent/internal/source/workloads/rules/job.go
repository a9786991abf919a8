package rules

import (
	"slices"
	"strconv"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"

	"podherd/agent/internal/source/manifest"
	"podherd/lifecycle/podspec"
)

const (
	firstJobBackoff   = 10 * time.Second
	longestJobBackoff = 6 * time.Minute
	// keptPods bounds the ended pods that a Job keeps for their logs.
	keptPods = 100
)

// batch is a pass over one run of a Job.
type batch struct {
	*pass
	*JobRecord
	spec    *batchv1.JobSpec // with its defaults
	indexed bool
}

func (p *pass) batch(job *JobRecord) *batch {
	spec := manifest.JobSpec(&job.Spec)
	return &batch{pass: p, JobRecord: job, spec: spec, indexed: *spec.CompletionMode == batchv1.IndexedCompletion}
}

func (p *pass) loneJob(written *batchv1.JobSpec) {
	r := p.r
	if len(r.Jobs) == 0 || r.RunNow != "" || p.edited && !manifest.SameWork(&r.Jobs[0].Spec, written, r.Jobs[0].Verdict.Status != "") {
		if len(r.Jobs) > 0 { // to a client, another run is another object
			r.UID, r.Created = p.NewUID(), p.Now.Wall
		}
		r.Jobs, r.RunNow = []*JobRecord{{Name: r.Name, UID: r.UID, Created: r.Created}}, ""
	}
	job := r.Jobs[0]
	job.Spec, job.Labels, job.Annotations = *written, p.object.GetLabels(), p.object.GetAnnotations()
	b := p.batch(job)
	b.advance(slices.ContainsFunc(p.leaving(job.Members), func(pod *v1.Pod) bool { return !b.owns(pod) }))
	if b.expired() {
		job.Members = nil // the Job itself stays, as its file does
	}
	b.emit()
}

func (b *batch) ref() v1.ObjectReference {
	return v1.ObjectReference{APIVersion: "batch/v1", Kind: "Job", Namespace: b.r.Namespace, Name: b.Name, UID: b.UID}
}

func (b *batch) owns(pod *v1.Pod) bool { return pod.OwnerReferences[0].UID == b.UID }

func (b *batch) active() []*Member {
	return slices.DeleteFunc(slices.Clone(b.Members), func(m *Member) bool { return m.Counted })
}

func (b *batch) terminating() int32 {
	return int32(len(slices.DeleteFunc(b.leaving(b.active()), func(pod *v1.Pod) bool { return !b.owns(pod) })))
}

// advance counts what has ended and starts what is due. No pod starts while blocked.
func (b *batch) advance(blocked bool) {
	b.count()
	suspended := *b.spec.Suspend || b.Stopped
	if b.Verdict.Status == "" {
		b.follow(suspended)
		b.judge()
	}
	switch {
	case b.Verdict.Status == v1.ConditionFalse: // the pods that it cuts short fail with it
		b.Failed += int32(len(b.active()))
		b.shrink(0)
	case b.Verdict.Status != "" || suspended:
		b.shrink(0)
	case !blocked:
		b.shrink(*b.spec.Parallelism)
		b.grow()
	}
	if b.Verdict.Status != "" && b.Finished.Wall.IsZero() && b.terminating() == 0 {
		b.Finished = b.Now
		if b.Verdict.Status == v1.ConditionTrue {
			b.normal(b.ref(), "Completed", "Job completed")
		} else {
			b.warn(b.ref(), b.Verdict.Reason, "%s", b.Verdict.Message)
		}
	}
	excess := len(b.Members) - len(b.active()) - keptPods
	b.Members = slices.DeleteFunc(b.Members, func(m *Member) bool {
		if !m.Counted {
			return false
		}
		excess--
		pod := b.Pods[m.UID]
		return excess >= 0 || pod == nil || pod.DeletionTimestamp != nil
	})
}

// follow keeps the clock of activeDeadlineSeconds, which starts anew after a suspension.
func (b *batch) follow(suspended bool) {
	switch was := b.Suspended.Status == v1.ConditionTrue; {
	case suspended && !was:
		b.Suspended.set(b.Now.Wall, v1.ConditionTrue, "JobSuspended", "Job suspended")
		b.normal(b.ref(), "Suspended", "Job suspended")
		b.Started = Mark{}
	case !suspended && was:
		b.Suspended.set(b.Now.Wall, v1.ConditionFalse, "JobResumed", "Job resumed")
		b.normal(b.ref(), "Resumed", "Job resumed")
	}
	if !suspended && b.Started.Wall.IsZero() {
		b.Started = b.Now
	}
}

func (b *batch) expired() bool {
	ttl := b.spec.TTLSecondsAfterFinished
	return ttl != nil && !b.Finished.Wall.IsZero() && b.elapsed(seconds(*ttl), b.Finished)
}

// shrink stops active pods down to limit. They count neither way.
func (b *batch) shrink(limit int32) {
	active := b.active()
	b.byExpendability(active)
	for _, m := range active[:max(0, len(active)-int(limit))] {
		b.Members = slices.DeleteFunc(b.Members, func(other *Member) bool { return other == m })
		b.normal(b.ref(), "SuccessfulDelete", "Deleted pod: %s", m.Name)
	}
}

func (b *batch) grow() {
	active := b.active()
	room := *b.spec.Parallelism
	if b.spec.Completions != nil {
		room = min(room, *b.spec.Completions-b.Succeeded)
	} else if b.Succeeded > 0 {
		room = 0 // in a work queue, one success says that the queue is empty
	}
	room -= int32(len(active))
	if *b.spec.PodReplacementPolicy == batchv1.Failed {
		room -= b.terminating()
	}
	if room <= 0 || b.spec.BackoffLimitPerIndex == nil && !b.rested(b.Backoff) {
		return
	}
	for index := int32(0); room > 0 && (!b.indexed || index < *b.spec.Completions); index++ {
		prefix := b.Name + "-"
		if b.indexed {
			if b.settled(index) || slices.ContainsFunc(active, func(m *Member) bool { return m.Index == index }) || !b.rested(b.IndexBackoffs[index]) {
				continue
			}
			prefix = b.indexedName(index, 57) + "-"
		}
		m := b.newMember(b.ref(), prefix, b.Members)
		m.Index = index
		b.Members = append(b.Members, m)
		room--
	}
}

func (b *batch) rested(backoff Backoff) bool {
	return backoff.Streak == 0 || b.elapsed(min(firstJobBackoff<<min(backoff.Streak-1, 10), longestJobBackoff), backoff.Last)
}

func (b *batch) settled(index int32) bool {
	_, succeeded := slices.BinarySearch(b.SucceededIndexes, index)
	_, failed := slices.BinarySearch(b.FailedIndexes, index)
	return succeeded || failed
}

func (b *batch) indexedName(index int32, longest int) string {
	suffix := "-" + strconv.Itoa(int(index))
	return b.Name[:min(len(b.Name), longest-len(suffix))] + suffix
}

// ownLabels are those that Kubernetes adds to a Job's template.
func (b *batch) ownLabels() []string {
	if *b.spec.ManualSelector {
		return nil
	}
	return []string{batchv1.JobNameLabel, b.Name, "job-name", b.Name, batchv1.ControllerUidLabel, string(b.UID), "controller-uid", string(b.UID)}
}

// emit adds the run's pods, and the Job as it is shown, to the output.
func (b *batch) emit() {
	for _, m := range b.Members {
		pod := b.want(b.ref(), m, &b.spec.Template, b.ownLabels()...)
		if !b.indexed {
			continue
		}
		index := strconv.Itoa(int(m.Index))
		pod.Labels[batchv1.JobCompletionIndexAnnotation], pod.Annotations[batchv1.JobCompletionIndexAnnotation] = index, index
		if b.spec.BackoffLimitPerIndex != nil {
			pod.Annotations[batchv1.JobIndexFailureCountAnnotation] = strconv.Itoa(int(b.IndexBackoffs[m.Index].Counted))
		}
		pod.Spec = *pod.Spec.DeepCopy()
		pod.Spec.Hostname = b.indexedName(m.Index, 63)
		for _, c := range podspec.Containers(&pod.Spec) {
			c.Env = slices.Insert(c.Env, 0, v1.EnvVar{Name: "JOB_COMPLETION_INDEX", Value: index})
		}
	}
	b.Shown = append(b.Shown, b.show())
}

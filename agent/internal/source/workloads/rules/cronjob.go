package rules

import (
	"fmt"
	"slices"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podherd/agent/internal/source/manifest"
	"podherd/agent/internal/source/workloads/cron"
	"podherd/internal/sorting"
)

const (
	// clockCheck bounds the wait for a slot, since the wall clock may be stepped meanwhile.
	clockCheck = 30 * time.Second
	// A clock that goes back by more than this was wrong before, and the schedule does not wait for it to catch up.
	longestStepBack = 24 * time.Hour
	rememberedSlots = 32
)

func (p *pass) cronJob(spec *batchv1.CronJobSpec) {
	for _, job := range p.r.Jobs {
		p.advanceJob(job, spec)
	}
	known := slices.Clone(p.r.Jobs)
	if p.r.RunNow != "" {
		p.createJob(spec, p.r.RunNow, "cronjob.kubernetes.io/instantiate", "manual")
		p.r.RunNow = ""
	}
	if err := p.followSchedule(spec); err != nil && p.edited {
		p.warn(p.self(), "UnparseableSchedule", "%v", err)
	}
	for _, job := range p.r.Jobs {
		if !slices.Contains(known, job) {
			p.advanceJob(job, spec)
		}
	}
	p.trimHistory(v1.ConditionTrue, *spec.SuccessfulJobsHistoryLimit)
	p.trimHistory(v1.ConditionFalse, *spec.FailedJobsHistoryLimit)
	p.emitCronJob(spec)
	for _, job := range p.r.Jobs {
		p.jobPass(job).emit()
	}
}

func (j *JobRecord) unfinished() bool { return j.Finished.Wall.IsZero() }

func (p *pass) advanceJob(job *JobRecord, spec *batchv1.CronJobSpec) {
	was := job.unfinished()
	j := p.jobPass(job)
	j.endIfSuperseded(&spec.JobTemplate.Spec)
	// A run that was deleted, as under Replace, stops before the next one starts.
	j.advance(spec.ConcurrencyPolicy != batchv1.AllowConcurrent && slices.ContainsFunc(p.terminatingPods(nil), func(pod *v1.Pod) bool {
		return !slices.ContainsFunc(p.r.Jobs, func(other *JobRecord) bool { return other.UID == pod.OwnerReferences[0].UID })
	}))
	if !was || job.unfinished() {
		return
	}
	outcome := batchv1.JobFailed
	if job.Outcome.Status == v1.ConditionTrue {
		outcome, p.r.Cron.LastSucceeded = batchv1.JobComplete, job.Finished.Wall
	}
	p.normal(p.self(), "SawCompletedJob", "Saw completed job: %s, condition: %s", job.Name, outcome)
}

func (p *pass) followSchedule(spec *batchv1.CronJobSpec) error {
	zone, err := cron.Zone(spec.TimeZone)
	if err != nil {
		return err
	}
	slots, err := cron.Parse(spec.Schedule, zone)
	if err != nil {
		return err
	}
	cron, now := &p.r.Cron, p.Now.Wall
	if name := spec.Schedule + " in " + zone.String(); cron.Schedule != name || cron.Cursor.Sub(now) > longestStepBack {
		cron.Schedule, cron.Cursor = name, now
	}
	if *spec.Suspend || p.Stopped {
		return nil
	}
	if slot := slots.Latest(cron.Cursor, now); !slot.IsZero() && p.takeSlot(spec, slot) {
		cron.Cursor = slot
	}
	p.waitOver(clockCheck)
	p.waitOver(slots.Next(now).Sub(now))
	p.waitOver(slots.Next(cron.Cursor).Sub(now))
	return nil
}

// takeSlot runs a slot or passes it over, and reports false if it must wait.
func (p *pass) takeSlot(spec *batchv1.CronJobSpec, slot time.Time) bool {
	cron, when := &p.r.Cron, slot.Format(time.RFC3339)
	switch deadline := spec.StartingDeadlineSeconds; {
	case slices.ContainsFunc(cron.Ran, slot.Equal):
		return true
	case deadline != nil && p.Now.Wall.Sub(slot).Truncate(time.Second) > seconds(*deadline):
		p.warn(p.self(), "MissSchedule", "Missed scheduled time to start a job: %s", when)
		return true
	case spec.ConcurrencyPolicy == batchv1.ForbidConcurrent && slices.ContainsFunc(p.r.Jobs, (*JobRecord).unfinished):
		p.normal(p.self(), "JobAlreadyActive", "Not starting job because prior execution is running and concurrency policy is Forbid")
		return false
	case spec.ConcurrencyPolicy == batchv1.ReplaceConcurrent:
		p.deleteJobs((*JobRecord).unfinished)
	}
	suffix := slot.Unix() / 60
	if slot.Second() != 0 || slices.ContainsFunc(cron.Ran, func(t time.Time) bool { return t.Unix()/60 == suffix }) { // only "@every" has such slots
		suffix = slot.Unix()
	}
	p.createJob(spec, fmt.Sprintf("%s-%d", p.r.Name, suffix), batchv1.CronJobScheduledTimestampAnnotation, when)
	cron.LastScheduled, cron.Ran = slot, append(cron.Ran, slot)
	sorting.Sort(cron.Ran, time.Time.Compare)
	cron.Ran = cron.Ran[max(0, len(cron.Ran)-rememberedSlots):]
	return true
}

func (p *pass) createJob(spec *batchv1.CronJobSpec, name, annotation, value string) {
	template := spec.JobTemplate
	job := &JobRecord{
		Name: name, UID: p.NewUID(), Created: p.Now.Wall,
		Labels: template.Labels, Annotations: with(template.Annotations, annotation, value), Spec: template.Spec,
	}
	p.r.Jobs = append(p.r.Jobs, job)
	p.normal(p.self(), "SuccessfulCreate", "Created job %s", job.Name)
}

func (p *pass) deleteJobs(shouldDelete func(*JobRecord) bool) {
	p.r.Jobs = slices.DeleteFunc(p.r.Jobs, func(job *JobRecord) bool {
		goes := shouldDelete(job)
		if goes {
			p.normal(p.self(), "SuccessfulDelete", "Deleted job %s", job.Name)
		}
		return goes
	})
}

// trimHistory keeps the latest finished Jobs of one outcome, while their time to live lasts.
func (p *pass) trimHistory(result v1.ConditionStatus, limit int32) {
	finished := slices.DeleteFunc(slices.Clone(p.r.Jobs), func(job *JobRecord) bool { return job.unfinished() || job.Outcome.Status != result })
	p.deleteJobs(func(job *JobRecord) bool {
		i := slices.Index(finished, job)
		return i >= 0 && (i < len(finished)-int(limit) || p.jobPass(job).expired())
	})
}

func (p *pass) emitCronJob(spec *batchv1.CronJobSpec) {
	served := &batchv1.CronJob{Spec: *spec}
	served.TypeMeta, served.ObjectMeta = p.ownMetadata()
	served.Spec.JobTemplate.Spec.Template = manifest.DefaultedTemplate(&spec.JobTemplate.Spec.Template)
	optional := func(t time.Time) *metav1.Time {
		if t.IsZero() {
			return nil
		}
		return new(apiTime(t))
	}
	served.Status.LastScheduleTime, served.Status.LastSuccessfulTime = optional(p.r.Cron.LastScheduled), optional(p.r.Cron.LastSucceeded)
	for _, job := range p.r.Jobs {
		if job.unfinished() {
			served.Status.Active = append(served.Status.Active, p.jobPass(job).ref())
		}
	}
	p.APIObjects = append(p.APIObjects, served)
}

package manifest

import (
	"fmt"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"

	"podherd/agent/internal/source/workloads/cron"
	"podherd/lifecycle/podspec"
)

const maxIndexes = 100_000

// KeptJobPods bounds the ended pods that a Job keeps for their logs.
const KeptJobPods = 100

func checkJob(r *report, written *batchv1.Job) {
	validateMetadata(r, &written.ObjectMeta)
	atMost(r, "metadata.name", len(written.Name), 63, "characters") // it becomes a label
	checkJobSpec(r, "spec", &written.Spec)
}

func checkCronJob(r *report, written *batchv1.CronJob) {
	spec := CronJobSpec(written)
	validateMetadata(r, &written.ObjectMeta)
	atMost(r, "metadata.name", len(written.Name), 52, "characters") // its Jobs get a suffix
	zone, err := cron.Zone(spec.TimeZone)
	if err != nil {
		r.fail("spec.timeZone", "%v", err)
		zone = time.UTC
	}
	if schedule, err := cron.Parse(spec.Schedule, zone); err != nil {
		r.fail("spec.schedule", `%q is not a schedule such as "30 2 * * *": %v`, spec.Schedule, err)
	} else if schedule.Next(time.Unix(0, 0)).IsZero() {
		r.warn("spec.schedule", "%q names a date that never comes", spec.Schedule)
	}
	oneOf(r, "spec.concurrencyPolicy", &spec.ConcurrencyPolicy, "Allow", "Forbid", "Replace")
	notNegative(r, "spec.startingDeadlineSeconds", spec.StartingDeadlineSeconds)
	notNegative(r, "spec.successfulJobsHistoryLimit", spec.SuccessfulJobsHistoryLimit)
	notNegative(r, "spec.failedJobsHistoryLimit", spec.FailedJobsHistoryLimit)
	validateLabels(r, "spec.jobTemplate.metadata.labels", spec.JobTemplate.Labels)
	validateAnnotations(r, "spec.jobTemplate.metadata.annotations", spec.JobTemplate.Annotations)
	checkJobSpec(r, "spec.jobTemplate.spec", &spec.JobTemplate.Spec)
	checkFields(r, "spec", reflect.ValueOf(spec))
}

func checkJobSpec(r *report, path string, written *batchv1.JobSpec) {
	spec := JobSpec(written)
	pod := checkTemplate(r, path+".template", &spec.Template)
	if pod.RestartPolicy == v1.RestartPolicyAlways {
		r.fail(path+".template.spec.restartPolicy", "must be Never or OnFailure in a Job")
	}
	between(r, path+".parallelism", *spec.Parallelism, 0, MaxPods)
	pods := min(*spec.Parallelism, MaxPods)
	if spec.Completions != nil {
		pods = min(pods+KeptJobPods, *spec.Completions)
	}
	checkSize(r, path+".template.spec", &written.Template, nil, path+".parallelism", pods)
	notNegative(r, path+".completions", spec.Completions)
	notNegative(r, path+".backoffLimit", spec.BackoffLimit)
	notNegative(r, path+".activeDeadlineSeconds", spec.ActiveDeadlineSeconds)
	notNegative(r, path+".ttlSecondsAfterFinished", spec.TTLSecondsAfterFinished)
	oneOf(r, path+".completionMode", spec.CompletionMode, "NonIndexed", "Indexed")
	oneOf(r, path+".podReplacementPolicy", spec.PodReplacementPolicy, "TerminatingOrFailed", "Failed")
	if *spec.ManualSelector {
		validateSelectorMatches(r, path+".selector", spec.Selector, spec.Template.Labels)
	}
	validateIndexes(r, path, spec)
	if (spec.PodFailurePolicy != nil || spec.BackoffLimitPerIndex != nil) && pod.RestartPolicy != v1.RestartPolicyNever {
		r.fail(path+".template.spec.restartPolicy", "must be Never with a podFailurePolicy or a backoffLimitPerIndex")
	}
	if spec.PodFailurePolicy != nil {
		oneOf(r, path+".podReplacementPolicy", spec.PodReplacementPolicy, "Failed")
		for i, rule := range spec.PodFailurePolicy.Rules {
			validateFailureRule(r, item(path+".podFailurePolicy.rules", i), rule, spec)
		}
	}
	if spec.ManagedBy != nil && *spec.ManagedBy == batchv1.JobControllerName {
		spec.ManagedBy = nil
	}
	checkFields(r, path, reflect.ValueOf(spec))
}

func validateIndexes(r *report, path string, spec *batchv1.JobSpec) {
	switch indexed := *spec.CompletionMode == batchv1.IndexedCompletion; {
	case !indexed && (spec.BackoffLimitPerIndex != nil || spec.SuccessPolicy != nil):
		r.fail(path+".completionMode", "must be Indexed with a backoffLimitPerIndex or a successPolicy")
		return
	case spec.MaxFailedIndexes != nil && spec.BackoffLimitPerIndex == nil:
		r.fail(path+".maxFailedIndexes", "needs a backoffLimitPerIndex")
		return
	case !indexed:
		return
	case spec.Completions == nil:
		r.fail(path+".completions", "is required when the completionMode is Indexed")
		return
	}
	between(r, path+".completions", *spec.Completions, 0, maxIndexes)
	notNegative(r, path+".backoffLimitPerIndex", spec.BackoffLimitPerIndex)
	notNegative(r, path+".maxFailedIndexes", spec.MaxFailedIndexes)
	if spec.SuccessPolicy == nil {
		return
	}
	atMost(r, path+".successPolicy.rules", len(spec.SuccessPolicy.Rules), 20, "entries")
	for i, rule := range spec.SuccessPolicy.Rules {
		at := item(path+".successPolicy.rules", i)
		if rule.SucceededIndexes == nil && rule.SucceededCount == nil {
			r.fail(at, "needs succeededIndexes or succeededCount")
		}
		if rule.SucceededCount != nil {
			between(r, at+".succeededCount", *rule.SucceededCount, 1, *spec.Completions)
		}
		if rule.SucceededIndexes != nil {
			if _, err := Indexes(*rule.SucceededIndexes, min(*spec.Completions, maxIndexes)); err != nil {
				r.fail(at+".succeededIndexes", "%v", err)
			}
		}
	}
}

// Indexes reads a rising list such as "1,3-5" of numbers below limit.
func Indexes(text string, limit int32) (all []int32, err error) {
	for part := range strings.SplitSeq(text, ",") {
		from, to, isRange := strings.Cut(part, "-")
		if !isRange {
			to = from
		}
		first, firstErr := strconv.ParseUint(from, 10, 31)
		last, lastErr := strconv.ParseUint(to, 10, 31)
		if firstErr != nil || lastErr != nil || first > last || int32(last) >= limit || len(all) > 0 && int32(first) <= all[len(all)-1] {
			return nil, fmt.Errorf(`%q is not a rising list such as "0,2-4" of indexes below %d`, text, limit)
		}
		for i := first; i <= last; i++ {
			all = append(all, int32(i))
		}
	}
	return all, nil
}

func validateFailureRule(r *report, path string, rule batchv1.PodFailurePolicyRule, spec *batchv1.JobSpec) {
	oneOf(r, path+".action", &rule.Action, "FailJob", "FailIndex", "Ignore", "Count")
	if rule.Action == batchv1.PodFailurePolicyActionFailIndex && spec.BackoffLimitPerIndex == nil {
		r.fail(path+".action", "FailIndex needs a backoffLimitPerIndex")
	}
	if (rule.OnExitCodes == nil) == (len(rule.OnPodConditions) == 0) {
		r.fail(path, "needs either onExitCodes or onPodConditions")
	}
	for i, pattern := range rule.OnPodConditions {
		r.name(item(path+".onPodConditions", i)+".type", string(pattern.Type), labelKey)
		oneOf(r, item(path+".onPodConditions", i)+".status", &pattern.Status, "True", "False", "Unknown")
	}
	codes, path := rule.OnExitCodes, path+".onExitCodes"
	if codes == nil {
		return
	}
	oneOf(r, path+".operator", &codes.Operator, "In", "NotIn")
	between(r, path+".values", int64(len(codes.Values)), 1, math.MaxUint8)
	if codes.Operator == batchv1.PodFailurePolicyOnExitCodesOpIn && slices.Contains(codes.Values, 0) {
		r.fail(path+".values", "cannot hold 0, which is no failure")
	}
	if name := codes.ContainerName; name != nil && podspec.Container(&spec.Template.Spec, *name) == nil {
		r.fail(path+".containerName", "the template has no container %q", *name)
	}
}

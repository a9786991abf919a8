package rules

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podherd/agent/internal/desired"
	"podherd/agent/internal/source/manifest"
)

// count takes each pod's end into account, once.
func (j *jobPass) count() {
	for _, rec := range j.active() {
		pod := j.Pods[rec.UID]
		switch {
		case pod == nil:
			continue
		case pod.Status.Phase == v1.PodSucceeded && (pod.DeletionTimestamp == nil || *j.spec.PodReplacementPolicy == batchv1.Failed):
			j.succeeded(rec)
		case j.Stopped && pod.Status.Reason == "Terminated": // the user's stop is a suspension
			continue
		case desired.Finished(pod) || pod.DeletionTimestamp != nil && *j.spec.PodReplacementPolicy != batchv1.Failed:
			j.failed(rec, pod)
		default:
			continue
		}
		rec.Counted = true
	}
}

func insert(sorted []int32, index int32) []int32 {
	i, _ := slices.BinarySearch(sorted, index)
	return slices.Insert(sorted, i, index)
}

func (j *jobPass) succeeded(rec *PodRecord) {
	j.Succeeded++
	j.Backoff = Backoff{}
	if j.indexed {
		j.SucceededIndexes = insert(j.SucceededIndexes, rec.Index)
		delete(j.IndexBackoffs, rec.Index)
	}
}

func (j *jobPass) failed(rec *PodRecord, pod *v1.Pod) {
	action, why := failureAction(j.spec.PodFailurePolicy, pod)
	backoff, perIndex := j.Backoff, j.spec.BackoffLimitPerIndex
	if perIndex != nil {
		backoff = j.IndexBackoffs[rec.Index]
	}
	backoff.Failures, backoff.Last = backoff.Failures+1, j.Now
	if action != batchv1.PodFailurePolicyActionIgnore {
		j.Failed++
		backoff.Counted++
	}
	switch {
	case action == batchv1.PodFailurePolicyActionFailJob:
		j.setOutcome(v1.ConditionFalse, batchv1.JobReasonPodFailurePolicy, why)
	case perIndex == nil:
		j.Backoff = backoff
	case action == batchv1.PodFailurePolicyActionFailIndex || backoff.Counted > *perIndex:
		j.FailedIndexes = insert(j.FailedIndexes, rec.Index)
		delete(j.IndexBackoffs, rec.Index)
	case j.IndexBackoffs == nil:
		j.IndexBackoffs = map[int32]Backoff{rec.Index: backoff}
	default:
		j.IndexBackoffs[rec.Index] = backoff
	}
}

// failureAction returns what the first rule that matches a failed pod asks for, and why.
func failureAction(policy *batchv1.PodFailurePolicy, pod *v1.Pod) (batchv1.PodFailurePolicyAction, string) {
	if policy == nil {
		return batchv1.PodFailurePolicyActionCount, ""
	}
	conditions := pod.Status.Conditions
	if pod.Status.Reason == "Terminated" { // by a drain or a reboot
		conditions = append(slices.Clip(conditions), v1.PodCondition{Type: v1.DisruptionTarget, Status: v1.ConditionTrue})
	}
	for i, rule := range policy.Rules {
		for _, pattern := range rule.OnPodConditions {
			if slices.ContainsFunc(conditions, func(c v1.PodCondition) bool { return c.Type == pattern.Type && c.Status == pattern.Status }) {
				return rule.Action, fmt.Sprintf("Pod %s/%s has condition %s matching %s rule at index %d", pod.Namespace, pod.Name, pattern.Type, rule.Action, i)
			}
		}
		for _, c := range slices.Concat(pod.Status.ContainerStatuses, pod.Status.InitContainerStatuses) {
			codes, end := rule.OnExitCodes, c.State.Terminated
			if codes != nil && end != nil && end.ExitCode != 0 && (codes.ContainerName == nil || *codes.ContainerName == c.Name) &&
				slices.Contains(codes.Values, end.ExitCode) == (codes.Operator == batchv1.PodFailurePolicyOnExitCodesOpIn) {
				return rule.Action, fmt.Sprintf("Container %s for pod %s/%s failed with exit code %d matching %s rule at index %d",
					c.Name, pod.Namespace, pod.Name, end.ExitCode, rule.Action, i)
			}
		}
	}
	return batchv1.PodFailurePolicyActionCount, ""
}

// setOutcome does nothing if the Job has one.
func (j *jobPass) setOutcome(success v1.ConditionStatus, reason, message string) {
	if j.Outcome.Status == "" {
		j.Outcome.set(j.Now.Wall, success, reason, message)
	}
}

// checkOutcome decides whether the Job has succeeded or failed. Work that is done counts before a
// deadline, which may have passed only because the agent was away.
func (j *jobPass) checkOutcome() {
	spec, failedIndexes := j.spec, int32(len(j.FailedIndexes))
	done := spec.Completions == nil && j.Succeeded > 0 || spec.Completions != nil && j.Succeeded >= *spec.Completions
	switch rule := j.metSuccessRule(); {
	case j.Failed > *spec.BackoffLimit || j.restartedTooOften():
		j.setOutcome(v1.ConditionFalse, batchv1.JobReasonBackoffLimitExceeded, "Job has reached the specified backoff limit")
	case done && len(j.active()) == 0:
		j.setOutcome(v1.ConditionTrue, batchv1.JobReasonCompletionsReached, "Reached expected number of succeeded pods")
	case spec.MaxFailedIndexes != nil && failedIndexes > *spec.MaxFailedIndexes:
		j.setOutcome(v1.ConditionFalse, batchv1.JobReasonMaxFailedIndexesExceeded, "Job has exceeded the specified maximal number of failed indexes")
	case failedIndexes > 0 && failedIndexes+j.Succeeded >= *spec.Completions:
		j.setOutcome(v1.ConditionFalse, batchv1.JobReasonFailedIndexes, "Job has failed indexes")
	case rule >= 0:
		j.setOutcome(v1.ConditionTrue, batchv1.JobReasonSuccessPolicy, fmt.Sprintf("Matched rules at index %d", rule))
	case spec.ActiveDeadlineSeconds != nil && !j.Started.Wall.IsZero() && j.elapsed(seconds(*spec.ActiveDeadlineSeconds), j.Started):
		j.setOutcome(v1.ConditionFalse, batchv1.JobReasonDeadlineExceeded, "Job was active longer than specified deadline")
	}
}

// restartedTooOften applies the backoffLimit to containers that restart in place.
func (j *jobPass) restartedTooOften() bool {
	var sum int32
	for _, rec := range j.active() {
		if pod := j.Pods[rec.UID]; pod != nil {
			sum += restarts(pod.Status.InitContainerStatuses) + restarts(pod.Status.ContainerStatuses)
		}
	}
	return j.spec.Template.Spec.RestartPolicy == v1.RestartPolicyOnFailure && sum >= max(1, *j.spec.BackoffLimit)
}

// metSuccessRule returns -1 if there is none.
func (j *jobPass) metSuccessRule() int {
	if j.spec.SuccessPolicy == nil {
		return -1
	}
	return slices.IndexFunc(j.spec.SuccessPolicy.Rules, func(rule batchv1.SuccessPolicyRule) bool {
		if rule.SucceededIndexes == nil {
			return j.Succeeded >= *rule.SucceededCount
		}
		listed, _ := manifest.Indexes(*rule.SucceededIndexes, *j.spec.Completions) // it was validated
		needed := len(listed)
		if rule.SucceededCount != nil {
			needed = int(*rule.SucceededCount)
		}
		return needed <= len(slices.DeleteFunc(listed, func(index int32) bool {
			_, succeeded := slices.BinarySearch(j.SucceededIndexes, index)
			return !succeeded
		}))
	})
}

func (j *jobPass) apiObject() *batchv1.Job {
	served, active := &batchv1.Job{Spec: *j.spec}, j.countPods(j.active(), nil, 0)
	served.TypeMeta, served.ObjectMeta = j.metadata(j.ref(), j.Created, j.Labels, j.Annotations)
	served.Spec.Template = manifest.DefaultedTemplate(&j.spec.Template)
	served.Spec.Template.Labels = with(served.Spec.Template.Labels, j.ownLabels()...)
	if len(served.Labels) == 0 {
		served.Labels = served.Spec.Template.Labels
	}
	if !*j.spec.ManualSelector {
		served.Spec.Selector = &metav1.LabelSelector{MatchLabels: with(nil, batchv1.ControllerUidLabel, string(j.UID))}
	}
	status := &served.Status
	status.Active, status.Ready, status.Terminating, status.Succeeded, status.Failed = active.Total, &active.Ready, new(j.terminating()), j.Succeeded, j.Failed
	status.CompletedIndexes = ranges(j.SucceededIndexes)
	if j.spec.BackoffLimitPerIndex != nil {
		status.FailedIndexes = new(ranges(j.FailedIndexes))
	}
	if !j.Started.Wall.IsZero() {
		status.StartTime = new(apiTime(j.Started.Wall))
	}
	add := func(kind batchv1.JobConditionType, c Condition) {
		status.Conditions = append(status.Conditions, batchv1.JobCondition{
			Type: kind, Status: c.Status, Reason: c.Reason, Message: c.Message, LastProbeTime: apiTime(c.Transitioned), LastTransitionTime: apiTime(c.Transitioned),
		})
	}
	if j.Suspended.Status != "" {
		add(batchv1.JobSuspended, j.Suspended)
	}
	decided, final, result := batchv1.JobFailureTarget, batchv1.JobFailed, j.Outcome
	if result.Status == v1.ConditionTrue {
		decided, final = batchv1.JobSuccessCriteriaMet, batchv1.JobComplete
	}
	if result.Status != "" {
		result.Status = v1.ConditionTrue
		add(decided, result)
	}
	if result.Transitioned = j.Finished.Wall; !result.Transitioned.IsZero() {
		add(final, result)
		if final == batchv1.JobComplete {
			status.CompletionTime = new(apiTime(result.Transitioned))
		}
	}
	return served
}

// ranges writes sorted numbers as in "1,3-5".
func ranges(sorted []int32) string {
	var parts []string
	for from := 0; from < len(sorted); {
		to := from
		for to+1 < len(sorted) && sorted[to+1] == sorted[to]+1 {
			to++
		}
		part := strconv.Itoa(int(sorted[from]))
		if to-from >= 2 {
			part, from = fmt.Sprintf("%s-%d", part, sorted[to]), to
		}
		parts, from = append(parts, part), from+1
	}
	return strings.Join(parts, ",")
}

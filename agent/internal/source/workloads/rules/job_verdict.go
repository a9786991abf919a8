package rules

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podherd/agent/internal/source/manifest"
)

// count takes each pod's end into account, once.
func (b *batch) count() {
	for _, m := range b.active() {
		pod := b.Pods[m.UID]
		switch {
		case pod == nil:
			continue
		case pod.Status.Phase == v1.PodSucceeded && (pod.DeletionTimestamp == nil || *b.spec.PodReplacementPolicy == batchv1.Failed):
			b.succeeded(m)
		case b.Stopped && pod.Status.Reason == "Terminated": // the user's stop is a suspension
			continue
		case ended(pod) || pod.DeletionTimestamp != nil && *b.spec.PodReplacementPolicy != batchv1.Failed:
			b.failed(m, pod)
		default:
			continue
		}
		m.Counted = true
	}
}

func insert(sorted []int32, index int32) []int32 {
	i, _ := slices.BinarySearch(sorted, index)
	return slices.Insert(sorted, i, index)
}

func (b *batch) succeeded(m *Member) {
	b.Succeeded++
	b.Backoff = Backoff{}
	if b.indexed {
		b.SucceededIndexes = insert(b.SucceededIndexes, m.Index)
		delete(b.IndexBackoffs, m.Index)
	}
}

func (b *batch) failed(m *Member, pod *v1.Pod) {
	action, why := failureAction(b.spec.PodFailurePolicy, pod)
	backoff, perIndex := b.Backoff, b.spec.BackoffLimitPerIndex
	if perIndex != nil {
		backoff = b.IndexBackoffs[m.Index]
	}
	backoff.Streak, backoff.Last = backoff.Streak+1, b.Now
	if action != batchv1.PodFailurePolicyActionIgnore {
		b.Failed++
		backoff.Counted++
	}
	switch {
	case action == batchv1.PodFailurePolicyActionFailJob:
		b.decide(v1.ConditionFalse, batchv1.JobReasonPodFailurePolicy, why)
	case perIndex == nil:
		b.Backoff = backoff
	case action == batchv1.PodFailurePolicyActionFailIndex || backoff.Counted > *perIndex:
		b.FailedIndexes = insert(b.FailedIndexes, m.Index)
		delete(b.IndexBackoffs, m.Index)
	case b.IndexBackoffs == nil:
		b.IndexBackoffs = map[int32]Backoff{m.Index: backoff}
	default:
		b.IndexBackoffs[m.Index] = backoff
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

// decide gives the verdict, unless there is one.
func (b *batch) decide(success v1.ConditionStatus, reason, message string) {
	if b.Verdict.Status == "" {
		b.Verdict.set(b.Now.Wall, success, reason, message)
	}
}

// judge gives the verdict if it is due. Work that is done counts before a
// deadline, which may have passed only because the agent was away.
func (b *batch) judge() {
	spec, failedIndexes := b.spec, int32(len(b.FailedIndexes))
	done := spec.Completions == nil && b.Succeeded > 0 || spec.Completions != nil && b.Succeeded >= *spec.Completions
	switch rule := b.metSuccessRule(); {
	case b.Failed > *spec.BackoffLimit || b.restartedTooOften():
		b.decide(v1.ConditionFalse, batchv1.JobReasonBackoffLimitExceeded, "Job has reached the specified backoff limit")
	case done && len(b.active()) == 0:
		b.decide(v1.ConditionTrue, batchv1.JobReasonCompletionsReached, "Reached expected number of succeeded pods")
	case spec.MaxFailedIndexes != nil && failedIndexes > *spec.MaxFailedIndexes:
		b.decide(v1.ConditionFalse, batchv1.JobReasonMaxFailedIndexesExceeded, "Job has exceeded the specified maximal number of failed indexes")
	case failedIndexes > 0 && failedIndexes+b.Succeeded >= *spec.Completions:
		b.decide(v1.ConditionFalse, batchv1.JobReasonFailedIndexes, "Job has failed indexes")
	case rule >= 0:
		b.decide(v1.ConditionTrue, batchv1.JobReasonSuccessPolicy, fmt.Sprintf("Matched rules at index %d", rule))
	case spec.ActiveDeadlineSeconds != nil && !b.Started.Wall.IsZero() && b.elapsed(seconds(*spec.ActiveDeadlineSeconds), b.Started):
		b.decide(v1.ConditionFalse, batchv1.JobReasonDeadlineExceeded, "Job was active longer than specified deadline")
	}
}

// restartedTooOften applies the backoffLimit to containers that restart in place.
func (b *batch) restartedTooOften() bool {
	var sum int32
	for _, m := range b.active() {
		if pod := b.Pods[m.UID]; pod != nil {
			sum += restarts(pod.Status.InitContainerStatuses) + restarts(pod.Status.ContainerStatuses)
		}
	}
	return b.spec.Template.Spec.RestartPolicy == v1.RestartPolicyOnFailure && sum >= max(1, *b.spec.BackoffLimit)
}

// metSuccessRule returns -1 if there is none.
func (b *batch) metSuccessRule() int {
	if b.spec.SuccessPolicy == nil {
		return -1
	}
	return slices.IndexFunc(b.spec.SuccessPolicy.Rules, func(rule batchv1.SuccessPolicyRule) bool {
		if rule.SucceededIndexes == nil {
			return b.Succeeded >= *rule.SucceededCount
		}
		listed, _ := manifest.Indexes(*rule.SucceededIndexes, *b.spec.Completions) // it was validated
		needed := len(listed)
		if rule.SucceededCount != nil {
			needed = int(*rule.SucceededCount)
		}
		return needed <= len(slices.DeleteFunc(listed, func(index int32) bool {
			_, succeeded := slices.BinarySearch(b.SucceededIndexes, index)
			return !succeeded
		}))
	})
}

func (b *batch) show() *batchv1.Job {
	shown, active := &batchv1.Job{Spec: *b.spec}, b.tally(b.active(), nil, 0)
	shown.TypeMeta, shown.ObjectMeta = b.head(b.ref(), b.Created, b.Labels, b.Annotations)
	shown.Spec.Template = manifest.DefaultedTemplate(&b.spec.Template)
	shown.Spec.Template.Labels = with(shown.Spec.Template.Labels, b.ownLabels()...)
	if len(shown.Labels) == 0 {
		shown.Labels = shown.Spec.Template.Labels
	}
	if !*b.spec.ManualSelector {
		shown.Spec.Selector = &metav1.LabelSelector{MatchLabels: with(nil, batchv1.ControllerUidLabel, string(b.UID))}
	}
	status := &shown.Status
	status.Active, status.Ready, status.Terminating, status.Succeeded, status.Failed = active.Total, &active.Ready, new(b.terminating()), b.Succeeded, b.Failed
	status.CompletedIndexes = ranges(b.SucceededIndexes)
	if b.spec.BackoffLimitPerIndex != nil {
		status.FailedIndexes = new(ranges(b.FailedIndexes))
	}
	if !b.Started.Wall.IsZero() {
		status.StartTime = new(stamp(b.Started.Wall))
	}
	add := func(kind batchv1.JobConditionType, c Condition) {
		status.Conditions = append(status.Conditions, batchv1.JobCondition{
			Type: kind, Status: c.Status, Reason: c.Reason, Message: c.Message, LastProbeTime: stamp(c.Turned), LastTransitionTime: stamp(c.Turned),
		})
	}
	if b.Suspended.Status != "" {
		add(batchv1.JobSuspended, b.Suspended)
	}
	decided, final, verdict := batchv1.JobFailureTarget, batchv1.JobFailed, b.Verdict
	if verdict.Status == v1.ConditionTrue {
		decided, final = batchv1.JobSuccessCriteriaMet, batchv1.JobComplete
	}
	if verdict.Status != "" {
		verdict.Status = v1.ConditionTrue
		add(decided, verdict)
	}
	if verdict.Turned = b.Finished.Wall; !verdict.Turned.IsZero() {
		add(final, verdict)
		if final == batchv1.JobComplete {
			status.CompletionTime = new(stamp(verdict.Turned))
		}
	}
	return shown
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

package rules_test

import (
	"fmt"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"

	"podherd/agent/internal/source/workloads/rules"
)

func job(t *testing.T, kind, spec string) *node {
	n := newNode(t)
	n.apply(kind, "a", spec)
	return n
}

// wantJob wants the Job's last condition and its reason, or "" for none.
func (n *node) wantJob(want string) {
	n.Helper()
	var got string
	for _, c := range served[*batchv1.Job](n).Status.Conditions {
		got = fmt.Sprint(c.Type, " ", c.Reason)
	}
	wantSame(n, "the Job", got, want)
}

func TestJobCountsCompletions(t *testing.T) {
	n := job(t, "Job", "completions: 3, parallelism: 2")
	n.exit(n.live()[0], 0)
	n.wantPods("a a")
	n.exit(n.live()[0], 0)
	n.wantPods("a")
	n.exit(n.live()[0], 0)
	n.wantJob("Complete CompletionsReached")

	n = job(t, "Job", "parallelism: 2") // a work queue
	n.exit(n.live()[0], 0)
	n.wantPods("a")
	n.wantJob("")
	n.exit(n.live()[0], 0)
	n.wantJob("Complete CompletionsReached")
}

func TestJobBacksOffToItsLimit(t *testing.T) {
	n := job(t, "Job", "backoffLimit: 2")
	for _, delay := range []time.Duration{10 * time.Second, 20 * time.Second} {
		n.exit(n.live()[0], 1)
		n.advance(delay - time.Millisecond)
		n.wantPods("")
		n.advance(time.Millisecond)
	}
	n.exit(n.live()[0], 1)
	n.wantJob("Failed BackoffLimitExceeded")
	n.advance(time.Hour)
	n.wantPods("")
}

func TestPodFailurePolicy(t *testing.T) {
	n := job(t, "Job", `backoffLimit: 0, podFailurePolicy: {rules: [
		{action: Ignore, onPodConditions: [{type: DisruptionTarget}]}, {action: Ignore, onExitCodes: {operator: In, values: [3]}},
		{action: FailJob, onExitCodes: {operator: NotIn, values: [1]}}]}`)
	n.exit(n.live()[0], 3)
	n.advance(time.Minute)
	n.live()[0].Status.Phase, n.all()[1].Status.Reason = "Failed", "Terminated"
	n.decide()
	n.advance(time.Minute)
	wantSame(n, "failures", served[*batchv1.Job](n).Status.Failed, 0)
	n.exit(n.live()[0], 2)
	n.wantJob("Failed PodFailurePolicy")
}

func TestIndexes(t *testing.T) {
	const spec = "completionMode: Indexed, completions: 4, parallelism: 2"
	n := job(t, "Job", spec+", backoffLimitPerIndex: 1")
	n.exit(n.live()[0], 1)
	n.wantPods("x-1:a x-2:a")
	for len(n.live()) > 0 {
		n.exit(n.live()[0], 0)
	}
	n.advance(10 * time.Second)
	wantSame(n, "earlier failures", n.live()[0].Annotations[batchv1.JobIndexFailureCountAnnotation], "1")
	n.exit(n.live()[0], 1)
	n.wantJob("Failed FailedIndexes")
	status := served[*batchv1.Job](n).Status
	wantSame(n, "indexes", status.CompletedIndexes+" and "+*status.FailedIndexes, "1-3 and 0")

	n = job(t, "Job", spec+", successPolicy: {rules: [{succeededIndexes: '0'}]}")
	n.exit(n.live()[0], 0)
	n.wantJob("SuccessCriteriaMet SuccessPolicy")
	n.finishStops()
	n.wantJob("Complete SuccessPolicy")
}

func TestSuspensionRestartsTheDeadline(t *testing.T) {
	n := job(t, "Job", "activeDeadlineSeconds: 60")
	n.advance(50 * time.Second)
	n.apply("Job", "a", "activeDeadlineSeconds: 60, suspend: true")
	n.wantPods("")
	n.finishStops()
	n.advance(time.Hour)
	n.apply("Job", "a", "activeDeadlineSeconds: 60")
	n.advance(59 * time.Second)
	n.wantPods("a")
	wantSame(n, "failures", served[*batchv1.Job](n).Status.Failed, 0)
	n.advance(time.Second)
	n.wantJob("FailureTarget DeadlineExceeded")
	n.finishStops()
	wantSame(n, "failures, with the pod that was cut short", served[*batchv1.Job](n).Status.Failed, 1)
}

func TestJobWithNoLabelsHasItsTemplates(t *testing.T) {
	n := job(t, "Job", "")
	wantSame(n, "label", served[*batchv1.Job](n).Labels["app"], "x")
}

func TestOnlyAChangeRunsAJobAgain(t *testing.T) {
	n := job(t, "Job", "")
	n.exit(n.live()[0], 0)
	n.apply("Job", "a", "ttlSecondsAfterFinished: 5, backoffLimit: 6")
	n.advance(5 * time.Second)
	n.finishStops()
	wantSame(n, "pods", len(n.all()), 0)
	n.reboot(time.Hour)
	n.wantJob("Complete CompletionsReached")
	n.apply("Job", "b", "")
	n.wantPods("b")
	n.apply("Job", "c", "")
	n.wantPods("") // until the other has stopped
	n.finishStops()
	n.wantPods("c")
}

// work lets time go by, with every pod succeeding within a minute, and returns how many did.
func (n *node) work(d time.Duration) (runs int) {
	for ; d > 0; d -= time.Minute {
		n.advance(time.Minute)
		for _, pod := range n.live() {
			n.exit(pod, 0)
			runs++
		}
		n.finishStops()
	}
	return runs
}

func TestNoSlotRunsTwice(t *testing.T) {
	n := job(t, "CronJob", "schedule: '*/4 * * * *', timeZone: UTC")
	wantSame(n, "runs", n.work(20*time.Minute), 5)
	wantSame(n, "Jobs in the history", len(n.out.APIObjects)-1, 3)
	n.reboot(-8 * time.Minute)
	wantSame(n, "runs after a step back", n.work(12*time.Minute), 1)
	const years = 20 * 365 * 24 * time.Hour
	n.reboot(-years) // a machine with no battery
	n.reboot(years)
	wantSame(n, "runs once its clock is right again", n.work(2*time.Minute), 0)
}

func TestMissedSlotRunsOnceWithinItsDeadline(t *testing.T) {
	for deadline, want := range map[int]int{3600: 1, 600: 0} {
		n := job(t, "CronJob", fmt.Sprintf("schedule: '@daily', timeZone: UTC, startingDeadlineSeconds: %d", deadline))
		n.reboot(10*24*time.Hour + 30*time.Minute)
		wantSame(n, "runs", n.work(time.Hour), want)
		wantSame(n, "warnings", n.count("MissSchedule"), 1-want)
	}
}

func TestConcurrencyPolicies(t *testing.T) {
	for policy, want := range map[string][2]string{"Allow": {"a a a", "a a a"}, "Forbid": {"a", "a"}, "Replace": {"", "a"}} {
		n := job(t, "CronJob", "schedule: '* * * * *', concurrencyPolicy: "+policy)
		n.advance(3 * time.Minute)
		n.wantPods(want[0])
		n.finishStops()
		n.wantPods(want[1])
	}
}

func TestEditEndsJobsThatNeverStarted(t *testing.T) {
	waiting := func(reason string) v1.ContainerStatus {
		return v1.ContainerStatus{State: v1.ContainerState{Waiting: &v1.ContainerStateWaiting{Reason: reason}}}
	}
	running := v1.ContainerStatus{State: v1.ContainerState{Running: &v1.ContainerStateRunning{}}}
	ended := v1.ContainerStatus{State: v1.ContainerState{Terminated: &v1.ContainerStateTerminated{}}}
	for name, c := range map[string]struct {
		containers []v1.ContainerStatus
		want       string
	}{
		"not admitted":             {nil, "b"},
		"no image":                 {[]v1.ContainerStatus{waiting("ImagePullBackOff")}, "b"},
		"no Secret":                {[]v1.ContainerStatus{waiting("CreateContainerConfigError")}, "b"},
		"no image after its setup": {[]v1.ContainerStatus{ended, waiting("ErrImagePull")}, "b"},
		"at work":                  {[]v1.ContainerStatus{running}, "a"},
		"just past its setup":      {[]v1.ContainerStatus{ended, waiting("PodInitializing")}, "a"},
	} {
		t.Run(name, func(t *testing.T) {
			const spec = "schedule: '* * * * *', concurrencyPolicy: Forbid"
			n := job(t, "CronJob", spec)
			n.advance(3 * time.Minute)
			n.live()[0].Status.ContainerStatuses = c.containers
			n.apply("CronJob", "a", spec+", failedJobsHistoryLimit: 2")
			n.wantPods("a")
			n.apply("CronJob", "b", spec)
			n.finishStops()
			n.wantPods(c.want)
		})
	}
}

func TestDeleteJob(t *testing.T) {
	remove := func(n *node) {
		n.updateRecord(func(r *rules.Record) {
			wantSame(n, "deleted", r.DeleteJob(r.Jobs[0].UID, n.now.Wall, n.newUID()), true)
		})
		n.decide()
		n.wantPods("")
		n.finishStops()
	}
	n := job(t, "CronJob", "schedule: '* * * * *', concurrencyPolicy: Forbid")
	n.advance(3 * time.Minute)
	remove(n)
	n.wantPods("a")

	n = job(t, "Job", "")
	remove(n)
	n.reboot(time.Hour)
	n.wantPods("")
	n.wantJob("Failed Deleted")
	n.apply("Job", "b", "")
	n.wantPods("b")
}

func TestStoppedCronJobWaits(t *testing.T) {
	n := job(t, "CronJob", "schedule: '0 * * * *', timeZone: UTC")
	n.stopped = true
	wantSame(n, "runs while stopped", n.work(150*time.Minute), 0)
	n.stopped = false
	n.decide()
	n.wantPods("a")
}

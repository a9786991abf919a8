package rules_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"pgregory.net/rapid"

	"podherd/agent/internal/source/workloads/rules"
)

func rolling(replicas int, surge, unavailable string) string {
	return fmt.Sprintf("replicas: %d, strategy: {rollingUpdate: {maxSurge: %s, maxUnavailable: %s}}", replicas, surge, unavailable)
}

func deployed(t tester, spec string) *node {
	n := newNode(t)
	n.apply("Deployment", "a", spec)
	n.settle()
	return n
}

func (n *node) wantProgress(reason string) {
	n.Helper()
	wantSame(n, "Progressing", served[*appsv1.Deployment](n).Status.Conditions[1].Reason, reason)
}

func (n *node) wantSizes(want string) {
	n.Helper()
	var got []string
	for _, object := range n.out.APIObjects[1:] {
		set, _ := object.(*appsv1.ReplicaSet)
		got = append(got, fmt.Sprint(set.Spec.Template.Spec.Containers[0].Image, *set.Spec.Replicas))
	}
	wantSame(n, "sets", strings.Join(got, " "), want)
}

func TestRolloutBeginsAsKubernetesCounts(t *testing.T) {
	for spec, want := range map[string]string{
		"replicas: 1":           "a1 b1",
		"replicas: 3":           "a3 b1",
		"replicas: 4":           "a3 b2",
		"replicas: 10":          "a8 b5",
		rolling(1, "2", "1"):    "a0 b1",
		rolling(3, "0", "10%"):  "a2 b1",
		rolling(3, "100%", "0"): "a3 b3",
	} {
		n := deployed(t, spec)
		n.apply("Deployment", "b", spec)
		n.wantSizes(want)
	}
}

func TestRollingUpdate(t *testing.T) {
	spec := rolling(2, "1", "0") + ", minReadySeconds: 5"
	n := deployed(t, spec)
	n.advance(time.Minute)
	n.wantProgress("NewReplicaSetAvailable")
	n.apply("Deployment", "b", spec)
	n.ready(n.live()...)
	n.advance(4 * time.Second)
	n.wantPods("a+ a+ b+")
	n.advance(2 * time.Second)
	n.wantPods("a+ b+ b")
	n.apply("Deployment", "a", spec) // back, in mid-rollout
	n.wantPods("a+ b+ a")
	wantSame(n, "revision", served[*appsv1.Deployment](n).Annotations["deployment.kubernetes.io/revision"], "3")
}

func TestBadVersionLeavesTheOldServing(t *testing.T) {
	n := deployed(t, "replicas: 4")
	n.apply("Deployment", "b", "replicas: 4")
	n.now.Wall = n.now.Wall.Add(time.Hour) // a step of the clock is no time
	n.advance(599 * time.Second)
	n.wantProgress("ReplicaSetUpdated")
	n.advance(time.Second)
	n.wantProgress("ProgressDeadlineExceeded")
	n.reboot(time.Hour)
	n.wantPods("a a a b b")
	n.settle() // it can still finish
	n.wantProgress("NewReplicaSetAvailable")
}

func TestScalingInMidRolloutIsProportional(t *testing.T) {
	n := deployed(t, rolling(10, "3", "2"))
	n.apply("Deployment", "b", rolling(10, "3", "2"))
	n.wantSizes("a8 b5")
	n.apply("Deployment", "b", rolling(15, "3", "2"))
	n.wantSizes("a11 b7")
	n.apply("Deployment", "b", rolling(0, "3", "2"))
	n.wantSizes("a0 b0")
}

func TestPauseHoldsTheTemplateAndNotTheSize(t *testing.T) {
	n := deployed(t, "")
	n.apply("Deployment", "b", "paused: true, replicas: 2")
	n.advance(time.Hour)
	n.wantPods("a+ a")
	n.wantProgress("DeploymentPaused")
	n.apply("Deployment", "b", "replicas: 2")
	n.settle()
	n.wantPods("b+ b+")
}

func TestStoppedDeploymentLeavesItsRecordAlone(t *testing.T) {
	n := deployed(t, "")
	n.stopped = true
	n.decide()
	before := string(n.saved)
	n.advance(time.Hour)
	n.decide()
	wantSame(n, "record", string(n.saved), before)
	n.stopped = false
	n.decide()
	n.wantProgress("NewReplicaSetAvailable")
}

func TestRecreateNeverOverlaps(t *testing.T) {
	const spec = "strategy: {type: Recreate}, revisionHistoryLimit: 1"
	n := deployed(t, spec)
	for _, image := range []string{"b", "c"} {
		n.apply("Deployment", image, spec)
		n.wantPods("")
		n.finishStops()
		n.wantPods(image)
	}
	n.wantSizes("b0 c1")
}

func TestOnlyATemplateChangeRolls(t *testing.T) {
	n := deployed(t, "")
	n.apply("Deployment", "'a', imagePullPolicy: Always", "progressDeadlineSeconds: 60")
	n.wantPods("a+")
	n.updateRecord(func(r *rules.Record) { r.RestartedAt = "now" })
	n.decide()
	n.wantPods("a+ a")
}

func TestDeletedAndFailedPodsAreReplaced(t *testing.T) {
	n := deployed(t, "replicas: 2")
	n.live()[0].DeletionTimestamp = &metav1.Time{}
	n.exit(n.live()[0], 1)
	n.wantPods("a") // the one that failed at once waits a little
	n.advance(10 * time.Second)
	n.wantPods("a a")
}

func TestScalingDownKeepsReadyAndOlderPods(t *testing.T) {
	n := newNode(t)
	n.apply("Deployment", "a", "replicas: 3")
	oldest := n.live()[1]
	n.ready(oldest)
	n.advance(time.Hour)
	n.ready(n.live()[0])
	n.apply("Deployment", "a", "replicas: 2")
	n.wantPods("a+ a+")
	n.apply("Deployment", "a", "replicas: 1")
	wantSame(n, "the pod that stays", n.live()[0], oldest)
}

func TestHazardsAreEvents(t *testing.T) {
	n := deployed(t, rolling(1, "1", "1"))
	wantSame(n, "warnings of dropped traffic", n.count("RolloutDropsTraffic"), 1)
	wantSame(n, "warnings of no probe", n.count("RolloutWithoutReadinessProbe"), 1)
}

func TestBoundsAlwaysHold(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		replicas, surge := rapid.IntRange(1, 8).Draw(t, "replicas"), rapid.IntRange(0, 4).Draw(t, "surge")
		unavailable := rapid.IntRange(max(0, 1-surge), 4).Draw(t, "unavailable")
		spec, image := rolling(replicas, fmt.Sprint(surge), fmt.Sprint(unavailable)), "a"
		n := deployed(t, spec)
		serving := func() int { return len(slices.DeleteFunc(n.live(), func(pod *v1.Pod) bool { return !isReady(pod) })) }
		some := func() *v1.Pod { return n.live()[rapid.IntRange(0, len(n.live())-1).Draw(t, "pod")] }
		// after checks the decisions that follow a change which the Deployment did not make.
		after := func(change, decide func()) func(*rapid.T) {
			return func(t *rapid.T) {
				change()
				before := serving()
				decide()
				if now := serving(); now < min(before, replicas-unavailable) || len(n.live()) > replicas+surge {
					t.Fatalf("%d pods, and %d serving after %d", len(n.live()), now, before)
				}
			}
		}
		t.Repeat(map[string]func(*rapid.T){
			"edit":    after(func() { image = rapid.SampledFrom([]string{"a", "b", "c"}).Draw(t, "image") }, func() { n.apply("Deployment", image, spec) }),
			"ready":   after(func() {}, func() { n.ready(some()) }),
			"unready": after(func() { some().Status.Conditions = nil }, n.decide),
			"delete":  after(func() { some().DeletionTimestamp = &metav1.Time{} }, n.decide),
			"stops":   after(func() {}, n.finishStops),
			"time":    after(func() {}, func() { n.advance(7 * time.Minute) }),
			"scale": func(t *rapid.T) {
				replicas = rapid.IntRange(1, 8).Draw(t, "replicas")
				spec = rolling(replicas, fmt.Sprint(surge), fmt.Sprint(unavailable))
				n.apply("Deployment", image, spec)
			},
		})
		n.settle()
		n.wantPods(strings.TrimSpace(strings.Repeat(image+"+ ", replicas)))
		n.wantProgress("NewReplicaSetAvailable")
	})
}

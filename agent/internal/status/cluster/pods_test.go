package cluster

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"podherd/agent/internal/desired"
)

// running binds a pod to the node, and forgets its start.
func (w *podWorld) running(name, spec, container string) {
	w.then(func() { w.put(parsePod(w.t, name, spec, container)) })
	w.locked(func() { w.writes, w.starts = nil, nil })
}

func TestAPodsLifeTakesThreeRequests(t *testing.T) {
	for _, finalizers := range [][]string{nil, {"keep"}} {
		podStory(t, func(w *podWorld) {
			pod := parsePod(t, "web", "", "")
			pod.Finalizers = finalizers
			w.then(func() { w.put(pod) })
			time.Sleep(time.Hour)
			w.then(func() { w.beginDeletion("web") })
			w.want(&w.writes, "web Running ready=true", "web Succeeded ready=false", "delete web")
		})
	}
}

func TestOverwrittenStatusIsWrittenAgain(t *testing.T) {
	podStory(t, func(w *podWorld) {
		w.running("web", "", "")
		w.then(func() {
			pod := w.pods["web"]
			pod.Status.Conditions[conditionIndex(pod.Status.Conditions, v1.PodReady)].Status = v1.ConditionFalse
			pod.Status.Conditions = append(pod.Status.Conditions, v1.PodCondition{Type: v1.DisruptionTarget, Status: v1.ConditionTrue})
			w.put(pod)
		})
		w.want(&w.writes, "web Running ready=true")
		w.locked(func() {
			if !isTrue(w.pods["web"].Status, v1.DisruptionTarget) {
				t.Error("another writer's condition is gone")
			}
		})
	})
}

func TestThePhaseIsFinalOnlyOnceNothingRuns(t *testing.T) {
	podStory(t, func(w *podWorld) {
		w.wantFiles(parsePod(t, "web", "activeDeadlineSeconds: 40", "")) // a file pod fails before its stop
		time.Sleep(time.Minute)
		w.want(&w.writes, "create web-box", "web-box Running ready=true", "web-box Running ready=false", "web-box Failed ready=false DeadlineExceeded")
	})
}

func TestAFinalPhaseAtTheAPIServerEndsAPod(t *testing.T) {
	podStory(t, func(w *podWorld) {
		w.running("web", "", "")
		w.then(func() { w.pods["web"].Status.Phase = v1.PodFailed; w.put(w.pods["web"]) })
		w.want(&w.writes, "web Failed ready=false")
		w.want(&w.starts)
	})
}

func TestALongOutageRestartsNoPod(t *testing.T) {
	podStory(t, func(w *podWorld) {
		w.running("steady", "", "")
		w.running("frail", "", "")
		w.running("probed", "", "readinessProbe: {exec: {command: [check]}, periodSeconds: 1}")
		w.then(func() { w.setAway(true) })
		w.then(func() { close(w.exitOf("frail", 0)) })
		w.want(&w.starts, "frail")
		w.stopAgent()
		w.startAgent()
		w.then(func() { w.unready = true; close(w.exitOf("frail", 1)) })
		w.want(&w.starts, "frail")
		time.Sleep(10 * time.Minute)

		w.then(func() { w.setAway(false) })
		w.want(&w.starts)
		w.locked(func() {
			if frail := w.pods["frail"].Status.ContainerStatuses[0]; frail.RestartCount != 2 || isTrue(w.pods["probed"].Status, v1.PodReady) || len(w.writes) != 2 {
				t.Errorf("%d restarts are reported, by %q", frail.RestartCount, w.writes)
			}
		})
	})
}

func TestAStopThatEndsDuringAnOutageKeepsItsResult(t *testing.T) {
	podStory(t, func(w *podWorld) {
		w.running("web", "", "")
		w.locked(func() { w.beginDeletion("web") })
		time.Sleep(300 * time.Millisecond)
		w.locked(func() { w.setAway(true) })
		for range 3 { // during the stop, and after it
			w.stopAgent()
			w.startAgent()
			time.Sleep(time.Minute)
		}
		w.then(func() { w.setAway(false) })
		w.want(&w.writes, "web Succeeded ready=false", "delete web")
		w.locked(func() {
			if len(w.saved) > 0 {
				t.Error("its state is still there")
			}
		})
	})
}

func TestAPodThatFinishesAndIsDeletedDuringAnOutageKeepsItsResult(t *testing.T) {
	podStory(t, func(w *podWorld) {
		w.running("job", "restartPolicy: Never", "")
		w.then(func() { w.setAway(true) })
		w.then(func() { close(w.exitOf("job", 0)); w.beginDeletion("job") })
		w.then(func() { w.setAway(false) })
		w.want(&w.writes, "job Succeeded ready=false", "delete job")
	})
}

func TestADeletedPodThatTheNodeHasNoRecordOfFails(t *testing.T) {
	podStory(t, func(w *podWorld) {
		w.running("web", "", "")
		w.stopAgent()
		w.locked(func() { clear(w.saved); w.beginDeletion("web") })
		w.startAgent()
		time.Sleep(time.Minute)
		w.want(&w.writes, "web Failed ready=false", "delete web")
		w.want(&w.starts)
	})
}

func TestANameThatReturnsWhileTheAgentIsDown(t *testing.T) {
	podStory(t, func(w *podWorld) {
		w.running("web", "", "")
		w.stopAgent()
		successor := parsePod(t, "web", "", "")
		successor.UID = "successor"
		w.locked(func() { w.put(successor) })
		w.startAgent()
		time.Sleep(time.Minute)
		w.want(&w.complaints, "NameTaken successor")
		w.want(&w.writes, "web Running ready=true")
		w.want(&w.starts, "web")
	})
}

func TestAMirrorFollowsItsPod(t *testing.T) {
	podStory(t, func(w *podWorld) {
		renewed := []string{"delete web-box", "create web-box", "web-box Running ready=true"}
		pod := parsePod(t, "web", "", "")
		w.wantFiles(pod)
		w.want(&w.writes, renewed[1:]...)
		w.then(func() { w.beginDeletion("web-box") })
		w.want(&w.writes, renewed...)
		w.then(func() { w.pods["web-box"].Generation = 2; w.put(w.pods["web-box"]) })
		w.want(&w.writes, renewed...)

		w.stopAgent()
		w.startAgent()
		w.wantFiles(pod)
		w.want(&w.writes)
		namesake := parsePod(t, "web", "", "")
		namesake.UID = "other"
		w.then(func() { w.put(namesake) })
		w.locked(func() {
			if reason := w.pods["web"].Status.Reason; reason != "NameTaken" {
				t.Errorf("the cluster's pod has the reason %q", reason)
			}
			w.writes = nil
		})
		w.want(&w.starts, "web")

		w.stopAgent()
		w.locked(func() { clear(w.saved); w.publish("DELETED", w.pods["web"]) })
		w.startAgent()
		time.Sleep(time.Minute)
		w.want(&w.writes, "delete web-box")
	})
}

func TestARefusedMirrorIsReportedAndTriedAgain(t *testing.T) {
	podStory(t, func(w *podWorld) {
		w.locked(func() { w.noMirrors = true })
		w.wantFiles(parsePod(t, "web", "", ""))
		w.event("web", "Started", "a", 1)
		w.want(&w.complaints, "FailedCreateMirror")
		w.then(func() { w.noMirrors = false })
		w.want(&w.writes, "create web-box", "web-box Running ready=true", "event web-box mirror0 Started 1")
	})
}

func TestAMirrorRefersToNothing(t *testing.T) {
	const tolerations = "nodeName: box, tolerations: [{operator: Exists, effect: NoExecute}], "
	pod := parsePod(t, "web", `serviceAccountName: a, imagePullSecrets: [{name: a}], priorityClassName: a, priority: 5, runtimeClassName: a, overhead: {cpu: 1, memory: 1},
		volumes: [{name: a, secret: {secretName: a}}, {name: b, emptyDir: {}}, {name: c, persistentVolumeClaim: {claimName: a}}]`,
		`envFrom: [{configMapRef: {name: a}}], env: [{name: A, valueFrom: {secretKeyRef: {name: a, key: a}}}, {name: B, value: b}],
		volumeMounts: [{name: a, mountPath: /a}, {name: b, mountPath: /b}], resources: {limits: {cpu: 1}}`)
	want := parsePod(t, "web", tolerations+"volumes: [{name: b, emptyDir: {}}]",
		"env: [{name: B, value: b}], volumeMounts: [{name: b, mountPath: /b}], resources: {limits: {cpu: 2}, requests: {memory: 1}}")
	if diff := cmp.Diff(want.Spec, mirrorOf(pod, &v1.Node{ObjectMeta: metav1.ObjectMeta{Name: "box"}}).Spec); diff != "" {
		t.Error(diff)
	}
}

func TestAJobsPodTakesThreeRequests(t *testing.T) {
	podStory(t, func(w *podWorld) {
		w.then(func() { w.put(parsePod(t, "job", "restartPolicy: Never", "")) })
		w.then(func() { close(w.exitOf("job", 0)) })
		w.then(func() { w.pods["job"].Generation++; w.beginDeletion("job") })
		w.want(&w.writes, "job Running ready=true", "job Succeeded ready=false", "delete job")
	})
}

func TestARejectionTakesBackThePendingStatus(t *testing.T) {
	remote := parsePod(t, "web", "", "")
	remote.Status.Conditions = []v1.PodCondition{{Type: v1.PodScheduled}, {Type: v1.PodReady}}
	remote.Status.ContainerStatuses = []v1.ContainerStatus{{Name: "main", State: v1.ContainerState{Waiting: &v1.ContainerStateWaiting{}}}}
	local := remote.DeepCopy()
	local.Status.Phase, local.Status.Reason = v1.PodFailed, "OutOfcpu"
	got := mergeStatus(desired.Observed{Pod: local, Idle: true}, remote)
	want := v1.PodStatus{Phase: v1.PodFailed, Reason: "OutOfcpu", StartTime: got.StartTime, Conditions: remote.Status.Conditions[:1]}
	if diff := cmp.Diff(want, got); diff != "" || got.StartTime == nil {
		t.Errorf("start time %v\n%s", got.StartTime, diff)
	}
}

func TestAFinalPhaseEndsTheContainersThatWereDue(t *testing.T) {
	waiting := v1.ContainerState{Waiting: &v1.ContainerStateWaiting{}}
	for _, c := range []struct {
		phase       v1.PodPhase
		init        v1.ContainerState
		initialized v1.ConditionStatus
		want        string
	}{
		{v1.PodPending, waiting, v1.ConditionFalse, "[waiting waiting]"},
		{v1.PodFailed, waiting, v1.ConditionFalse, "[137 waiting]"},
		{v1.PodFailed, v1.ContainerState{Terminated: &v1.ContainerStateTerminated{ExitCode: 1}}, v1.ConditionFalse, "[1 waiting]"},
		{v1.PodFailed, v1.ContainerState{Terminated: &v1.ContainerStateTerminated{}}, v1.ConditionTrue, "[0 137]"},
	} {
		remote := parsePod(t, "web", "initContainers: [{name: setup}]", "")
		local := remote.DeepCopy()
		local.Status = v1.PodStatus{
			Phase: c.phase, Conditions: []v1.PodCondition{{Type: v1.PodInitialized, Status: c.initialized}},
			InitContainerStatuses: []v1.ContainerStatus{{Name: "setup", State: c.init}}, ContainerStatuses: []v1.ContainerStatus{{Name: "main", State: waiting}},
		}
		var got []string
		for _, status := range allContainers(mergeStatus(desired.Observed{Pod: local, Idle: true}, remote)) {
			if exit := status.State.Terminated; exit != nil {
				got = append(got, fmt.Sprint(exit.ExitCode))
			} else {
				got = append(got, "waiting")
			}
		}
		if fmt.Sprint(got) != c.want || hasRun(local.Status.ContainerStatuses[0]) {
			t.Errorf("got %v, want %s; the node's own status is %v", got, c.want, local.Status)
		}
	}
}

func TestAContainerThatMayNotRunAgainStaysTerminated(t *testing.T) {
	for policy, want := range map[string]bool{"OnFailure": true, "Always": false} {
		remote := parsePod(t, "web", "initContainers: [{name: setup}], restartPolicy: "+policy, "")
		local := remote.DeepCopy()
		remote.Status.InitContainerStatuses = []v1.ContainerStatus{{Name: "setup", State: v1.ContainerState{Terminated: &v1.ContainerStateTerminated{}}}}
		local.Status.InitContainerStatuses = []v1.ContainerStatus{{Name: "setup", State: v1.ContainerState{Running: &v1.ContainerStateRunning{}}}}
		if got := mergeStatus(desired.Observed{Pod: local}, remote).InitContainerStatuses[0].State.Terminated != nil; got != want {
			t.Errorf("%s: terminated is %v", policy, got)
		}
	}
}

func (w *podWorld) event(pod, reason, name string, count int32) {
	w.events.Add(&v1.Event{
		ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name}, Reason: reason, Count: count,
		InvolvedObject: v1.ObjectReference{Kind: "Pod", Namespace: "default", Name: pod, UID: types.UID(pod)},
	})
}

func TestRepeatedEventsArePatchedAtABoundedRate(t *testing.T) {
	podStory(t, func(w *podWorld) {
		w.event("web", "Ready", "local", 1)
		for count := range int32(60) {
			w.event("web", "Unhealthy", "a", count+1)
			time.Sleep(time.Second)
		}
		w.event("web", "Killing", "b", 1)
		time.Sleep(topicPeriod)
		want := []string{"event web web Unhealthy 1"}
		for count := 2; count <= topicBurst; count++ {
			want = append(want, fmt.Sprint("repeat Unhealthy ", count))
		}
		w.want(&w.writes, append(want, "event web web Killing 1", "repeat Unhealthy 60")...)
	})
}

func TestEventsWaitForTheAPIServerWithinABound(t *testing.T) {
	podStory(t, func(w *podWorld) {
		w.then(func() { w.setAway(true) })
		for i := range maxUnsent + 5 {
			w.event(fmt.Sprint("pod", i), "Started", fmt.Sprint(i), 2)
		}
		time.Sleep(10 * time.Minute)
		w.then(func() { w.setAway(false) })
		time.Sleep(time.Minute)
		w.locked(func() {
			if len(w.writes) != maxUnsent || w.writes[0] != "event pod5 pod5 Started 2" {
				t.Errorf("%d were sent", len(w.writes))
			}
			w.writes = nil
		})
		w.event("web", "Killing", "last", 1)
		w.stopAgent()
		w.want(&w.writes, "event web web Killing 1")
	})
}

func TestAReconnectionGoesInOrderAndAnOutageWritesNothing(t *testing.T) {
	podStory(t, func(w *podWorld) {
		w.locked(w.editSecret)
		w.running("web", usesObjects, "")
		w.then(func() { w.setAway(true) })
		w.then(func() { close(w.exitOf("web", 0)) })
		writes := w.disk.Writes()
		if time.Sleep(time.Hour); w.disk.Writes() != writes {
			t.Errorf("%d writes in an idle hour", w.disk.Writes()-writes)
		}
		w.then(func() { w.requests = nil; w.setAway(false) })
		w.locked(func() { slices.Sort(w.requests[1:min(4, len(w.requests))]) })
		w.want(&w.requests, "GET pods", "GET secrets", "GET services", "POST token", "PATCH status")
	})
}

func TestAnOlderListIsBelievedOnlyAfterARestore(t *testing.T) {
	podStory(t, func(w *podWorld) {
		wantPodsAfter := func(wait time.Duration, want int) {
			time.Sleep(wait)
			w.locked(func() {
				if len(w.saved) != want {
					t.Errorf("after %v the node has %d pods", time.Since(w.began), len(w.saved))
				}
			})
		}
		var backup *v1.PodList
		w.locked(func() { w.editSecret(); backup = w.podList() })
		for range 20 { // more writes than the restored cluster will see
			w.locked(w.editSecret)
		}
		w.running("web", "", "")
		w.then(func() { w.setAway(true) })
		w.then(func() { w.lagging = backup; w.setAway(false) })
		wantPodsAfter(time.Hour, 1)
		w.then(func() { w.lagging, w.changes, w.version = nil, w.changes[:1], 1; clear(w.pods) })
		wantPodsAfter(time.Minute, 0)
	})
}

package api

import (
	"fmt"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

type statuses = []v1.ContainerStatus

var now = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

func running(name string, ready bool) v1.ContainerStatus {
	return v1.ContainerStatus{Name: name, Ready: ready, Started: new(true), State: v1.ContainerState{Running: &v1.ContainerStateRunning{}}}
}

func starting(name string) v1.ContainerStatus {
	c := running(name, false)
	c.Started = new(false)
	return c
}

func waiting(name, reason string) v1.ContainerStatus {
	return v1.ContainerStatus{Name: name, State: v1.ContainerState{Waiting: &v1.ContainerStateWaiting{Reason: reason}}}
}

func ended(name, reason string, code, signal int32) v1.ContainerStatus {
	return v1.ContainerStatus{Name: name, State: v1.ContainerState{Terminated: &v1.ContainerStateTerminated{Reason: reason, ExitCode: code, Signal: signal}}}
}

func restarted(c v1.ContainerStatus, count int32, ago time.Duration) v1.ContainerStatus {
	c.RestartCount = count
	c.LastTerminationState.Terminated = &v1.ContainerStateTerminated{FinishedAt: metav1.NewTime(now.Add(-ago))}
	return c
}

// podWith makes the spec from the statuses. The init container "side" is a sidecar.
func podWith(name string, inits, apps statuses) *v1.Pod {
	pod := &v1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: name}}
	pod.Status = v1.PodStatus{Phase: v1.PodRunning, InitContainerStatuses: inits, ContainerStatuses: apps}
	for _, c := range inits {
		spec := v1.Container{Name: c.Name}
		if c.Name == "side" {
			spec.RestartPolicy = new(v1.ContainerRestartPolicyAlways)
		}
		pod.Spec.InitContainers = append(pod.Spec.InitContainers, spec)
	}
	for _, c := range apps {
		pod.Spec.Containers = append(pod.Spec.Containers, v1.Container{Name: c.Name})
	}
	return pod
}

func TestPodColumns(t *testing.T) {
	done, notYet, up := ended("init", "Completed", 0, 0), statuses{waiting("a", "PodInitializing")}, statuses{running("a", true)}
	finished := ended("a", "Completed", 0, 0)
	for _, tc := range []struct {
		want        string
		inits, apps statuses
		holds       v1.PodConditionType
		phase       v1.PodPhase
		reason      string
		deleted     bool
	}{
		{want: "1/1 Running 0", apps: up},
		{want: "0/1 Running 0", apps: statuses{running("a", false)}},
		{want: "0/0 Drained 0", reason: "Drained"},
		{want: "0/2 Init:0/2 0", inits: statuses{starting("init"), waiting("side", "PodInitializing")}, apps: notYet},
		{want: "0/2 Init:1/2 0", inits: statuses{done, starting("side")}, apps: notYet},
		{want: "1/2 Init:1/2 0", inits: statuses{running("side", true), waiting("init", "PodInitializing")}, apps: notYet},
		{want: "0/1 Init:Error 0", inits: statuses{ended("init", "Error", 1, 0)}, apps: notYet},
		{want: "0/1 Init:Signal:9 0", inits: statuses{ended("init", "", 137, 9)}, apps: notYet},
		{want: "0/1 Init:ExitCode:3 0", inits: statuses{ended("init", "", 3, 0)}, apps: notYet},
		{want: "0/1 Init:CrashLoopBackOff 2 (5s ago)", inits: statuses{restarted(waiting("init", "CrashLoopBackOff"), 2, 5*time.Second)}, apps: notYet},
		{want: "0/1 PodInitializing 0", inits: statuses{done}, apps: notYet},
		{want: "1/2 Init:CrashLoopBackOff 0", inits: statuses{waiting("side", "CrashLoopBackOff")}, apps: up, holds: v1.PodInitialized},
		{want: "0/2 ErrImagePull 0", apps: statuses{waiting("a", "ErrImagePull"), ended("b", "OOMKilled", 137, 0)}},
		{want: "0/1 Signal:15 0", apps: statuses{ended("a", "", 143, 15)}},
		{want: "0/1 Completed 0", apps: statuses{finished}},
		{want: "1/2 Running 0", apps: statuses{finished, running("b", true)}, holds: v1.PodReady},
		{want: "1/2 NotReady 0", apps: statuses{finished, running("b", true)}},
		{want: "0/3 Error 0", apps: statuses{finished, ended("b", "Error", 1, 0), ended("c", "OOMKilled", 137, 0)}},
		{want: "1/1 Terminating 0", apps: up, deleted: true},
		{want: "0/1 Completed 0", apps: statuses{finished}, deleted: true, phase: v1.PodSucceeded},
		{
			want:  "2/2 Running 3 (3m31s ago)", // a finished init container's restarts no longer count
			inits: statuses{restarted(done, 7, time.Second), restarted(running("side", true), 1, 211*time.Second)},
			apps:  statuses{restarted(running("a", true), 2, time.Hour)},
		},
	} {
		pod := podWith("web", tc.inits, tc.apps)
		pod.Status.Reason = tc.reason
		pod.Status.Conditions = []v1.PodCondition{{Type: tc.holds, Status: v1.ConditionTrue}}
		if tc.phase != "" {
			pod.Status.Phase = tc.phase
		}
		if tc.deleted {
			pod.DeletionTimestamp = &metav1.Time{Time: now}
		}
		cells := podCells(pod, now)
		if got := fmt.Sprintf("%s %s %s", cells[1], cells[2], cells[3]); got != tc.want {
			t.Errorf("got %q, want %q", got, tc.want)
		}
	}
}

func TestWidePodColumns(t *testing.T) {
	pod := podWith("web", nil, nil)
	pod.CreationTimestamp = metav1.NewTime(now.Add(-72 * time.Hour))
	pod.Status.PodIP, pod.Spec.NodeName = "10.86.0.2", "edge"
	pod.Spec.ReadinessGates = []v1.PodReadinessGate{{ConditionType: "a"}, {ConditionType: "b"}}
	pod.Status.Conditions = []v1.PodCondition{{Type: "a", Status: v1.ConditionTrue}, {Type: "b", Status: v1.ConditionFalse}}
	if got, want := fmt.Sprintf("%s", podCells(pod, now)[4:]), "[3d 10.86.0.2 edge <none> 1/2]"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestAWaitIsNotShownAsContainerCreating(t *testing.T) {
	fails := func(kind v1.PodConditionType, reason string) []v1.PodCondition {
		return []v1.PodCondition{{Type: kind, Status: v1.ConditionFalse, Reason: reason}}
	}
	for want, status := range map[string]v1.PodStatus{
		"HostPortTaken":     {Reason: "HostPortTaken", Conditions: fails(v1.PodScheduled, "Unschedulable")},
		"Unschedulable":     {Message: "no room", Conditions: fails(v1.PodScheduled, "Unschedulable")},
		"Pending":           {Message: "waiting for containerd"},
		"ContainerCreating": {Conditions: fails(v1.PodReadyToStartContainers, "")},
	} {
		pod := podWith("web", nil, nil)
		pod.Status = status
		pod.Status.Phase, pod.Status.ContainerStatuses = v1.PodPending, statuses{waiting("a", "ContainerCreating")}
		if got := summarise(pod).status; got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

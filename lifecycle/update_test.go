package lifecycle_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	. "podherd/lifecycle"
	"podherd/lifecycle/podspec"
)

// clusterStory is runStory for a pod from an API server.
func clusterStory(t *testing.T, spec string, play func(s *story)) {
	runStory(t, spec, func(s *story) {
		s.cfg.FromAPIServer = true
		play(s)
	})
}

func (s *story) update(when time.Duration, change func(*v1.PodSpec), conditions ...v1.PodCondition) {
	s.t.Helper()
	s.until(when)
	s.cfg.Pod = s.cfg.Pod.DeepCopy()
	change(&s.cfg.Pod.Spec)
	s.apply(Updated{Pod: s.cfg.Pod, Conditions: conditions})
	s.until(when)
}

func newImage(names ...string) func(*v1.PodSpec) {
	return func(spec *v1.PodSpec) {
		for _, name := range names {
			podspec.Container(spec, name).Image += "+"
		}
	}
}

func newLimit(name string, kind v1.ResourceName, amount string) func(*v1.PodSpec) {
	return func(spec *v1.PodSpec) {
		r := podspec.Container(spec, name).Resources
		r.Requests[kind], r.Limits[kind] = resource.MustParse(amount), resource.MustParse(amount)
	}
}

// addEphemeral puts it first, as a patch may.
func addEphemeral(name string) func(*v1.PodSpec) {
	return func(spec *v1.PodSpec) {
		spec.EphemeralContainers = slices.Insert(spec.EphemeralContainers, 0, v1.EphemeralContainer{EphemeralContainerCommon: v1.EphemeralContainerCommon{Name: name, Image: name}})
	}
}

// wantCPU checks what the first app has been allocated, and what it has.
func (s *story) wantCPU(when time.Duration, allocated, has string) {
	s.t.Helper()
	s.until(when)
	status := s.pod.Status().ContainerStatuses[0]
	s.equal("CPU", []string{s.pod.Spec().Containers[0].Resources.Limits.Cpu().String(), status.AllocatedResources.Cpu().String(), status.Resources.Limits.Cpu().String()}, []string{allocated, allocated, has})
}

func TestNewImageRestartsThatContainerAlone(t *testing.T) {
	for _, policy := range []string{"Always", "OnFailure", "Never"} {
		clusterStory(t, `{restartPolicy: `+policy+`, initContainers: [{name: setup}, {name: proxy, restartPolicy: Always}],
			containers: [{name: web, lifecycle: {preStop: {sleep: {seconds: 2}}}}, {name: worker}]}`, func(s *story) {
			s.runs["setup"] = []fakeProcess{exits(3*sec, 0)}
			s.update(1*sec, newImage("setup"))
			s.update(10*sec, newImage("web"))
			s.wantTrue("the old image while it runs", s.pod.Status().ContainerStatuses[0].Image == "web")
			s.update(20*sec, newImage("web", "proxy", "setup"))
			s.wantStatus(60*sec, "Running", "setup Completed(0) ready", "proxy running started ready restarts=1 last=Completed(0)",
				"web running started ready restarts=2 last=Completed(0)", "worker running started ready")
			s.wantTrace("term", "13s term web", "21s term proxy", "23s term web")
			s.wantTimes("start web", 3, 13, 23)
			s.wantTrue("the new image", s.pod.Status().ContainerStatuses[0].Image == "web++")
		})
	}
}

func TestNewImageEndsAPullOrABackoff(t *testing.T) {
	clusterStory(t, `containers: [{name: web}]`, func(s *story) {
		pull := step{Pull, "web"}
		s.takes[pull], s.answers[pull] = never, "ok ErrImagePull ok"
		s.runs["web"] = slices.Repeat([]fakeProcess{exits(0, 1)}, 5)
		s.until(1 * sec)
		s.takes[pull] = 0
		s.update(2*sec, newImage("web"))
		s.wantStatus(6*sec, "Pending", "web ImagePullBackOff")
		s.update(7*sec, newImage("web"))
		s.wantStatus(19*sec, "Running", "web CrashLoopBackOff restarts=2 last=Error(1)")
		s.update(20*sec, newImage("web"))
		s.until(60 * sec)
		s.wantTrace("cancel", "2s cancel Pull web")
		s.wantTimes("start web", 7, 7, 17, 20, 20, 30)
	})
}

func TestImageThatChangesDuringAStartIsNotLost(t *testing.T) {
	clusterStory(t, `containers: [{name: web}]`, func(s *story) {
		s.takes[step{Start, "web"}] = 2 * sec
		s.update(1*sec, newImage("web"))
		s.until(20 * sec)
		s.wantTimes("start web", 0, 3)
		s.wantEvents("Killing", "3s Normal Killing: Container web definition changed, will be restarted")
	})
}

func TestNewActiveDeadlineCountsFromTheStart(t *testing.T) {
	clusterStory(t, `containers: [{name: web}]`, func(s *story) {
		s.afterTerm["web"] = 5 * sec
		s.update(10*sec, func(spec *v1.PodSpec) { spec.ActiveDeadlineSeconds = new(int64(100)) })
		s.update(20*sec, func(spec *v1.PodSpec) { spec.ActiveDeadlineSeconds = new(int64(30)) })
		s.wantStatus(31*sec, "Running", "web running started ready")
		s.wantStatus(35*sec, "Failed DeadlineExceeded", "web Completed(0)")
		s.wantTimes("term web", 30)
	})
}

func TestGatesOfAnAPIServer(t *testing.T) {
	clusterStory(t, `{readinessGates: [{conditionType: lb}], containers: [{name: web}]}`, func(s *story) {
		s.update(5*sec, func(*v1.PodSpec) {}, v1.PodCondition{Type: "lb", Status: v1.ConditionTrue})
		s.wantCondition(5*sec, v1.PodReady, "True since 5s")
		s.wantCondition(5*sec, "lb", "absent")
		s.update(9*sec, func(*v1.PodSpec) {})
		s.wantCondition(9*sec, v1.PodReady, `False since 9s ReadinessGatesNotReady corresponding condition of pod readiness gate "lb" does not exist.`)
	})
}

func TestEphemeralContainersRunOnceAndDecideNothing(t *testing.T) {
	clusterStory(t, `{initContainers: [{name: proxy, restartPolicy: Always}], containers: [{name: web}]}`, func(s *story) {
		s.runs["brief"], s.afterTerm["shell"] = []fakeProcess{exits(1*sec, 3)}, 4*sec
		s.update(5*sec, addEphemeral("brief"))
		s.update(10*sec, addEphemeral("shell"))
		s.wantCondition(15*sec, v1.PodReady, "True since 0s")
		var got []string
		for _, status := range s.pod.Status().EphemeralContainerStatuses {
			got = append(got, summary(status))
		}
		s.equal("statuses", got, []string{"brief Error(3)", "shell running started"})
		s.at(20*sec, SandboxLost{})
		s.wantStatus(60*sec, "Running", "proxy running started ready restarts=1 last=Completed(0)", "web running started ready restarts=1 last=Completed(0)")
		s.wantTimes("term proxy", 20)
		s.wantTrace("start", "0s start proxy", "0s start web", "5s start brief", "10s start shell", "24s start proxy", "24s start web")
	})
	runStory(t, `{ephemeralContainers: [{name: shell}], containers: [{name: web}]}`, func(s *story) {
		s.until(10 * sec)
		s.wantTrace("start", "0s start web") // those in a file are left from an export
	})
}

const resizable = `containers: [{name: web, resizePolicy: [{resourceName: memory, restartPolicy: RestartContainer}],
	resources: {requests: {cpu: 1, memory: 1Gi}, limits: {cpu: 1, memory: 1Gi}}}]`

func TestResizeWaitsForRoomAndThenForTheCgroups(t *testing.T) {
	clusterStory(t, resizable, func(s *story) {
		s.takes[step{kind: Allocate}], s.takes[step{kind: Resize}], s.answers[step{kind: Resize}] = 10*sec, 2*sec, "busy ok"
		s.update(5*sec, newLimit("web", v1.ResourceCPU, "9"))
		s.at(6*sec, ResizeHeld{Reason: v1.PodReasonInfeasible, Message: "too much"})
		s.wantCondition(7*sec, v1.PodResizePending, "True since 6s Infeasible too much")
		s.update(10*sec, newLimit("web", v1.ResourceCPU, "2"))
		s.wantCondition(10*sec, v1.PodResizePending, "absent")
		s.at(11*sec, ResizeHeld{Reason: v1.PodReasonDeferred, Message: "no room"})
		s.wantCondition(19*sec, v1.PodResizePending, "True since 11s Deferred no room")
		s.wantCPU(19*sec, "1", "1")
		s.wantCondition(21*sec, v1.PodResizePending, "absent")
		s.wantCondition(23*sec, v1.PodResizeInProgress, "True since 20s Error no luck")
		s.wantCPU(24*sec, "2", "1")
		s.wantCPU(25*sec, "2", "2")
		s.wantCondition(25*sec, v1.PodResizeInProgress, "absent")
		s.wantTimes("start web", 0)
	})
}

func TestResizeRestartsOnlyByPolicy(t *testing.T) {
	clusterStory(t, resizable, func(s *story) {
		s.afterTerm["web"], s.takes[step{kind: Resize}] = 3*sec, 1*sec
		s.update(5*sec, newLimit("web", v1.ResourceMemory, "2Gi"))
		s.until(30 * sec)
		s.wantTrace("allocate term release resize start", "0s start web", "5s allocate", "6s term web", "10s release web", "10s resize", "11s start web")
	})
}

func TestTakenOverPodGoesOn(t *testing.T) {
	ended := func(code int32) v1.ContainerState {
		return v1.ContainerState{Terminated: &v1.ContainerStateTerminated{ExitCode: code, Reason: "Old", ContainerID: "old"}}
	}
	running := v1.ContainerStatus{RestartCount: 4, ContainerID: "new", State: v1.ContainerState{Running: &v1.ContainerStateRunning{}}}
	for i, c := range []struct {
		policy string
		was    v1.ContainerStatus
		want   []string
	}{
		{"Always", v1.ContainerStatus{}, []string{"Running", "web running started ready"}},
		{"Always", running, []string{"Running", "web running started ready restarts=5 last=ContainerStatusUnknown(137)"}},
		{"OnFailure", v1.ContainerStatus{RestartCount: 2, ContainerID: "old", LastTerminationState: ended(1)}, []string{"Running", "web running started ready restarts=3 last=Old(1)"}},
		{"OnFailure", v1.ContainerStatus{RestartCount: 2, State: ended(0)}, []string{"Succeeded", "web Old(0) restarts=2"}},
		{"Never", running, []string{"Failed Terminated", "web ContainerStatusUnknown(137) restarts=4"}},
	} {
		t.Run(fmt.Sprint(i), func(t *testing.T) {
			clusterStory(t, `{restartPolicy: `+c.policy+`, containers: [{name: web}]}`, func(s *story) {
				began := metav1.NewTime(epoch.Add(-time.Hour))
				c.was.Name, s.pod = "web", New(s.cfg, s.instant())
				s.apply(TakenOver{Status: &v1.PodStatus{StartTime: &began, ContainerStatuses: []v1.ContainerStatus{c.was}}})
				s.wantTrue("the same count at once", s.pod.Status().ContainerStatuses[0].RestartCount == c.was.RestartCount)
				s.wantStatus(5*sec, c.want...)
				s.wantTrue("the same startTime", began.Equal(s.pod.Status().StartTime))
			})
		})
	}
}

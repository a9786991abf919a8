package lifecycle_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	. "podherd/lifecycle"
)

func TestRestartPolicyOfAnApp(t *testing.T) {
	const (
		in42    = ", restartPolicy: Never, restartPolicyRules: [{action: Restart, exitCodes: {operator: In, values: [0, 42]}}]"
		notIn42 = ", restartPolicy: Never, restartPolicyRules: [{action: Restart, exitCodes: {operator: NotIn, values: [42]}}]"
	)
	for _, tc := range []struct {
		pod, own string
		code     int32
		phase    v1.PodPhase // Running means restarted
	}{
		{"Always", "", 0, "Running"}, {"Always", "", 1, "Running"},
		{"OnFailure", "", 0, "Succeeded"}, {"OnFailure", "", 1, "Running"},
		{"Never", "", 0, "Succeeded"}, {"Never", "", 1, "Failed"},
		{"Always", ", restartPolicy: Never", 1, "Failed"},
		{"Always", ", restartPolicy: OnFailure", 0, "Succeeded"},
		{"Never", ", restartPolicy: OnFailure", 1, "Running"},
		{"Never", ", restartPolicy: Always", 0, "Running"},
		{"Never", in42, 42, "Running"}, {"Never", in42, 0, "Running"}, {"Always", in42, 1, "Failed"},
		{"Never", notIn42, 42, "Failed"}, {"Never", notIn42, 1, "Running"},
	} {
		t.Run(fmt.Sprint(tc), func(t *testing.T) {
			runStory(t, fmt.Sprintf("restartPolicy: %s\ncontainers: [{name: web%s}]", tc.pod, tc.own), func(s *story) {
				s.runs["web"] = []fakeProcess{exits(5*sec, tc.code)}
				exit := fmt.Sprintf("Error(%d)", tc.code)
				if tc.code == 0 {
					exit = "Completed(0)"
				}
				if tc.phase == v1.PodRunning {
					exit = "running started ready restarts=1 last=" + exit
				}
				s.wantStatus(5*sec, string(tc.phase), "web "+exit)
				s.wantStatus(time.Hour, string(tc.phase), "web "+exit)
			})
		})
	}
}

func TestFailedInitContainerIsRetriedAlone(t *testing.T) {
	for _, policy := range []string{"Always", "OnFailure"} {
		runStory(t, "restartPolicy: "+policy+"\ninitContainers: [{name: one}, {name: two}]\n"+oneApp, func(s *story) {
			s.runs["one"] = []fakeProcess{exits(sec, 0)}
			s.runs["two"] = []fakeProcess{exits(sec, 1), {sec, Exited{OOMKilled: true}}, exits(sec, 0)}
			s.wantStatus(5*sec, "Pending", "one Completed(0) ready", "two CrashLoopBackOff restarts=1 last=OOMKilled(0)", "web PodInitializing")
			s.until(60 * sec)
			s.wantTrace("start", "0s start one", "1s start two", "2s start two", "13s start two", "14s start web")
		})
	}
}

func TestInitContainerThatMayNotRestartFailsThePod(t *testing.T) {
	for _, spec := range []string{
		"restartPolicy: Never\ninitContainers: [{name: log, restartPolicy: Always}, {name: setup}]\n",
		"initContainers: [{name: log, restartPolicy: Always}, {name: setup, restartPolicy: Never}]\n",
	} {
		runStory(t, spec+oneApp, func(s *story) {
			s.runs["setup"] = []fakeProcess{exits(5*sec, 3)}
			s.wantStatus(60*sec, "Failed", "log Completed(0)", "setup Error(3)", "web PodInitializing")
			s.wantTrace("start term unsandbox", "0s start log", "0s start setup", "5s term log", "5s unsandbox")
			s.wantCondition(60*sec, v1.PodReady, "False since 0s PodFailed")
		})
	}
}

func TestBackoffSeries(t *testing.T) {
	for limit, starts := range map[time.Duration][]float64{
		0:        {0, 1, 12, 33, 74, 155, 316, 617, 918},
		25 * sec: {0, 1, 12, 33, 59, 85, 111, 137, 163},
		3 * sec:  {0, 1, 5, 9, 13, 17, 21, 25, 29},
	} {
		runStory(t, oneApp, func(s *story) {
			s.cfg.MaxBackoff = limit
			s.runs["web"] = slices.Repeat([]fakeProcess{exits(sec, 0), exits(sec, 1)}, 4)
			s.until(time.Hour)
			s.wantTimes("start web", starts...)
		})
	}
}

func TestBackoffStartsAgainAfterARunOfOverTenMinutes(t *testing.T) {
	runStory(t, oneApp, func(s *story) {
		s.runs["web"] = []fakeProcess{exits(sec, 1), exits(600*sec, 1), exits(601*sec, 1), exits(sec, 1)}
		s.until(time.Hour)
		s.wantTimes("start web", 0, 1, 611, 1212, 1223)
	})
}

func TestCrashLoopBackOffShowsInStatusAndEvents(t *testing.T) {
	runStory(t, oneApp, func(s *story) {
		s.runs["web"] = []fakeProcess{exits(sec, 1), exits(sec, 2)}
		s.wantStatus(5*sec, "Running", "web CrashLoopBackOff restarts=1 last=Error(2)")
		s.wantMessage("back-off 10s restarting failed container=web pod=shop_default(u1)")
		s.wantStatus(12*sec, "Running", "web running started ready restarts=2 last=Error(2)")
		s.wantEvents("Exited BackOff",
			"1s Warning Exited: Container web exited with code 1 (Error)", "2s Warning Exited: Container web exited with code 2 (Error)",
			"2s Warning BackOff: Back-off restarting failed container web in pod shop_default(u1)")
		s.wantTimes("release web", 2, 3)
	})
}

func TestAProcessThatCannotBeLaunchedCountsAsAnExit(t *testing.T) {
	runStory(t, oneApp, func(s *story) {
		s.answers[step{Start, "web"}] = "StartFailed"
		s.wantStatus(sec, "Running", "web RunContainerError restarts=1 last=StartError(128)")
		s.wantStatus(9*sec, "Running", "web CrashLoopBackOff restarts=1 last=StartError(128)")
		s.until(60 * sec)
		s.wantTimes("start web", 0, 0, 10, 30)
	})
	runStory(t, "restartPolicy: Never\n"+oneApp, func(s *story) {
		s.answers[step{Start, "web"}] = "StartFailed"
		s.wantStatus(sec, "Failed", "web StartError(128)")
		exit := s.pod.Status().ContainerStatuses[0].State.Terminated
		s.wantTrue("the runtime's message, and a start at the Unix epoch", exit.Message == "no such file" && exit.StartedAt.Unix() == 0)
	})
}

const restartsAll = `
	restartPolicy: OnFailure
	initContainers: [{name: setup}, {name: log, restartPolicy: Always, lifecycle: {preStop: {exec: {}}}}]
	containers: [{name: done}, {name: slow}, {name: web, restartPolicy: Never, restartPolicyRules: [
	  {action: RestartAllContainers, exitCodes: {operator: In, values: [42]}}, {action: Restart, exitCodes: {operator: NotIn, values: [0]}}]}]`

func restartingAll(s *story) {
	s.runs["setup"], s.runs["done"] = []fakeProcess{exits(sec, 0), exits(sec, 0)}, []fakeProcess{exits(sec, 0)}
	s.runs["web"], s.afterTerm["slow"] = []fakeProcess{exits(9*sec, 42)}, never
}

func TestRestartAllContainers(t *testing.T) {
	runStory(t, restartsAll, func(s *story) {
		restartingAll(s)
		s.wantCondition(9*sec, v1.AllContainersRestarting, "False since 0s")
		s.wantCondition(11*sec, v1.AllContainersRestarting, "True since 10s RestartAllContainersStarted")
		s.wantTrue("waiting for the others", s.pod.Status().ContainerStatuses[2].State.Waiting.Reason == "RestartingAllContainers")
		s.wantCondition(60*sec, v1.AllContainersRestarting, "False since 12s")
		s.wantCondition(60*sec, v1.PodInitialized, "True since 1s")
		s.wantTrace("sandbox unsandbox start preStop term kill",
			"0s sandbox", "0s start setup", "1s start log", "1s start done", "1s start slow", "1s start web",
			"10s term log", "10s term slow", "12s kill slow",
			"12s start setup", "13s start log", "13s start done", "13s start slow", "13s start web")
	})
}

func TestRemovalInterruptsRestartAllContainers(t *testing.T) {
	runStory(t, restartsAll, func(s *story) {
		restartingAll(s)
		s.at(11*sec, Removed{})
		s.until(60 * sec)
		s.wantTimes("start setup", 0)
		s.wantTimes("remove", 12)
	})
}

func TestRestartAllContainersSurvivesAReboot(t *testing.T) {
	runStory(t, restartsAll, func(s *story) {
		restartingAll(s)
		s.powerCut(11*sec, 50*sec)
		s.until(60 * sec)
		s.wantTimes("start done", 1, 51)
	})
}

func TestTerminatedState(t *testing.T) {
	runStory(t, "restartPolicy: Never\ncontainers: [{name: a}, {name: b}, {name: c}]", func(s *story) {
		s.runs["a"] = []fakeProcess{{1500 * time.Millisecond, Exited{Code: 137, OOMKilled: true, Message: "x" + strings.Repeat("é", 4000)}}}
		s.runs["b"], s.runs["c"] = []fakeProcess{{2 * sec, Exited{Vanished: true}}}, []fakeProcess{exits(3*sec, 0)}
		s.wantStatus(2*sec, "Running", "a OOMKilled(137)", "b Unknown(255)", "c running started ready")
		s.wantStatus(3*sec, "Failed", "a OOMKilled(137)", "b Unknown(255)", "c Completed(0)")
		status := s.pod.Status()
		exit := status.ContainerStatuses[0].State.Terminated
		s.wantTrue("whole seconds", exit.StartedAt.Time.Equal(epoch) && exit.FinishedAt.Time.Equal(epoch.Add(sec)))
		s.wantTrue("a third of 12 KiB, in whole characters", exit.Message == "x"+strings.Repeat("é", 2047))
		s.equal("identity",
			[]string{exit.ContainerID, status.ContainerStatuses[0].ImageID, status.PodIP, status.HostIP, string(status.QOSClass)},
			[]string{"containerd://a-0", "sha256:1", "10.0.0.1", "192.0.2.1", "BestEffort"})
	})
}

func TestAFailedWaitIsNotAnExit(t *testing.T) {
	runStory(t, "restartPolicy: Never\n"+oneApp, func(s *story) {
		s.runs["web"], s.answers[step{Await, "web"}] = []fakeProcess{exits(5*sec, 0)}, "fail fail ok"
		s.wantStatus(7*sec, "Running", "web running started ready")
		s.wantStatus(8*sec, "Succeeded", "web Completed(0)")
		s.wantEvents("FailedWait", "5s Warning FailedWait: Cannot wait for container web to exit: no luck",
			"6s Warning FailedWait: Cannot wait for container web to exit: no luck")
	})
}

func TestALateResultDoesNotReachTheNextRun(t *testing.T) {
	runStory(t, `containers: [{name: web, livenessProbe: {failureThreshold: 1}}]`, func(s *story) {
		s.runs["web"] = []fakeProcess{exits(sec, 1)}
		s.at(2*sec, Exited{Op: Op{Kind: Await, Container: "web"}, Code: 9})
		s.at(2*sec, Probed{Op: Op{Kind: LivenessProbe, Container: "web"}, Outcome: ProbeFailed})
		s.at(2*sec, Started{Op: Op{Kind: Start, Container: "web"}})
		s.wantStatus(60*sec, "Running", "web running started ready restarts=1 last=Error(1)")
	})
}

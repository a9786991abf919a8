package lifecycle_test

import (
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	. "podherd/lifecycle"
)

const hooked = `
	initContainers: [{name: proxy, restartPolicy: Always, lifecycle: {preStop: {exec: {}}}}]
	containers: [{name: web, lifecycle: {preStop: {exec: {}}}}]`

func TestAppsStopTogetherAndThenSidecarsInReverse(t *testing.T) {
	runStory(t, `
		initContainers: [{name: log, restartPolicy: Always, lifecycle: {preStop: {exec: {}}}}, {name: proxy, restartPolicy: Always}]
		containers: [{name: web, lifecycle: {preStop: {exec: {}}}}, {name: api}]`, func(s *story) {
		s.takes[step{kind: Withdraw}], s.takes[step{PreStop, "web"}] = sec, 2*sec
		s.afterTerm = map[string]time.Duration{"web": 3 * sec, "api": sec, "proxy": 4 * sec, "log": sec}
		s.at(10*sec, Removed{Why: "its file is gone"})
		s.wantStatus(60*sec, "Succeeded", "log Completed(0)", "proxy Completed(0)", "api Completed(0)", "web Completed(0)")
		s.wantTrace("withdraw preStop term kill exit unsandbox remove",
			"10s withdraw", "11s preStop log", "11s preStop web", "11s term api", "12s exit api", "13s term web", "16s exit web",
			"16s term proxy", "20s exit proxy", "20s term log", "21s exit log", "21s unsandbox", "21s remove")
		s.wantEvents("Stopping Killing", "10s Normal Stopping: Stopping pod: its file is gone; grace period 30s",
			"11s Normal Killing: Stopping container api", "13s Normal Killing: Stopping container web",
			"16s Normal Killing: Stopping container proxy", "20s Normal Killing: Stopping container log")
		at, deleted := s.pod.DeletedAt()
		s.wantTrue("gone, deleted at 10s", s.pod.Gone() && deleted && at.Equal(epoch.Add(10*sec)))
	})
}

func TestAGracePeriodLastsFromTheWithdrawalToSIGKILL(t *testing.T) {
	runStory(t, `containers: [{name: web, lifecycle: {preStop: {sleep: {seconds: 10}}}}]`, func(s *story) {
		s.takes[step{kind: Withdraw}], s.afterTerm["web"] = 2*sec, never
		s.until(9 * sec)
		s.wantTrue("no grace period before the removal", !s.pod.InGracePeriod())
		s.at(10*sec, Removed{})
		for _, at := range []time.Duration{11 * sec, 15 * sec, 39 * sec, 41 * sec} {
			s.until(at)
			s.wantTrue("right about the grace period at "+at.String(), s.pod.InGracePeriod() == (at < 40*sec))
		}
	})
}

func TestPreStopAndSignalShareOneDeadline(t *testing.T) {
	for _, tc := range []struct {
		hook       time.Duration
		term, kill float64
	}{{0, 0, 30}, {10900 * time.Millisecond, 10.9, 30}, {29500 * time.Millisecond, 29.5, 31.5}, {never, 30, 32}} {
		runStory(t, `containers: [{name: web, lifecycle: {preStop: {exec: {}}}}]`, func(s *story) {
			s.takes[step{PreStop, "web"}], s.afterTerm["web"] = tc.hook, never
			s.at(0, Removed{})
			s.wantStatus(60*sec, "Failed", "web Error(137)")
			s.wantTimes("preStop web", 0)
			s.wantTimes("term web", tc.term)
			s.wantTimes("kill web", tc.kill)
		})
	}
}

func TestFailedPreStopDoesNotDelayTheStop(t *testing.T) {
	runStory(t, hooked, func(s *story) {
		s.answers[step{PreStop, "web"}], s.takes[step{PreStop, "proxy"}] = "fail", never
		s.at(0, Removed{})
		s.until(60 * sec)
		s.wantTrace("term", "0s term web", "30s term proxy")
		s.wantEvents("FailedPreStopHook", "0s Warning FailedPreStopHook: PreStopHook failed: no luck",
			"30s Warning FailedPreStopHook: PreStopHook failed: still running at the end of the grace period")
	})
}

func TestAtTheDeadlineWaitingSidecarsAreSignalledTogether(t *testing.T) {
	runStory(t, twoSidecars, func(s *story) {
		s.afterTerm = map[string]time.Duration{"web": never, "proxy": never, "log": never}
		s.at(0, Removed{})
		s.at(20*sec, Drained{}) // a later request does not move the deadline
		s.until(60 * sec)
		s.wantTrace("term kill", "0s term web", "30s term log", "30s term proxy", "30s kill web", "32s kill log", "32s kill proxy")
	})
}

func TestGraceZero(t *testing.T) {
	const zero = "terminationGracePeriodSeconds: 0\n"
	runStory(t, zero+hooked, func(s *story) {
		s.takes[step{PreStop, "web"}], s.afterTerm["web"] = never, never
		s.at(0, Removed{})
		s.until(60 * sec)
		s.wantTrace("preStop term kill", "0s preStop proxy", "0s preStop web", "1s term proxy", "1s term web", "3s kill web")
	})
	runStory(t, zero+`containers: [{name: web, livenessProbe: {failureThreshold: 1}, lifecycle: {preStop: {exec: {}}}}]`, func(s *story) {
		s.answers[step{LivenessProbe, "web"}], s.afterTerm["web"] = "fail ok", never
		s.until(60 * sec)
		s.wantTrace("preStop term kill", "10s term web", "12s kill web")
	})
	runStory(t, zero+"activeDeadlineSeconds: 5\n"+hooked, func(s *story) {
		s.takes[step{kind: Withdraw}], s.afterTerm["web"] = sec/2, never
		s.until(60 * sec)
		s.wantTrace("withdraw preStop term kill", "5s withdraw", "5.5s term proxy", "5.5s term web", "7.5s kill web")
	})
}

func TestWithdrawalCannotDelayAStopForEver(t *testing.T) {
	for _, fact := range []Fact{Removed{}, Drained{}, SandboxLost{}} {
		runStory(t, oneApp, func(s *story) {
			s.takes[step{kind: Withdraw}] = never
			s.at(0, fact)
			s.until(60 * sec)
			s.wantTimes("term web", 30)
		})
	}
	runStory(t, oneApp, func(s *story) {
		s.answers[step{kind: Withdraw}] = "fail"
		s.at(0, Removed{})
		s.wantTrace("withdraw term", "0s withdraw", "0s term web")
		s.wantEvents("FailedWithdraw", "0s Warning FailedWithdraw: Traffic may still reach the pod while it stops: no luck")
	})
}

func TestADeadSidecarDoesNotBreakTheOrder(t *testing.T) {
	runStory(t, `
		initContainers: [{name: a, restartPolicy: Always}, {name: b, restartPolicy: Always}, {name: c, restartPolicy: Always}]
		containers: [{name: web}]`, func(s *story) {
		s.runs["b"] = []fakeProcess{exits(sec, 1), exits(sec, 1)}
		s.afterTerm["web"], s.afterTerm["c"] = 2*sec, 2*sec
		s.at(3*sec, Removed{})
		s.until(60 * sec)
		s.wantTrace("term", "3s term web", "5s term c", "7s term a")
		s.wantTimes("start b", 0, 1)
	})
}

func TestASidecarIsRestartedWithBackoffUntilItsTurn(t *testing.T) {
	runStory(t, hooked, func(s *story) {
		s.runs["proxy"], s.afterTerm["web"] = []fakeProcess{exits(5*sec, 1), exits(sec, 1)}, 20*sec
		s.at(0, Removed{})
		s.until(60 * sec)
		s.wantTimes("start proxy", 0, 5, 16)
		s.wantTimes("preStop proxy", 0, 20)
		s.wantEvents("Exited",
			"5s Warning Exited: Container proxy exited with code 1 (Error)", "6s Warning Exited: Container proxy exited with code 1 (Error)",
			"20s Normal Exited: Container web exited with code 0 (Completed) 20s after SIGTERM",
			"20s Normal Exited: Container proxy exited with code 0 (Completed) 0s after SIGTERM")
	})
}

func TestStopWhileInitialising(t *testing.T) {
	runStory(t, "initContainers: [{name: log, restartPolicy: Always}, {name: setup}]\n"+oneApp, func(s *story) {
		s.afterTerm["setup"] = 3 * sec
		s.at(5*sec, Removed{})
		s.wantStatus(60*sec, "Failed", "log Completed(0)", "setup Completed(0) ready", "web PodInitializing")
		s.wantTrace("start term", "0s start log", "0s start setup", "5s term setup", "8s term log")
	})
}

func TestStopInterruptsWhatCanHangAndWaitsForTheRest(t *testing.T) {
	for slow, want := range map[step][]string{
		{kind: Admit}:         {"5s remove"},
		{kind: CreateSandbox}: {"8s unsandbox", "8s remove"},
		{Pull, "web"}:         {"5s unsandbox", "5s remove"},
		{Start, "web"}:        {"8s term web", "8s unsandbox", "8s remove"},
		{PostStart, "web"}:    {"5s term web", "5s unsandbox", "5s remove"},
	} {
		t.Run(string(slow.kind), func(t *testing.T) {
			runStory(t, `containers: [{name: web, lifecycle: {postStart: {exec: {}}}}, {name: api}]`, func(s *story) {
				s.takes[slow] = 8 * sec
				s.at(5*sec, Removed{})
				s.until(60 * sec)
				s.wantTrace("term unsandbox remove", want...)
				s.wantTimes("start api")
				s.wantTrue("gone and Failed", s.pod.Gone() && s.pod.Status().Phase == v1.PodFailed)
			})
		})
	}
}

func TestRemovalShortensAProbeKillButDoesNotRepeatIt(t *testing.T) {
	runStory(t, `containers: [{name: web, livenessProbe: {failureThreshold: 1, terminationGracePeriodSeconds: 300}, lifecycle: {preStop: {exec: {}}}}]`, func(s *story) {
		s.answers[step{LivenessProbe, "web"}], s.afterTerm["web"] = "fail", never
		s.at(15*sec, Removed{})
		s.until(400 * sec)
		s.wantTrace("start preStop term kill", "0s start web", "10s preStop web", "10s term web", "45s kill web")
	})
}

func TestAFinishedJobStopsItsSidecars(t *testing.T) {
	runStory(t, "restartPolicy: OnFailure"+twoSidecars, func(s *story) {
		s.runs["web"], s.afterTerm["proxy"], s.afterTerm["log"] = []fakeProcess{exits(5*sec, 0)}, 2*sec, never
		s.wantStatus(34*sec, "Running", "log running started ready", "proxy Completed(0)", "web Completed(0)")
		s.wantStatus(40*sec, "Succeeded", "log Error(137)", "proxy Completed(0)", "web Completed(0)")
		s.wantCondition(40*sec, v1.PodInitialized, "True since 0s PodCompleted")
		s.wantCondition(40*sec, v1.PodReady, "False since 5s PodCompleted")
		s.wantCondition(40*sec, v1.PodReadyToStartContainers, "False since 35s")
		s.wantTrue("idle, but not gone", s.pod.Idle() && !s.pod.Gone() && !s.pod.HasSandbox())
		s.at(60*sec, Removed{})
		s.wantTrace("term kill unsandbox remove", "5s term proxy", "7s term log", "35s kill log", "35s unsandbox", "60s remove")
	})
}

func TestActiveDeadlineCountsPullsAndEndsEvenAnAlwaysPod(t *testing.T) {
	runStory(t, "activeDeadlineSeconds: 20"+hooked, func(s *story) {
		s.takes[step{Pull, "proxy"}], s.afterTerm["web"] = 15*sec, 3*sec
		s.wantStatus(21*sec, "Failed DeadlineExceeded", "proxy running started ready", "web running started ready")
		s.wantStatus(time.Hour, "Failed DeadlineExceeded", "proxy Completed(0)", "web Completed(0)")
		s.wantTrace("start preStop term", "15s start proxy", "15s start web", "20s preStop proxy", "20s preStop web", "20s term web", "23s term proxy")
		s.wantEvents("DeadlineExceeded", "20s Normal DeadlineExceeded: Pod was active on the node longer than the specified deadline")
	})
	runStory(t, "activeDeadlineSeconds: 20\nrestartPolicy: Never\n"+oneApp, func(s *story) {
		s.runs["web"] = []fakeProcess{exits(19*sec, 0)}
		s.wantStatus(time.Hour, "Succeeded", "web Completed(0)")
		s.wantEvents("DeadlineExceeded")
	})
}

func TestAProcessThatSurvivesSIGKILLIsReported(t *testing.T) {
	for answer, names := range map[string]string{"ok": "dd (pid 7)", "fail": "its processes could not be listed: no luck"} {
		runStory(t, oneApp, func(s *story) {
			s.afterTerm["web"], s.afterKill["web"], s.answers[step{Inspect, "web"}] = never, 100*sec, answer
			s.at(0, Removed{})
			s.until(39 * sec)
			s.wantTrue("not yet stuck", !s.pod.Stuck())
			s.until(129 * sec)
			s.wantTrue("stuck", s.pod.Stuck())
			s.wantEvents("KillTimeout", "40s Warning KillTimeout: Container web is still there 10s after SIGKILL: "+names)
			s.until(130 * sec)
			s.wantTrue("gone", s.pod.Gone() && !s.pod.Stuck())
		})
	}
}

func TestFailedStepsOfAStopAreRetried(t *testing.T) {
	runStory(t, oneApp, func(s *story) {
		for _, failing := range []step{{Signal, "web"}, {Kill, "web"}, {Release, "web"}, {kind: RemoveSandbox}, {kind: RemovePod}} {
			s.answers[failing] = "fail ok"
		}
		s.afterTerm["web"] = never
		s.at(0, Removed{})
		s.until(60 * sec)
		s.wantTrace("term kill release unsandbox remove", "0s term web", "1s term web", "30s kill web", "31s kill web",
			"31s release web", "32s release web", "32s unsandbox", "33s unsandbox", "33s remove", "34s remove")
		s.wantTrue("gone", s.pod.Gone())
	})
}

func TestAStopSignalThatNeverGetsThroughDoesNotDelaySIGKILL(t *testing.T) {
	runStory(t, oneApp, func(s *story) {
		s.answers[step{Signal, "web"}] = "fail"
		s.at(0, Removed{})
		s.until(60 * sec)
		s.wantTimes("term web", 0, 1, 3, 7, 15, 25)
		s.wantTimes("kill web", 30)
	})
}

func TestASecondRemovalOnlyShortensTheGracePeriod(t *testing.T) {
	runStory(t, "containers: [{name: web, lifecycle: {preStop: {sleep: {seconds: 25}}}}]", func(s *story) {
		s.at(0, Removed{GraceSeconds: new(int64(20))})
		s.at(sec, Removed{GraceSeconds: new(int64(600))})
		s.wantTrue("the first grace period holds", s.pod.DeletionGrace() == 20)
		s.at(5*sec, Removed{GraceSeconds: new(int64(0))})
		s.until(60 * sec)
		s.wantTrace("term", "5s term web")
	})
}

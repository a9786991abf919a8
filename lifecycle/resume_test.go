package lifecycle_test

import (
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	. "podherd/lifecycle"
)

const withInit = "initContainers: [{name: setup}, {name: proxy, restartPolicy: Always}]\n" + oneApp

func TestALostSandboxIsReplacedAndInitRunsAgain(t *testing.T) {
	runStory(t, withInit, func(s *story) {
		s.runs["setup"] = []fakeProcess{exits(sec, 0), exits(5*sec, 0)}
		s.at(10*sec, SandboxLost{})
		s.wantStatus(11*sec, "Pending", "setup running started restarts=1 last=Completed(0)",
			"proxy PodInitializing last=Completed(0)", "web PodInitializing last=Completed(0)")
		s.wantCondition(60*sec, v1.PodInitialized, "True since 1s")
		s.wantTrace("sandbox unsandbox start term", "0s sandbox", "0s start setup", "1s start proxy", "1s start web",
			"10s term web", "10s term proxy", "10s unsandbox", "10s sandbox", "10s start setup", "15s start proxy", "15s start web")
		s.wantEvents("SandboxChanged", "10s Normal SandboxChanged: Pod sandbox changed, it will be killed and re-created.")
		status := s.pod.Status()
		s.wantTrue("the new address and the old start time", status.PodIP == "10.0.0.2" && status.StartTime.Time.Equal(epoch))
	})
}

func TestAnyOperationMayFindTheSandboxLost(t *testing.T) {
	runStory(t, oneApp, func(s *story) {
		s.answers[step{kind: CreateSandbox}] = "SandboxLost ok"
		s.wantStatus(sec, "Running", "web running started ready")
	})
}

func TestSandboxesThatKeepVanishingAreMadeLessAndLessOften(t *testing.T) {
	runStory(t, oneApp, func(s *story) {
		s.answers[step{Start, "web"}] = strings.Repeat("SandboxLost ", 6) + "ok SandboxLost ok"
		s.runs["web"] = []fakeProcess{exits(15*sec, 1)}
		s.until(60 * sec)
		s.wantTimes("sandbox", 0, 0, 1, 3, 7, 15, 25, 40)
	})
}

func TestADeadShimReplacesTheSandbox(t *testing.T) {
	runStory(t, twoSidecars, func(s *story) {
		for _, name := range []string{"log", "proxy", "web"} {
			s.runs[name] = []fakeProcess{{5 * sec, Exited{Vanished: true, ShimDied: true}}}
		}
		const back = " running started ready restarts=1 last=Unknown(255)"
		s.wantStatus(5*sec, "Running", "log"+back, "proxy"+back, "web"+back)
		s.wantTimes("sandbox", 0, 5)
	})
}

func TestANeverPodGetsANewSandboxOnlyIfNothingRan(t *testing.T) {
	runStory(t, "restartPolicy: Never\n"+oneApp, func(s *story) {
		s.answers[step{Start, "web"}] = "SandboxLost ok"
		s.wantStatus(sec, "Running", "web running started ready")
		s.at(5*sec, SandboxLost{})
		s.wantStatus(60*sec, "Failed Terminated", "web Completed(0)")
		s.wantTimes("sandbox", 0, 0)
	})
	runStory(t, "restartPolicy: Never\n"+withInit, func(s *story) {
		s.runs["setup"], s.takes[step{Pull, "proxy"}] = []fakeProcess{exits(sec, 0)}, never
		s.powerCut(5*sec, 20*sec)
		s.wantStatus(60*sec, "Failed Terminated", "setup Completed(0) ready", "proxy PodInitializing", "web PodInitializing")
	})
}

func TestReboot(t *testing.T) {
	runStory(t, "restartPolicy: OnFailure\ninitContainers: [{name: setup}]\ncontainers: [{name: done}, {name: loop}, {name: web}]", func(s *story) {
		s.runs["setup"], s.runs["done"] = []fakeProcess{exits(sec, 0), exits(sec, 0)}, []fakeProcess{exits(sec, 0)}
		s.runs["loop"] = []fakeProcess{exits(sec, 1), exits(sec, 1)}
		s.powerCut(5*sec, 8*sec)
		s.wantStatus(9*sec, "Running", "setup Completed(0) ready restarts=1 last=Completed(0)", "done Completed(0)",
			"loop running started ready restarts=2 last=Error(1)", "web running started ready restarts=1 last=Unknown(255)")
		s.wantTrace("sandbox unsandbox term", "0s sandbox", "8s unsandbox", "8s sandbox")
		s.wantTimes("release web", 8)
	})
}

func TestFinishedPodsStayFinishedAfterAReboot(t *testing.T) {
	for _, cut := range []time.Duration{6 * sec, 20 * sec} { // while its sidecars stop, and afterwards
		runStory(t, "restartPolicy: OnFailure"+twoSidecars, func(s *story) {
			s.runs["web"], s.afterTerm["proxy"] = []fakeProcess{exits(5*sec, 0)}, 5*sec
			s.powerCut(cut, 30*sec)
			s.until(time.Hour)
			s.wantTimes("sandbox", 0)
			s.wantTrue("Succeeded and idle", s.pod.Status().Phase == v1.PodSucceeded && s.pod.Idle())
		})
	}
}

func TestAStartInterruptedByARebootIsNotRepeatedUnderNever(t *testing.T) {
	runStory(t, "restartPolicy: Never\n"+oneApp, func(s *story) {
		s.takes[step{Start, "web"}] = 2 * sec
		s.powerCut(sec, 30*sec)
		s.wantStatus(60*sec, "Failed Terminated", "web Unknown(255)")
		s.wantTrace("start release", "0s start web", "30s release web")
	})
}

func TestARemovalGoesOnAfterAReboot(t *testing.T) {
	runStory(t, oneApp, func(s *story) {
		s.afterTerm["web"] = never
		s.at(0, Removed{})
		s.powerCut(5*sec, 10*sec)
		s.until(60 * sec)
		s.wantTrace("start kill remove", "0s start web", "10s remove")
	})
}

func TestActiveDeadlineCountsDowntime(t *testing.T) {
	for back, trace := range map[time.Duration][]string{
		50 * sec:  {"0s start web", "50s start web", "100s term web"},
		150 * sec: {"0s start web"},
	} {
		runStory(t, "activeDeadlineSeconds: 100\n"+oneApp, func(s *story) {
			s.powerCut(10*sec, back)
			s.until(time.Hour)
			s.wantTrace("start term", trace...)
			s.wantTrue("Failed for its deadline", s.pod.Status().Reason == "DeadlineExceeded")
		})
	}
}

func TestADrainedPodWaitsAndComesBack(t *testing.T) {
	runStory(t, "restartPolicy: OnFailure\n"+withInit, func(s *story) {
		s.runs["setup"] = []fakeProcess{exits(sec, 0), exits(sec, 0)}
		s.until(5 * sec)
		s.takes[step{kind: Admit}] = 50 * sec
		s.at(10*sec, Drained{Why: "the node is drained"})
		s.wantTrue("idle and Pending, with no address", s.pod.Idle() && s.pod.Status().Phase == v1.PodPending && s.pod.Status().PodIP == "")
		s.until(100 * sec)
		// Its exit code of 0 answered the signal, and does not mean that the work is done.
		s.wantTrace("start term remove", "0s start setup", "1s start proxy", "1s start web", "10s term web", "10s term proxy",
			"60s start setup", "61s start proxy", "61s start web")
	})
}

func TestDrainOfAWaitingPodOnlyAsksForAdmissionAnew(t *testing.T) {
	runStory(t, oneApp, func(s *story) {
		s.takes[step{kind: Admit}] = 10 * sec
		s.until(5 * sec)
		s.apply(Drained{})
		s.wantTrue("still idle", s.pod.Idle())
		s.until(60 * sec)
		s.wantTrace("admit withdraw unsandbox start", "0s admit", "5s admit", "15s start web")
	})
}

func TestRemovalOfADrainedPodGivesAFinalPhase(t *testing.T) {
	for _, cleanUp := range []time.Duration{0, 10 * sec} {
		runStory(t, oneApp, func(s *story) {
			s.until(0)
			s.takes[step{kind: Admit}], s.takes[step{kind: RemoveSandbox}] = never, cleanUp
			s.at(sec, Drained{})
			s.at(5*sec, Removed{})
			s.wantStatus(60*sec, "Succeeded", "web Completed(0)")
			s.wantTimes("unsandbox", 1)
			s.wantTrue("gone", s.pod.Gone())
		})
	}
}

func TestActiveDeadlineEndsADrainedPod(t *testing.T) {
	runStory(t, "activeDeadlineSeconds: 20\n"+oneApp, func(s *story) {
		s.until(0)
		s.takes[step{kind: Admit}] = 30 * sec
		s.at(sec, Drained{})
		s.wantStatus(60*sec, "Failed DeadlineExceeded", "web Completed(0)")
		s.wantTimes("start web", 0)
	})
}

func TestAStopKeepsItsDeadlineWhileTheAgentIsDown(t *testing.T) {
	for back, kill := range map[time.Duration]float64{20 * sec: 30, 50 * sec: 50} {
		runStory(t, hooked, func(s *story) {
			s.afterTerm["web"] = never
			s.at(0, Removed{})
			s.agentDown(5*sec, back)
			s.until(100 * sec)
			s.wantTimes("preStop web", 0)
			s.wantTimes("term web", 0)
			s.wantTimes("kill web", kill)
		})
	}
}

func TestBackoffCountsFromTheExitAndNotFromItsDiscovery(t *testing.T) {
	for back, starts := range map[time.Duration][]float64{9 * sec: {0, 1, 15, 36}, 700 * sec: {0, 1, 700, 721}} {
		runStory(t, oneApp, func(s *story) {
			s.runs["web"] = []fakeProcess{exits(sec, 1), exits(4*sec, 1), exits(sec, 1)}
			s.agentDown(3*sec, back)
			s.until(time.Hour)
			s.wantTimes("start web", starts...)
		})
	}
}

func TestAStepOfTheWallClockChangesNoDeadline(t *testing.T) {
	for _, skew := range []time.Duration{-time.Hour, time.Hour} {
		runStory(t, "activeDeadlineSeconds: 20\n"+oneApp, func(s *story) {
			s.runs["web"], s.afterTerm["web"] = []fakeProcess{exits(sec, 1), exits(4*sec, 1)}, never
			s.until(3 * sec)
			s.skew = skew
			s.until(25 * sec)
			s.skew += skew
			s.until(100 * sec)
			s.wantTrace("start term kill", "0s start web", "1s start web", "15s start web", "20s term web", "50s kill web")
		})
	}
}

func TestAnHTTPHookInFlightIsNotSentAgain(t *testing.T) {
	s := newStory(t, `containers: [{name: web, lifecycle: {postStart: {httpGet: {port: 80}}, preStop: {httpGet: {port: 80}}}}]`)
	s.takes[step{PostStart, "web"}], s.takes[step{PreStop, "web"}] = never, never
	s.agentDown(sec, 2*sec)
	s.wantStatus(3*sec, "Running", "web running started ready")
	s.at(10*sec, Removed{})
	s.agentDown(11*sec, 12*sec)
	s.until(60 * sec)
	s.wantTrace("postStart preStop term", "0s postStart web", "10s preStop web", "12s term web")
	s.wantEvents("HookInterrupted",
		"2s Warning HookInterrupted: PostStart hook was in flight when the agent stopped; it is not sent again",
		"12s Warning HookInterrupted: PreStop hook was in flight when the agent stopped; it is not sent again")
}

func TestMilestonesRiseWhenWorkBeginsOrEndsButNotForProbes(t *testing.T) {
	runStory(t, "restartPolicy: Never\ncontainers: [{name: web, readinessProbe: {}}]", func(s *story) {
		s.runs["web"], s.takes[step{kind: Withdraw}] = []fakeProcess{exits(55*sec, 0)}, never
		s.until(0)
		begun := s.pod.Milestones()
		s.until(50 * sec)
		s.wantTrue("a rise for the start only", begun > 0 && s.pod.Milestones() == begun)
		s.until(55 * sec)
		s.wantTrue("a rise for the exit", s.pod.Milestones() > begun)
	})
}

func TestRestoreRefusesDamagedState(t *testing.T) {
	const web = `"containers":[{"name":"web"}]`
	for data, want := range map[string]string{
		`{"stage":"runn`:                                                          "decode pod state",
		`{"stage":"running"}`:                                                     "not those of the spec",
		`{"stage":"running","containers":[null]}`:                                 "not those of the spec",
		`{"stage":"resting",` + web + `}`:                                         `unknown stage "resting"`,
		`{"stage":"stopping",` + web + `}`:                                        "does not fit the stage",
		`{"stage":"running","pulls":{"x":null},` + web + `}`:                      "empty pull record",
		`{"stage":"running","busy":{"kind":"Start","container":"x"},` + web + `}`: "unknown operation",
		`{"stage":"running","containers":[{"name":"web","run":{"liveness":{}}}]}`: `probes of "web"`,
	} {
		if _, err := Restore(Config{Pod: podOf(t, oneApp)}, []byte(data)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Restore(%s) = %v, want an error with %q", data, err, want)
		}
	}
}

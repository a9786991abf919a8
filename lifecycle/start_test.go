package lifecycle_test

import (
	"testing"

	v1 "k8s.io/api/core/v1"

	. "podherd/lifecycle"
)

const (
	oneApp      = `containers: [{name: web}]`
	twoSidecars = `
		initContainers: [{name: log, restartPolicy: Always}, {name: proxy, restartPolicy: Always}]
		containers: [{name: web}]`
)

func TestInitContainersRunOneByOneAndAppsInListOrder(t *testing.T) {
	runStory(t, `
		initContainers: [{name: one}, {name: two}]
		containers: [{name: web, startupProbe: {}}, {name: api}]`, func(s *story) {
		s.runs["one"], s.runs["two"] = []fakeProcess{exits(2*sec, 0)}, []fakeProcess{exits(3*sec, 0)}
		s.answers[step{StartupProbe, "web"}] = "fail"
		s.wantStatus(3*sec, "Pending", "one Completed(0) ready", "two running started", "api PodInitializing", "web PodInitializing")
		s.wantCondition(3*sec, v1.PodInitialized, "False since 0s ContainersNotInitialized containers with incomplete status: [two]")
		s.wantStatus(6*sec, "Running", "one Completed(0) ready", "two Completed(0) ready", "api running started ready", "web running")
		s.wantCondition(6*sec, v1.PodInitialized, "True since 5s")
		s.wantTrace("admit sandbox pull start",
			"0s admit", "0s sandbox", "0s pull one", "0s start one", "2s pull two", "2s start two",
			"5s pull web", "5s start web", "5s pull api", "5s start api")
	})
}

func TestNextContainerWaitsForASidecarsPostStartAndStartupProbeButNotReadiness(t *testing.T) {
	runStory(t, `
		initContainers: [{name: proxy, restartPolicy: Always, lifecycle: {postStart: {exec: {}}}, startupProbe: {periodSeconds: 2}, readinessProbe: {}}]
		containers: [{name: web}]`, func(s *story) {
		s.takes[step{PostStart, "proxy"}] = 3 * sec
		s.answers[step{StartupProbe, "proxy"}] = "fail fail ok"
		s.answers[step{ReadinessProbe, "proxy"}] = "fail"
		s.wantStatus(2*sec, "Pending", "proxy PodInitializing", "web PodInitializing")
		s.wantStatus(4*sec, "Pending", "proxy running", "web PodInitializing")
		s.wantStatus(60*sec, "Running", "proxy running started", "web running started ready")
		s.wantTrace("start postStart startup",
			"0s start proxy", "0s postStart proxy", "3s startup proxy", "5s startup proxy", "7s startup proxy", "7s start web")
		s.wantCondition(60*sec, v1.PodReady, "False since 0s ContainersNotReady containers with unready status: [proxy]")
	})
}

func TestStartWaitsForTheReplacementOfTheFurthestSidecar(t *testing.T) {
	runStory(t, `
		initContainers: [{name: proxy, restartPolicy: Always, startupProbe: {initialDelaySeconds: 5}}]
		containers: [{name: web}]`, func(s *story) {
		s.runs["proxy"] = []fakeProcess{exits(3*sec, 0)}
		s.until(60 * sec)
		s.wantTrace("start", "0s start proxy", "3s start proxy", "8s start web")
	})
}

func TestAnEarlierSidecarRestartsWhileStartUpGoesOn(t *testing.T) {
	runStory(t, `
		restartPolicy: Never
		initContainers: [{name: log, restartPolicy: Always}, {name: setup}]
		containers: [{name: web}]`, func(s *story) {
		s.runs["log"], s.runs["setup"] = []fakeProcess{exits(sec, 0), exits(sec, 1)}, []fakeProcess{exits(5*sec, 0)}
		s.wantStatus(6*sec, "Running", "log CrashLoopBackOff restarts=1 last=Error(1)", "setup Completed(0) ready", "web running started ready")
		s.until(60 * sec)
		s.wantTrace("start", "0s start log", "0s start setup", "1s start log", "5s start web", "12s start log")
	})
}

func TestAppsRestartWhileTheLastSidecarIsDown(t *testing.T) {
	runStory(t, twoSidecars, func(s *story) {
		s.runs["proxy"], s.runs["web"] = []fakeProcess{exits(sec, 1), exits(sec, 1)}, []fakeProcess{exits(5*sec, 1)}
		s.until(60 * sec)
		s.wantTimes("start web", 0, 5)
		s.wantTimes("start proxy", 0, 1, 12)
	})
}

func TestPostStartDelaysLaterAppsButNotEarlierOnes(t *testing.T) {
	runStory(t, `containers: [{name: a, livenessProbe: {}}, {name: b, lifecycle: {postStart: {sleep: {seconds: 25}}}}, {name: c}]`, func(s *story) {
		s.runs["a"] = []fakeProcess{exits(12*sec, 1)}
		s.wantStatus(5*sec, "Pending", "a running started ready", "b ContainerCreating", "c ContainerCreating")
		s.until(30 * sec)
		s.wantTrace("start liveness", "0s start a", "0s start b", "10s liveness a", "12s start a", "22s liveness a", "25s start c")
	})
}

func TestPostStartOfARestartDelaysNoOtherContainer(t *testing.T) {
	runStory(t, `containers: [{name: a, lifecycle: {postStart: {exec: {}}}}, {name: b}]`, func(s *story) {
		s.takes[step{PostStart, "a"}] = never
		s.runs["a"] = []fakeProcess{exits(2*sec, 1)}
		s.takes[step{Pull, "b"}] = 5 * sec
		s.until(60 * sec)
		s.wantTrace("start", "0s start a", "2s start a", "7s start b")
	})
}

func TestFailureOfOneAppDoesNotInterruptThePullOfTheNext(t *testing.T) {
	for name, trouble := range map[string]func(*story){
		"crash":  func(s *story) { s.runs["a"] = []fakeProcess{exits(sec, 1), exits(sec, 1)} },
		"pull":   func(s *story) { s.answers[step{Pull, "a"}] = "ErrImagePull ErrImagePull ok" },
		"config": func(s *story) { s.answers[step{Start, "a"}] = "CreateContainerConfigError" },
	} {
		t.Run(name, func(t *testing.T) {
			runStory(t, `containers: [{name: a}, {name: b}]`, func(s *story) {
				trouble(s)
				s.takes[step{Pull, "b"}] = 45 * sec
				s.until(200 * sec)
				s.wantTimes("pull b", 0)
				s.wantTimes("start b", 45)
			})
		})
	}
}

func TestPullBackoff(t *testing.T) {
	runStory(t, `containers: [{name: a}, {name: b}]`, func(s *story) {
		s.answers[step{Pull, "a"}] = "ErrImagePull"
		s.wantStatus(sec, "Pending", "a ErrImagePull", "b running started ready")
		s.wantMessage("no luck")
		s.wantStatus(9*sec, "Pending", "a ImagePullBackOff", "b running started ready")
		s.wantMessage(`Back-off pulling image "a": ErrImagePull: no luck`)
		s.wantEvents("Failed BackOff",
			`0s Warning Failed: Failed to pull image "a": no luck`, "0s Warning Failed: Error: ErrImagePull",
			`3s Normal BackOff: Back-off pulling image "a"`, "3s Warning Failed: Error: ImagePullBackOff")
		s.until(700 * sec)
		s.answers[step{Pull, "a"}] = "ok"
		s.wantStatus(2000*sec, "Running", "a running started ready", "b running started ready")
		s.wantTimes("pull a", 0, 10, 30, 70, 150, 310, 610, 910)
	})
}

func TestAnImageThatArrivesEndsTheWait(t *testing.T) {
	for _, reason := range []string{"ErrImagePull", "ErrImageNeverPull"} {
		runStory(t, oneApp, func(s *story) {
			s.answers[step{Pull, "web"}] = reason
			s.until(101 * sec)
			s.answers[step{Pull, "web"}] = "ok"
			s.at(102*sec, ImagesArrived{})
			s.until(200 * sec)
			s.wantTimes("start web", 102)
		})
	}
}

func TestContainersWithOneImageShareItsBackoff(t *testing.T) {
	runStory(t, `containers: [{name: a, image: x}, {name: b, image: x}]`, func(s *story) {
		s.answers[step{Pull, "a"}], s.answers[step{Pull, "b"}] = "ErrImagePull", "ErrImagePull"
		s.wantStatus(100*sec, "Pending", "a ImagePullBackOff", "b ImagePullBackOff")
		s.wantTimes("pull a", 0, 10, 30, 70)
	})
}

func TestErrorsBeforeARunAreRetriedEvenUnderNever(t *testing.T) {
	for reason, kind := range map[string]OpKind{"ErrImageNeverPull": Pull, "InvalidImageName": Pull, "CreateContainerConfigError": Start} {
		t.Run(reason, func(t *testing.T) {
			runStory(t, "restartPolicy: Never\n"+oneApp, func(s *story) {
				s.answers[step{kind, "web"}] = reason
				s.wantStatus(30*sec, "Pending", "web "+reason)
				s.wantMessage("no luck")
				s.answers[step{kind, "web"}] = "ok"
				s.wantStatus(60*sec, "Running", "web running started ready")
				s.wantTimes("pull web", 0, 1, 3, 7, 15, 25, 35)
			})
		})
	}
}

func TestSandboxFailureIsRetried(t *testing.T) {
	runStory(t, oneApp, func(s *story) {
		s.answers[step{kind: CreateSandbox}] = "FailedMount FailedMount ok"
		s.wantStatus(2*sec, "Pending", "web ContainerCreating")
		s.wantCondition(2*sec, v1.PodReadyToStartContainers, "False since 0s")
		s.wantCondition(9*sec, v1.PodReadyToStartContainers, "True since 3s")
		s.wantEvents("FailedMount Created Started", "0s Warning FailedMount: no luck", "1s Warning FailedMount: no luck",
			"3s Normal Created: Container created", "3s Normal Started: Container started")
	})
}

func TestAPodThatDoesNotFitWaits(t *testing.T) {
	runStory(t, "activeDeadlineSeconds: 10\n"+oneApp, func(s *story) {
		s.takes[step{kind: Admit}] = 60 * sec
		s.at(0, Held{Reason: "OutOfmemory", Message: "no room"})
		s.wantStatus(59*sec, "Pending OutOfmemory", "web OutOfmemory")
		s.wantTrue("idle, with no start time", s.pod.Idle() && s.pod.Status().StartTime == nil)
		s.wantStatus(69*sec, "Running", "web running started ready")
	})
}

func TestFailedAdmissionIsRetried(t *testing.T) {
	runStory(t, oneApp, func(s *story) {
		s.answers[step{kind: Admit}] = "fail fail ok"
		s.until(60 * sec)
		s.wantTrace("admit start", "0s admit", "1s admit", "3s admit", "3s start web")
	})
}

func TestFailedPostStartStopsTheContainerWithItsPreStop(t *testing.T) {
	runStory(t, `containers: [{name: web, lifecycle: {postStart: {exec: {}}, preStop: {exec: {}}}}]`, func(s *story) {
		s.answers[step{PostStart, "web"}] = "fail fail ok"
		s.afterTerm["web"] = never
		s.wantStatus(61*sec, "Running", "web PostStartHookError restarts=1 last=Error(137)")
		s.wantStatus(69*sec, "Running", "web CrashLoopBackOff restarts=1 last=Error(137)")
		s.until(100 * sec)
		s.wantTrace("start preStop term kill", "0s start web", "0s preStop web", "0s term web", "30s kill web",
			"30s start web", "30s preStop web", "30s term web", "60s kill web", "70s start web")
		s.wantEvents("FailedPostStartHook Killing",
			"0s Warning FailedPostStartHook: PostStartHook failed: no luck", "0s Normal Killing: FailedPostStartHook",
			"30s Warning FailedPostStartHook: PostStartHook failed: no luck", "30s Normal Killing: FailedPostStartHook")
	})
}

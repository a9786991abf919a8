package why_test

import (
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"podherd/agent"
	"podherd/cmd/podherd/internal/why"
	"podherd/lifecycle"
)

var now = time.Date(2026, 1, 2, 15, 4, 5, 0, time.UTC)

func parse[T any](t *testing.T, text string) (value T) {
	t.Helper()
	if err := yaml.Unmarshal([]byte(text), &value); err != nil {
		t.Fatal(err)
	}
	return value
}

func want(t *testing.T, r why.Report, well bool, phrases ...string) {
	t.Helper()
	var text strings.Builder
	if err := r.Text(&text); err != nil {
		t.Fatal(err)
	}
	for _, phrase := range phrases {
		if r.Well != well || !strings.Contains(strings.Join(strings.Fields(text.String()), " "), phrase) {
			t.Errorf("want well %v and %q, got %v and:\n%s", well, phrase, r.Well, &text)
		}
	}
}

func TestHazardShowsUntilTheFileIsMended(t *testing.T) {
	const message = "a rollout will drop traffic; set maxUnavailable: 0"
	object := parse[why.Object](t, `{kind: Deployment, metadata: {name: web, annotations: {podherd/source: "web.yaml:1"}}, spec: {replicas: 1}, status: {readyReplicas: 1}}`)
	events := []v1.Event{{Type: v1.EventTypeWarning, Reason: "RolloutDropsTraffic", Message: message, LastTimestamp: metav1.NewTime(now)}}
	files := []agent.ManifestFile{{Path: "web.yaml", State: "Accepted", Warnings: []agent.ManifestProblem{{File: "web.yaml", Line: 9, Field: "spec.strategy", Message: message}}}}
	want(t, why.Workload(object, events, nil, files, now), true, "A rollout will drop traffic.", "web.yaml:9: spec.strategy Set maxUnavailable: 0.")
	files[0].Warnings = nil
	want(t, why.Workload(object, events, nil, files, now), true, "has 1 of 1 pod ready. Nothing is wrong.")
}

func TestRolloutThatRecoveredIsNotCalledStuck(t *testing.T) {
	object := parse[why.Object](t, `{kind: Deployment, metadata: {name: web}, spec: {replicas: 1}, status: {readyReplicas: 1}}`)
	events := []v1.Event{{Type: v1.EventTypeWarning, Reason: "ProgressDeadlineExceeded", LastTimestamp: metav1.NewTime(now)}}
	want(t, why.Workload(object, events, nil, nil, now), true, "Nothing is wrong.")
}

func TestFailedJob(t *testing.T) {
	object := parse[why.Object](t, `{kind: Job, metadata: {name: fill}, status: {conditions: [{type: Failed, status: "True", reason: BackoffLimitExceeded, message: Too many tries}]}}`)
	want(t, why.Workload(object, nil, nil, nil, now), false, "job/fill has failed.", "Too many tries.")
}

func TestNoCauseIsClaimedWithoutATimeline(t *testing.T) {
	h := parse[agent.PodHistory](t, `pod: {metadata: {name: web}, spec: {containers: [{name: app}]},
  status: {phase: Failed, containerStatuses: [{name: app, state: {terminated: {exitCode: 137, reason: Error, finishedAt: "2026-01-02T15:00:00Z"}}}]}}`)
	want(t, why.Pod(h, nil, now), false, "exited with code 137. The timeline has no record of why.")
}

func TestDeadMountAndFrozenShimHaveAdvice(t *testing.T) {
	waiting := func(message string) agent.PodHistory {
		return parse[agent.PodHistory](t, `pod: {metadata: {name: web}, spec: {containers: [{name: app}]}, status: {
  conditions: [{type: PodReadyToStartContainers, status: "True"}],
  containerStatuses: [{name: app, state: {waiting: {reason: CreateContainerError, message: "`+message+`"}}}]}}`)
	}
	want(t, why.Pod(waiting("/mnt/nas did not answer within 10s; is it on a dead mount?"), nil, now), false, "/mnt/nas did not answer", "umount -f -l")

	h := waiting("the pod's containerd shim did not answer Tasks/Create within 2m0s")
	h.Events = []v1.Event{{Type: v1.EventTypeWarning, Reason: "ShimNotResponding", Message: "sent SIGTERM without it", LastTimestamp: metav1.NewTime(now)}}
	want(t, why.Pod(h, nil, now), false, "podherd then kills its shim", "sent SIGTERM without it", "last output may be lost")
}

func TestEvictionNamesTheLimitToSet(t *testing.T) {
	const low = "The node was low on resource: "
	for message, field := range map[string]string{
		`Usage of EmptyDir volume "tmp" exceeds the limit "10Mi". It was using 30Mi.`:                          "spec.volumes[1].emptyDir.sizeLimit Raise",
		`Container proxy exceeded its local ephemeral storage limit "1Mi".`:                                    "spec.containers[1].resources.limits[ephemeral-storage] Raise",
		`Pod ephemeral local storage usage exceeds the total limit of containers 1Mi.`:                         "spec.containers[0].resources.limits[ephemeral-storage] Raise",
		low + `ephemeral-storage. The pod was using 9Gi, with 9Gi in emptyDir "tmp".`:                          "spec.volumes[1].emptyDir.sizeLimit Set",
		low + `ephemeral-storage. The pod was using 9Gi, with 9Gi in the writable layer of container "proxy".`: "spec.containers[1].resources.limits[ephemeral-storage] Set",
		low + `memory. The pod was using 3Gi, request is 0.`:                                                   "spec.containers[1].resources.limits.memory Set",
		low + `pids. The pod was using 9000, request is 0.`:                                                    "--pod-max-pids",
	} {
		pod := parse[*v1.Pod](t, `{metadata: {name: web, annotations: {podherd/source: "web.yaml:1"}}, status: {phase: Pending, reason: Evicted},
  spec: {containers: [{name: app, resources: {limits: {memory: 1Gi}}}, {name: proxy}], volumes: [{name: data}, {name: tmp}]}}`)
		pod.Status.Message = message
		want(t, why.Pod(agent.PodHistory{Pod: pod}, nil, now), false, "will start again", message, field)
		pod.Status.Phase = v1.PodFailed
		want(t, why.Pod(agent.PodHistory{Pod: pod}, nil, now), false, "will not run again", message, field)
	}
}

func TestKilledChildIsAProblemWhileRecent(t *testing.T) {
	h := parse[agent.PodHistory](t, `{oomKills: {app: 2}, pod: {metadata: {name: web}, spec: {containers: [{name: app, resources: {limits: {memory: 32Mi}}}]}, status: {phase: Running,
  conditions: [{type: PodReadyToStartContainers, status: "True"}, {type: Ready, status: "True"}], containerStatuses: [{name: app, ready: true, state: {running: {}}}]}}}`)
	want(t, why.Pod(h, nil, now), true, "killed 2 of its processes", "The limit is 32Mi")
	h.Events = []v1.Event{{Type: v1.EventTypeWarning, Reason: why.ProcessOOMKilled, Message: `Container "app" ran out of memory`, LastTimestamp: metav1.NewTime(now.Add(-time.Minute))}}
	want(t, why.Pod(h, nil, now), false, "killed 2 of its processes", "The last was 1m")
	want(t, why.Pod(h, nil, now.Add(time.Hour)), true, "killed 2 of its processes")
}

func TestProbeThatGets404PointsAtItsPathFirst(t *testing.T) {
	for _, name := range []string{lifecycle.CauseLiveness, lifecycle.CauseStartup} {
		h := parse[agent.PodHistory](t, `pod: {metadata: {name: web}, spec: {containers: [{name: app, `+name+`Probe: {httpGet: {path: /helthz, port: 80}}}]}, status: {phase: Running,
  conditions: [{type: PodReadyToStartContainers, status: "True"}], containerStatuses: [{name: app, state: {running: {}}}]}}`)
		h.Moments = []lifecycle.Moment{{At: now, Kind: lifecycle.MomentStop, Container: "app", Cause: name, NeverPassed: true, Detail: "HTTP probe failed with statuscode: 404"}}
		if got := why.Pod(h, nil, now).Findings[0].Changes[0]; got.Field != "spec.containers[0]."+name+"Probe.httpGet.path" {
			t.Errorf("the first change for a %s probe is %+v", name, got)
		}
	}
}

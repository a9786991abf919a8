package executor

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"podherd/agent/internal/desired"
	"podherd/lifecycle"
	"podherd/runtime"
)

func wantFact(t *testing.T, got, want lifecycle.Fact) {
	t.Helper()
	if got != want {
		t.Errorf("got %#v\nwant %#v", got, want)
	}
}

func TestEachOperationMakesItsCallsAndGivesItsFact(t *testing.T) {
	for _, test := range []struct {
		kind  lifecycle.OpKind
		calls string
		fact  lifecycle.Fact // nil for Done
	}{
		{lifecycle.Admit, "Admit", nil},
		{lifecycle.CreateSandbox, "AwaitRules CreateSandbox crun", lifecycle.SandboxCreated{PodIP: "192.0.2.2", HostIP: "192.0.2.1"}},
		{lifecycle.Pull, "EnsureVolumeImages EnsureImage", nil},
		{lifecycle.Start, "Start", lifecycle.Started{Op: op(lifecycle.Start), ContainerID: newFake().containerID(), ImageID: "sha256:1", CreatedAt: created, StartedAt: started}},
		{lifecycle.PostStart, "Hook warm", nil},
		{lifecycle.StartupProbe, "Probe started", lifecycle.Probed{Op: op(lifecycle.StartupProbe), Outcome: lifecycle.ProbePassed}},
		{lifecycle.LivenessProbe, "Probe alive", lifecycle.Probed{Op: op(lifecycle.LivenessProbe), Outcome: lifecycle.ProbePassed}},
		{lifecycle.ReadinessProbe, "Probe ready", lifecycle.Probed{Op: op(lifecycle.ReadinessProbe), Outcome: lifecycle.ProbePassed}},
		{lifecycle.Withdraw, "Withdraw", nil},
		{lifecycle.PreStop, "Hook flush", nil},
		{lifecycle.Signal, "Stop", lifecycle.Signalled{Op: op(lifecycle.Signal), Signal: "SIGTERM", At: started, Process: "sh", Handling: "ignored"}},
		{lifecycle.Kill, "Kill", lifecycle.Signalled{Op: op(lifecycle.Kill), Signal: "SIGKILL", At: started}},
		{lifecycle.Inspect, "Processes", lifecycle.Survived{Op: op(lifecycle.Inspect), Processes: "7 sync"}},
		{lifecycle.Await, "Await", lifecycle.Exited{Op: op(lifecycle.Await), Code: 137, Message: "bye", FinishedAt: started, OOMKilled: true}},
		{lifecycle.Release, "Release", nil},
		{lifecycle.RemoveSandbox, "RemoveSandbox", nil},
		{lifecycle.RemoveScratch, "RemoveScratch", nil},
		{lifecycle.RemovePod, "RemovePod", nil},
	} {
		f := newFake()
		if test.fact == nil {
			test.fact = lifecycle.Done{Op: op(test.kind)}
		}
		wantFact(t, f.do(t.Context(), test.kind), test.fact)
		wantLines(t, string(test.kind), f.calls, strings.Fields(test.calls)...)
	}
}

func TestWhichErrorBecomesWhichFact(t *testing.T) {
	broken := errors.New("broken")
	because := func(reason string) error { return &runtime.Error{Reason: reason, Err: broken} }
	failed := func(kind lifecycle.OpKind, reason, message string) lifecycle.Fact {
		return lifecycle.Failed{Op: op(kind), Reason: reason, Message: message}
	}
	for _, test := range []struct {
		kind   lifecycle.OpKind
		method string
		err    error
		want   lifecycle.Fact
	}{
		{lifecycle.CreateSandbox, "CreateSandbox", broken, failed(lifecycle.CreateSandbox, "", "broken")},
		{lifecycle.Pull, "EnsureImage", fmt.Errorf("pull: %w", because("ErrImagePull")), failed(lifecycle.Pull, "ErrImagePull", "pull: broken")},
		{lifecycle.Pull, "EnsureVolumeImages", because("ErrImageNeverPull"), failed(lifecycle.Pull, "ErrImageNeverPull", "broken")},
		{lifecycle.Start, "Start", because("CreateContainerConfigError"), failed(lifecycle.Start, "CreateContainerConfigError", "broken")},
		// Only a process that could not be launched counts as a run of the container.
		{lifecycle.Start, "Start", because("StartError"), lifecycle.StartFailed{Op: op(lifecycle.Start), ContainerID: newFake().containerID(), Message: "broken"}},
		{lifecycle.Start, "Start", fmt.Errorf("start: %w", runtime.ErrSandboxLost), lifecycle.SandboxLost{Op: op(lifecycle.Start)}},
		{lifecycle.Await, "Await", broken, failed(lifecycle.Await, "", "broken")}, // and not an exit
		{lifecycle.Signal, "Stop", context.DeadlineExceeded, failed(lifecycle.Signal, "", "context deadline exceeded")},
		{"Teleport", "", nil, failed("Teleport", "", `unknown operation "Teleport"`)},
	} {
		f := newFake()
		f.failures = map[string]error{test.method: test.err}
		wantFact(t, f.do(t.Context(), test.kind), test.want)
	}
}

func TestOnlyAProbeThatRanCanFail(t *testing.T) {
	for name, test := range map[string]struct {
		result runtime.Result
		err    error
		want   lifecycle.ProbeOutcome
	}{
		"exit code 1":        {runtime.Result{ExitCode: 1}, nil, lifecycle.ProbeFailed},
		"timeout":            {runtime.Result{TimedOut: true}, nil, lifecycle.ProbeFailed},
		"containerd is down": {runtime.Result{}, errors.New("connection refused"), lifecycle.ProbeErrored},
	} {
		f := newFake()
		f.result, f.failures = test.result, map[string]error{"Probe": test.err}
		if got, ok := f.do(t.Context(), lifecycle.LivenessProbe).(lifecycle.Probed); !ok || got.Outcome != test.want {
			t.Errorf("%s: got %+v, want the outcome %v", name, got, test.want)
		}
	}
}

func TestCancellationIsNotAFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, kind := range []lifecycle.OpKind{
			lifecycle.Admit, lifecycle.CreateSandbox, lifecycle.Pull, lifecycle.Start, lifecycle.PostStart, lifecycle.LivenessProbe,
			lifecycle.Await, lifecycle.Withdraw, lifecycle.PreStop, lifecycle.Signal, lifecycle.Inspect,
		} {
			f := newFake()
			f.hangs = true
			ctx, cancel := context.WithCancel(t.Context())
			time.AfterFunc(time.Millisecond, cancel)
			wantFact(t, f.do(ctx, kind), nil)
		}
	})
}

func TestStartThatSucceedsDespiteCancellationIsReported(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if got, ok := newFake().do(ctx, lifecycle.Start).(lifecycle.Started); !ok {
		t.Errorf("got %#v", got)
	}
}

func TestOnlyAHoldThatTheUserDidNotAskForIsAWarning(t *testing.T) {
	f := newFake()
	f.holds = []lifecycle.Held{
		{Message: "waiting for the pod that it replaces"}, {Reason: "Drained", Message: "the node is drained"},
		{Reason: "Stopped", Message: "it was stopped by hand"}, {Reason: "Unschedulable", Message: "Insufficient memory"},
	}
	wantFact(t, f.do(t.Context(), lifecycle.Admit), lifecycle.Done{Op: op(lifecycle.Admit)})
	wantLines(t, "events", f.events, "app Warning FailedScheduling: Insufficient memory")
	if !slices.EqualFunc(f.progress, f.holds, func(got lifecycle.Fact, want lifecycle.Held) bool { return got == want }) {
		t.Errorf("the worker was told of %v, want %v", f.progress, f.holds)
	}
}

func TestRuntimesReportsBecomeEventsOfTheContainer(t *testing.T) {
	f := newFake()
	f.do(t.Context(), lifecycle.Pull)
	wantLines(t, "events", f.events, "app Normal Pulling: from the registry")
}

func TestHookThatContainerdLostIsAWarningAndNoFailure(t *testing.T) {
	f := newFake()
	f.result.Lost = true
	wantFact(t, f.do(t.Context(), lifecycle.PostStart), lifecycle.Done{Op: op(lifecycle.PostStart)})
	if len(f.events) != 1 || !strings.HasPrefix(f.events[0], "app Warning HookInterrupted: PostStart hook") {
		t.Errorf("events: %q", f.events)
	}
}

// wantRedacted checks a fact, whose message the lifecycle turns into an event.
func wantRedacted(t *testing.T, fact lifecycle.Fact, want string) {
	t.Helper()
	if got := fmt.Sprintf("%+v", fact); strings.Contains(got, password) || !strings.Contains(got, want) {
		t.Errorf("got %s, want %q and no password", got, want)
	}
}

func TestSecretsInACommandsOutputAreHidden(t *testing.T) {
	for _, kind := range []lifecycle.OpKind{lifecycle.ReadinessProbe, lifecycle.PostStart, lifecycle.PreStop} {
		f := newFake()
		f.result = runtime.Result{Output: []byte("tried " + password)}
		wantRedacted(t, f.do(t.Context(), kind), "")
		f.result.ExitCode = 1
		wantRedacted(t, f.do(t.Context(), kind), "tried [secret]")
		f.secret = nil
		wantRedacted(t, f.do(t.Context(), kind), "not shown")
	}
}

// runc quotes the command, in which $(NAME) may have become a Secret's value.
func TestSecretsInAStartErrorAreHidden(t *testing.T) {
	f := newFake()
	f.failures = map[string]error{"Start": &runtime.Error{Reason: runtime.ReasonStartError, Err: fmt.Errorf("exec: %q: not found", "login "+password)}}
	wantRedacted(t, f.do(t.Context(), lifecycle.Start), `exec: "login [secret]": not found`)
}

func TestSecretsInAnHTTPAnswerAreHidden(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if conn, _, err := http.NewResponseController(w).Hijack(); err == nil {
			fmt.Fprintf(conn, "%s\r\n\r\n", password) // Go's client quotes an answer that is not HTTP
			_ = conn.Close()
		}
	}))
	defer server.Close()
	f := newFake()
	app, get := &f.pod.Spec.Containers[0], &v1.HTTPGetAction{Path: "/", Port: intstr.FromInt(server.Listener.Addr().(*net.TCPAddr).Port)}
	app.ReadinessProbe = &v1.Probe{ProbeHandler: v1.ProbeHandler{HTTPGet: get}, TimeoutSeconds: 60}
	app.Lifecycle.PreStop = &v1.LifecycleHandler{HTTPGet: get}
	wantRedacted(t, f.do(t.Context(), lifecycle.ReadinessProbe), "[secret]")
	wantRedacted(t, f.do(t.Context(), lifecycle.PreStop), "[secret]")
}

func TestWithdrawWaitsForConnectionsForHalfTheGraceAndAtMostThreeSeconds(t *testing.T) {
	for name, test := range map[string]struct {
		grace         int64
		deletionGrace *int64
		ports         []int32
		open, want    time.Duration
	}{
		"in no Service":        {30, nil, nil, time.Hour, 0},
		"on another port":      {30, nil, []int32{443}, time.Hour, 0},
		"they close":           {30, nil, []int32{80}, time.Second, time.Second},
		"they stay open":       {30, nil, []int32{80}, time.Hour, 3 * time.Second},
		"a short grace":        {1, nil, []int32{80}, time.Hour, 500 * time.Millisecond},
		"no grace":             {0, nil, []int32{80}, time.Hour, 0},
		"a grace of centuries": {1 << 62, nil, []int32{80}, time.Hour, 3 * time.Second},
		"the deletion's grace": {30, new(int64(4)), []int32{80}, time.Hour, 2 * time.Second},
	} {
		synctest.Test(t, func(t *testing.T) {
			f, began := newFake(), time.Now()
			f.pod.Spec.TerminationGracePeriodSeconds, f.pod.DeletionGracePeriodSeconds = &test.grace, test.deletionGrace
			f.ports, f.connectedUntil = test.ports, began.Add(test.open)
			wantFact(t, f.do(t.Context(), lifecycle.Withdraw), lifecycle.Done{Op: op(lifecycle.Withdraw)})
			if got := time.Since(began); got != test.want {
				t.Errorf("%s: waited for %v, want %v", name, got, test.want)
			}
		})
	}
}

func TestWithdrawStopsWaitingAtAnErrorOrACancellation(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, began := newFake(), time.Now()
		f.ports, f.connectedUntil = []int32{80}, began.Add(time.Hour)
		for method, want := range map[string]string{"Withdraw": "broken", "Connections": "count its connections: broken"} {
			f.failures = map[string]error{method: errors.New("broken")}
			wantFact(t, f.do(t.Context(), lifecycle.Withdraw), lifecycle.Failed{Op: op(lifecycle.Withdraw), Message: want})
		}
		f.failures = nil
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		wantFact(t, f.do(ctx, lifecycle.Withdraw), nil)
		if got := time.Since(began); got != time.Second {
			t.Errorf("waited for %v", got)
		}
	})
}

func TestAnUnsupportedVolumeRejectsOnlyAPodThatDoesNotRun(t *testing.T) {
	unsupported := fmt.Errorf("claim %q needs a driver, %w", "data", desired.ErrUnsupported)
	for _, c := range []struct {
		kind lifecycle.OpKind
		err  error
		want []lifecycle.Fact
	}{
		{lifecycle.CreateSandbox, unsupported, []lifecycle.Fact{lifecycle.Rejected{Reason: "UnsupportedField", Message: "Pod was rejected: " + unsupported.Error()}}},
		{lifecycle.CreateSandbox, errors.New("the claim is not bound"), nil},
		{lifecycle.Start, unsupported, nil}, // as of an ephemeral container
	} {
		f := newFake()
		f.failures = map[string]error{string(c.kind): c.err}
		if _, failed := f.do(t.Context(), c.kind).(lifecycle.Failed); !failed || !slices.Equal(f.progress, c.want) {
			t.Errorf("%s with %q: failed: %v, after %v; want %v", c.kind, c.err, failed, f.progress, c.want)
		}
	}
}

package executor

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"podherd/agent/internal/pods/worker"
	"podherd/lifecycle"
	"podherd/runtime"
)

const password = "hunter2"

var created, started = time.Unix(1, 0), time.Unix(2, 0)

// fake is the runtime and the Services, for one pod with the container "app" and a Secret.
type fake struct {
	pod    *v1.Pod
	secret *v1.Secret

	failures map[string]error // by method
	hangs    bool             // each call lasts until its context ends
	result   runtime.Result   // of a probe or a hook
	holds    []lifecycle.Held // the reasons for which admission waits
	ports    []int32          // that Services lead to
	// connectedUntil is when the last connection to port 80 closes.
	connectedUntil time.Time

	calls, events []string
	progress      []lifecycle.Fact
}

func newFake() *fake {
	probe := func(command string) *v1.Probe {
		return &v1.Probe{ProbeHandler: v1.ProbeHandler{Exec: &v1.ExecAction{Command: []string{command}}}, TimeoutSeconds: 1}
	}
	return &fake{
		secret: &v1.Secret{Data: map[string][]byte{"password": []byte(password)}},
		pod: &v1.Pod{Status: v1.PodStatus{PodIP: "127.0.0.1"}, Spec: v1.PodSpec{TerminationGracePeriodSeconds: new(int64(30)), Containers: []v1.Container{{
			Name: "app", EnvFrom: []v1.EnvFromSource{{SecretRef: &v1.SecretEnvSource{}}},
			StartupProbe: probe("started"), LivenessProbe: probe("alive"), ReadinessProbe: probe("ready"),
			Lifecycle: &v1.Lifecycle{
				PostStart: &v1.LifecycleHandler{Exec: &v1.ExecAction{Command: []string{"warm"}}},
				PreStop:   &v1.LifecycleHandler{Exec: &v1.ExecAction{Command: []string{"flush"}}},
			},
		}}}},
	}
}

func op(kind lifecycle.OpKind) lifecycle.Op {
	return lifecycle.Op{Kind: kind, Container: "app", Run: 2}
}

func (f *fake) containerID() string {
	return runtime.Run{Pod: f.pod, Container: "app", Number: 2}.ContainerID()
}

// do carries out an operation with an Executor that is connected to f.
func (f *fake) do(ctx context.Context, kind lifecycle.OpKind) lifecycle.Fact {
	e := &Executor{
		Sandboxes: f, Images: f, Containers: f, Services: f, Admit: f.admit,
		WithClasses: func(pod *v1.Pod) *v1.Pod {
			pod = pod.DeepCopy()
			pod.Spec.RuntimeClassName = new("crun")
			return pod
		},
		Secret: func(*v1.Pod, string) (*v1.Secret, bool) { return f.secret, true },
		Record: func(_ *v1.Pod, e lifecycle.Event) {
			f.events = append(f.events, fmt.Sprintf("%s %s %s: %s", e.Container, e.Type, e.Reason, e.Message))
		},
	}
	return e.Do(ctx, worker.Job{Op: op(kind), Pod: f.pod, Progress: func(fact lifecycle.Fact) { f.progress = append(f.progress, fact) }})
}

func wantLines(t *testing.T, what string, got []string, want ...string) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("%s: got %q, want %q", what, got, want)
	}
}

func (f *fake) call(ctx context.Context, method string, args ...string) error {
	f.calls = append(f.calls, append([]string{method}, args...)...)
	if f.hangs {
		<-ctx.Done()
		return &runtime.Error{Reason: runtime.ReasonStartError, Err: ctx.Err()}
	}
	return f.failures[method]
}

func (f *fake) admit(ctx context.Context, _ *v1.Pod, held func(lifecycle.Held)) error {
	for _, reason := range f.holds {
		held(reason)
	}
	return f.call(ctx, "Admit")
}

func (f *fake) AwaitRules(ctx context.Context) { _ = f.call(ctx, "AwaitRules") }

func (f *fake) Withdraw(ctx context.Context, _ *v1.Pod) ([]int32, error) {
	return f.ports, f.call(ctx, "Withdraw")
}

func (f *fake) Connections(_ *v1.Pod, ports []int32) (int, error) {
	if slices.Contains(ports, 80) && time.Now().Before(f.connectedUntil) {
		return 1, f.failures["Connections"]
	}
	return 0, f.failures["Connections"]
}

func (f *fake) CreateSandbox(ctx context.Context, pod *v1.Pod, _ runtime.Report) (runtime.Addresses, error) {
	return runtime.Addresses{PodIP: "192.0.2.2", HostIP: "192.0.2.1"}, f.call(ctx, "CreateSandbox", *pod.Spec.RuntimeClassName)
}

func (f *fake) RemoveSandbox(ctx context.Context, _ *v1.Pod) error {
	return f.call(ctx, "RemoveSandbox")
}

func (f *fake) RemoveScratch(*v1.Pod) error { return f.call(context.Background(), "RemoveScratch") }

func (f *fake) RemovePod(*v1.Pod) error { return f.call(context.Background(), "RemovePod") }

func (f *fake) EnsureVolumeImages(ctx context.Context, _ runtime.Run, _ runtime.Report) error {
	return f.call(ctx, "EnsureVolumeImages")
}

func (f *fake) EnsureImage(ctx context.Context, _ runtime.Run, report runtime.Report) error {
	report(v1.EventTypeNormal, "Pulling", "from the registry")
	return f.call(ctx, "EnsureImage")
}

func (f *fake) Start(ctx context.Context, _ runtime.Run) (runtime.Started, error) {
	return runtime.Started{ImageID: "sha256:1", CreatedAt: created, StartedAt: started}, f.call(ctx, "Start")
}

func (f *fake) Await(ctx context.Context, _ runtime.Run) (runtime.Exit, error) {
	return runtime.Exit{Code: 137, Message: "bye", At: started, OOMKilled: true}, f.call(ctx, "Await")
}

func (f *fake) Probe(ctx context.Context, _ runtime.Run, cmd runtime.Command) (runtime.Result, error) {
	return f.result, f.call(ctx, "Probe", cmd.Args...)
}

func (f *fake) Hook(ctx context.Context, _ runtime.Run, cmd runtime.Command) (runtime.Result, error) {
	return f.result, f.call(ctx, "Hook", cmd.Args...)
}

func (f *fake) Stop(ctx context.Context, _ runtime.Run) (runtime.Signalled, error) {
	return runtime.Signalled{Signal: "SIGTERM", At: started, Process: "sh", Handling: "ignored"}, f.call(ctx, "Stop")
}

func (f *fake) Kill(ctx context.Context, _ runtime.Run) (runtime.Signalled, error) {
	return runtime.Signalled{Signal: "SIGKILL", At: started}, f.call(ctx, "Kill")
}

func (f *fake) Processes(ctx context.Context, _ runtime.Run) string {
	_ = f.call(ctx, "Processes")
	return "7 sync"
}

func (f *fake) Release(ctx context.Context, _ runtime.Run) error { return f.call(ctx, "Release") }

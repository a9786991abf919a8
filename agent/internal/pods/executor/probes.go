package executor

import (
	"context"
	"errors"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"

	"podherd/agent/internal/desired/redact"
	"podherd/agent/internal/pods/worker"
	"podherd/lifecycle"
	"podherd/lifecycle/podspec"
	"podherd/probes"
	"podherd/runtime"
)

var outcomes = map[probes.Outcome]lifecycle.ProbeOutcome{
	probes.Success: lifecycle.ProbePassed,
	probes.Warning: lifecycle.ProbeWarned,
	probes.Failure: lifecycle.ProbeFailed,
	probes.Error:   lifecycle.ProbeErrored,
}

func (e *Executor) probe(ctx context.Context, job worker.Job) lifecycle.Probed {
	t := e.target(job, e.Containers.Probe)
	var probe *v1.Probe
	switch job.Op.Kind {
	case lifecycle.StartupProbe:
		probe = t.Container.StartupProbe
	case lifecycle.LivenessProbe:
		probe = t.Container.LivenessProbe
	default:
		probe = t.Container.ReadinessProbe
	}
	result := probes.Check(ctx, probe, t)
	if probe.HTTPGet != nil && result.Outcome != probes.Success { // it may quote the answer
		result.Message = redact.New(job.Pod, e.Secret).Hide(result.Message)
	}
	return lifecycle.Probed{Op: job.Op, Outcome: outcomes[result.Outcome], Message: result.Message}
}

func (e *Executor) hook(ctx context.Context, job worker.Job) error {
	t := e.target(job, func(ctx context.Context, run runtime.Run, cmd runtime.Command) (runtime.Result, error) {
		result, err := e.Containers.Hook(ctx, run, cmd)
		if result.Lost {
			e.reporter(job)(v1.EventTypeWarning, "HookInterrupted", string(job.Op.Kind)+" hook was being launched when containerd stopped; it may not have run, and is not run again")
		}
		return result, err
	})
	hook := t.Container.Lifecycle.PreStop
	if job.Op.Kind == lifecycle.PostStart {
		hook = t.Container.Lifecycle.PostStart
	}
	err := probes.RunHook(ctx, hook, t)
	if err != nil && hook.HTTPGet != nil { // it may quote the answer
		return errors.New(redact.New(job.Pod, e.Secret).Hide(err.Error()))
	}
	return err
}

func (e *Executor) target(job worker.Job, exec func(context.Context, runtime.Run, runtime.Command) (runtime.Result, error)) probes.Target {
	return probes.Target{
		Container: podspec.Container(&job.Pod.Spec, job.Op.Container),
		IP:        job.Pod.Status.PodIP,
		Exec: func(ctx context.Context, args []string, timeout time.Duration) (probes.ExecResult, error) {
			result, err := exec(ctx, runOf(job), runtime.Command{Name: strings.ToLower(string(job.Op.Kind)), Args: args, Timeout: timeout})
			return probes.ExecResult{ExitCode: result.ExitCode, Output: e.redacted(job.Pod, result), TimedOut: result.TimedOut}, err
		},
	}
}

// redacted returns a command's output fit for events, the log and the status, which tell only of failures.
func (e *Executor) redacted(pod *v1.Pod, result runtime.Result) []byte {
	if result.ExitCode == 0 && !result.TimedOut {
		return nil
	}
	return []byte(redact.New(pod, e.Secret).HideOrWithhold(string(result.Output)))
}

// Package executor carries out the lifecycle's operations on the real machine
// and words their results as facts. It decides nothing. [Executor.Do] blocks
// for as long as its operation takes.
package executor

import (
	"context"
	"errors"
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"

	"podherd/agent/internal/builtin/services"
	"podherd/agent/internal/pods/admission"
	"podherd/agent/internal/pods/worker"
	"podherd/lifecycle"
	"podherd/runtime"
)

// Executor is safe for concurrent use.
type Executor struct {
	Runtime  *runtime.Runtime
	Gate     *admission.Gate
	Services *services.Router
	Record   func(pod *v1.Pod, event lifecycle.Event)
	// Secret returns nil for one that does not exist.
	Secret func(namespace, name string) *v1.Secret
}

// Do is [worker.Config.Do].
func (e *Executor) Do(ctx context.Context, job worker.Job) lifecycle.Fact {
	fact, err := e.do(ctx, job)
	switch named, _ := errors.AsType[*runtime.Error](err); {
	case err == nil:
		return fact
	case ctx.Err() != nil:
		return nil // not the container's doing
	case errors.Is(err, runtime.ErrSandboxLost):
		return lifecycle.SandboxLost{Op: job.Op}
	case named == nil:
		return lifecycle.Failed{Op: job.Op, Message: err.Error()}
	case named.Reason == runtime.ReasonStartError:
		return lifecycle.StartFailed{Op: job.Op, ContainerID: runOf(job).ContainerID(), Message: err.Error()}
	default:
		return lifecycle.Failed{Op: job.Op, Reason: named.Reason, Message: err.Error()}
	}
}

func runOf(job worker.Job) runtime.Run {
	return runtime.Run{Pod: job.Pod, Container: job.Op.Container, Number: job.Op.Run}
}

func (e *Executor) do(ctx context.Context, job worker.Job) (lifecycle.Fact, error) {
	op, run, done := job.Op, runOf(job), lifecycle.Done{Op: job.Op}
	switch op.Kind {
	case lifecycle.Admit:
		return done, e.Gate.Admit(ctx, job.Pod, func(hold admission.Hold) {
			if hold.Reason != "" && hold.Reason != "Drained" && hold.Reason != "Stopped" {
				e.reporter(job)(v1.EventTypeWarning, "FailedScheduling", hold.Message)
			}
			job.Progress(lifecycle.Held(hold))
		})
	case lifecycle.Withdraw:
		return done, e.withdraw(ctx, job.Pod)
	case lifecycle.CreateSandbox:
		at, err := e.Runtime.CreateSandbox(ctx, e.Gate.Classed(job.Pod), e.reporter(job))
		return lifecycle.SandboxCreated{PodIP: at.PodIP, HostIP: at.HostIP}, err
	case lifecycle.Pull:
		if err := e.Runtime.EnsureVolumeImages(ctx, run, e.reporter(job)); err != nil {
			return nil, err
		}
		return done, e.Runtime.EnsureImage(ctx, run, e.reporter(job))
	case lifecycle.Start:
		s, err := e.Runtime.Start(ctx, run)
		return lifecycle.Started{Op: op, ContainerID: run.ContainerID(), ImageID: s.ImageID, CreatedAt: s.CreatedAt, StartedAt: s.StartedAt}, err
	case lifecycle.Await:
		x, err := e.Runtime.Await(ctx, run)
		return lifecycle.Exited{Op: op, Code: x.Code, Message: x.Message, FinishedAt: x.At, OOMKilled: x.OOMKilled, Vanished: x.Vanished, ShimDied: x.ShimDied}, err
	case lifecycle.PostStart, lifecycle.PreStop:
		return done, e.hook(ctx, job)
	case lifecycle.StartupProbe, lifecycle.LivenessProbe, lifecycle.ReadinessProbe:
		return e.probe(ctx, job), ctx.Err()
	case lifecycle.Signal:
		sent, err := e.Runtime.Stop(ctx, run)
		return lifecycle.Signalled{Op: op, Signal: sent.Signal, At: sent.At, Process: sent.Process, Handling: lifecycle.Handling(sent.Handling)}, err
	case lifecycle.Kill:
		sent, err := e.Runtime.Kill(ctx, run)
		return lifecycle.Signalled{Op: op, Signal: sent.Signal, At: sent.At}, err
	case lifecycle.Inspect:
		return lifecycle.Survived{Op: op, Processes: e.Runtime.Processes(ctx, run)}, ctx.Err()
	case lifecycle.Release:
		return done, e.Runtime.Release(ctx, run)
	case lifecycle.RemoveSandbox:
		return done, e.Runtime.RemoveSandbox(ctx, job.Pod)
	case lifecycle.RemovePod:
		return done, e.Runtime.RemovePod(job.Pod)
	}
	panic(fmt.Sprintf("unknown operation %q", op.Kind))
}

func (e *Executor) reporter(job worker.Job) runtime.Report {
	return func(eventType, reason, message string) {
		e.Record(job.Pod, lifecycle.Event{At: time.Now(), Container: job.Op.Container, Type: eventType, Reason: reason, Message: message})
	}
}

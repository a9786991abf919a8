// Package executor carries out the lifecycle's operations on the real machine
// and reports their results as facts. It decides nothing. [Executor.Do] blocks
// for as long as its operation takes.
package executor

import (
	"context"
	"errors"
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"

	"podherd/agent/internal/desired"
	"podherd/agent/internal/desired/redact"
	"podherd/agent/internal/pods/worker"
	"podherd/internal/apitypes"
	"podherd/lifecycle"
	"podherd/runtime"
)

// Sandboxes is the part of the runtime that works on a pod as a whole.
type Sandboxes interface {
	CreateSandbox(context.Context, *v1.Pod, runtime.Report) (runtime.Addresses, error)
	Connections(pod *v1.Pod, ports []int32) (int, error)
	RemoveSandbox(context.Context, *v1.Pod) error
	RemoveScratch(*v1.Pod) error
	RemovePod(*v1.Pod) error
}

// Images is the part that pulls.
type Images interface {
	EnsureVolumeImages(context.Context, runtime.Run, runtime.Report) error
	EnsureImage(context.Context, runtime.Run, runtime.Report) error
}

// Containers is the part that works on one run of a container.
type Containers interface {
	Start(context.Context, runtime.Run) (runtime.Started, error)
	Await(context.Context, runtime.Run) (runtime.Exit, error)
	Probe(context.Context, runtime.Run, runtime.Command) (runtime.Result, error)
	Hook(context.Context, runtime.Run, runtime.Command) (runtime.Result, error)
	Stop(context.Context, runtime.Run) (runtime.Signalled, error)
	Kill(context.Context, runtime.Run) (runtime.Signalled, error)
	Processes(context.Context, runtime.Run) string
	Release(context.Context, runtime.Run) error
}

// Services is what a pod's start and stop need of the node's Services.
type Services interface {
	// AwaitRules gives the Services that came with a pod a moment to begin forwarding.
	AwaitRules(context.Context)
	// Withdraw takes a pod out of its Services, and returns the TCP ports that they led to.
	Withdraw(context.Context, *v1.Pod) ([]int32, error)
}

// Executor is safe for concurrent use.
type Executor struct {
	Sandboxes  Sandboxes
	Images     Images
	Containers Containers
	Services   Services
	// Admit returns when a pod may start, and tells held of each reason to wait.
	Admit func(ctx context.Context, pod *v1.Pod, held func(lifecycle.Held)) error
	// PrepareDevices, if set, comes before each start of a container.
	PrepareDevices func(ctx context.Context, pod *v1.Pod, container string) error
	// Allocate is Admit for the new resources of a pod that has been admitted.
	Allocate func(ctx context.Context, pod *v1.Pod, held func(lifecycle.Held)) error
	// Resize gives a pod's cgroups the resources of its spec.
	Resize func(context.Context, *v1.Pod) error
	// AwaitObjects, if set, gives the source of a pod's objects a few seconds to find them.
	AwaitObjects func(context.Context, *v1.Pod) error
	// WithClasses adds to a pod what its RuntimeClass asks for.
	WithClasses func(*v1.Pod) *v1.Pod
	// Secret finds the values to hide.
	Secret redact.Secrets
	Record func(pod *v1.Pod, event lifecycle.Event)
}

// Do is [worker.Config.Do].
func (e *Executor) Do(ctx context.Context, job worker.Job) lifecycle.Fact {
	do := e.do
	if job.Op.Kind == lifecycle.Await {
		do = e.await
	}
	fact, err := do(ctx, job)
	if err == nil {
		return fact
	}
	return e.failure(ctx, job, err)
}

func (e *Executor) failure(ctx context.Context, job worker.Job, err error) lifecycle.Fact {
	if rejected, ok := errors.AsType[lifecycle.Rejected](err); ok {
		return rejected
	}
	switch known, _ := errors.AsType[*runtime.Error](err); {
	case ctx.Err() != nil:
		return nil // not the container's doing
	case errors.Is(err, runtime.ErrSandboxLost):
		return lifecycle.SandboxLost{Op: job.Op}
	case known == nil:
		return lifecycle.Failed{Op: job.Op, Message: err.Error()}
	case known.Reason == runtime.ReasonStartError: // runc quotes the command, which may hold a Secret through $(NAME)
		return lifecycle.StartFailed{Op: job.Op, ContainerID: runOf(job).ContainerID(), Message: redact.New(job.Pod, e.Secret).Hide(err.Error())}
	default:
		return lifecycle.Failed{Op: job.Op, Reason: known.Reason, Message: err.Error()}
	}
}

func runOf(job worker.Job) runtime.Run {
	return runtime.Run{Pod: job.Pod, Container: job.Op.Container, Number: job.Op.Run}
}

func (e *Executor) do(ctx context.Context, job worker.Job) (lifecycle.Fact, error) {
	op, run, done := job.Op, runOf(job), lifecycle.Done{Op: job.Op}
	if needs := op.Kind == lifecycle.CreateSandbox || op.Kind == lifecycle.Pull || op.Kind == lifecycle.Start; needs && e.AwaitObjects != nil {
		if err := e.AwaitObjects(ctx, job.Pod); err != nil {
			return nil, err
		}
	}
	switch op.Kind {
	case lifecycle.Admit:
		return done, e.Admit(ctx, job.Pod, func(held lifecycle.Held) {
			if held.Reason == apitypes.ReasonWaitingForCluster {
				e.reporter(job)(v1.EventTypeWarning, held.Reason, held.Message)
			} else if held.Reason != "" && held.Reason != "Drained" && held.Reason != "Stopped" {
				e.reporter(job)(v1.EventTypeWarning, "FailedScheduling", held.Message)
			}
			job.Progress(held)
		})
	case lifecycle.Allocate:
		return done, e.Allocate(ctx, job.Wanted, func(held lifecycle.Held) {
			job.Progress(lifecycle.ResizeHeld(held))
		})
	case lifecycle.Resize:
		return done, e.Resize(ctx, job.Pod)
	case lifecycle.Withdraw:
		return done, e.withdraw(ctx, job.Pod)
	case lifecycle.CreateSandbox:
		e.Services.AwaitRules(ctx)
		at, err := e.Sandboxes.CreateSandbox(ctx, e.WithClasses(job.Pod), e.reporter(job))
		if errors.Is(err, desired.ErrUnsupported) { // only here, where nothing of the pod runs
			job.Progress(lifecycle.Rejected{Reason: desired.ReasonUnsupported, Message: "Pod was rejected: " + err.Error()})
		}
		return lifecycle.SandboxCreated(at), err
	case lifecycle.Pull:
		if err := e.Images.EnsureVolumeImages(ctx, run, e.reporter(job)); err != nil {
			return nil, err
		}
		if err := e.Images.EnsureImage(ctx, run, e.reporter(job)); err != nil || e.PrepareDevices == nil {
			return done, err
		}
		return done, e.PrepareDevices(ctx, job.Pod, op.Container) // here, since a stop can interrupt a pull and not a start
	case lifecycle.Start:
		s, err := e.Containers.Start(ctx, run)
		return lifecycle.Started{Op: op, ContainerID: run.ContainerID(), ImageID: s.ImageID, CreatedAt: s.CreatedAt, StartedAt: s.StartedAt, User: s.User}, err
	case lifecycle.PostStart, lifecycle.PreStop:
		return done, e.hook(ctx, job)
	case lifecycle.StartupProbe, lifecycle.LivenessProbe, lifecycle.ReadinessProbe:
		return e.probe(ctx, job), ctx.Err()
	case lifecycle.Signal:
		sent, err := e.Containers.Stop(ctx, run)
		return lifecycle.Signalled{Op: op, Signal: sent.Signal, At: sent.At, Process: sent.Process, Handling: lifecycle.Handling(sent.Handling)}, err
	case lifecycle.Kill:
		sent, err := e.Containers.Kill(ctx, run)
		return lifecycle.Signalled{Op: op, Signal: sent.Signal, At: sent.At}, err
	case lifecycle.Inspect:
		return lifecycle.Survived{Op: op, Processes: e.Containers.Processes(ctx, run)}, ctx.Err()
	case lifecycle.Release:
		return done, e.Containers.Release(ctx, run)
	case lifecycle.RemoveScratch:
		return done, e.Sandboxes.RemoveScratch(job.Pod)
	case lifecycle.RemoveSandbox:
		return done, e.Sandboxes.RemoveSandbox(ctx, job.Pod)
	case lifecycle.RemovePod:
		return done, e.Sandboxes.RemovePod(job.Pod)
	}
	return nil, fmt.Errorf("unknown operation %q", op.Kind)
}

// await lasts as long as its container runs. Below the frames of do and failure, its stack would take 16 KiB instead of 8.
func (e *Executor) await(ctx context.Context, job worker.Job) (lifecycle.Fact, error) {
	x, err := e.Containers.Await(ctx, runOf(job))
	return lifecycle.Exited{Op: job.Op, Code: x.Code, Message: x.Message, FinishedAt: x.At, OOMKilled: x.OOMKilled, Vanished: x.Vanished, ShimDied: x.ShimDied, ShimNeighbours: x.ShimNeighbours}, err
}

func (e *Executor) reporter(job worker.Job) runtime.Report {
	return func(eventType, reason, message string) {
		e.Record(job.Pod, lifecycle.Event{At: time.Now(), Container: job.Op.Container, Type: eventType, Reason: reason, Message: message})
	}
}

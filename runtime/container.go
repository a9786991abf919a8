package runtime

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	v1 "k8s.io/api/core/v1"

	"podherd/runtime/internal/daemon"
	"podherd/runtime/internal/startqueue"
	"podherd/runtime/internal/task"
)

// ErrSandboxLost says that a container cannot start because its pod's namespaces are gone.
var ErrSandboxLost = errors.New("the pod's sandbox is gone")

// ReasonStartError is the reason of a process that could not be launched.
// Unlike other failures of Start it uses up the run, which must be released.
const ReasonStartError = "StartError"

// logTimeout is how long an exit waits for the end of its output.
const logTimeout = time.Second

// Started describes a run whose process was launched. It may have ended since.
type Started struct {
	ImageID              string
	CreatedAt, StartedAt time.Time
	User                 *v1.LinuxContainerUser // nil if it is not known
}

// Start launches a run, unless an earlier call has. It fails with
// [ErrSandboxLost] or an *[Error].
func (r *Runtime) Start(ctx context.Context, run Run) (Started, error) {
	if err := run.check(reasonConfigError); err != nil {
		return Started{}, err
	}
	leave, err := r.starts.Enter(ctx, startqueue.Containers)
	if err != nil {
		return Started{}, &Error{"CreateContainerError", err}
	}
	defer leave()
	r.oomKills.Watch(string(run.Pod.UID))
	if err := r.expectCreate(run, run.id()); err != nil {
		return Started{}, &Error{"CreateContainerError", err}
	}
	started, err := r.tasks.Start(ctx, task.Request{
		ID:           run.id(),
		BuildSpec:    func(ctx context.Context) (task.ContainerSpec, error) { return r.buildSpec(ctx, run) },
		DuringCreate: func(ctx context.Context) { r.prepareNextRootfs(ctx, run.Pod, run.Container) },
		OutputConnected: func(ctx context.Context) {
			if err := r.logs.Attach(ctx, run.log()); err != nil {
				r.cfg.Logger.Warn("cannot keep a container's output", "pod", run.Pod.Namespace+"/"+run.Pod.Name, "container", run.Container, "reason", err)
			}
		},
	})
	unfinished := err != nil && (ctx.Err() != nil || daemon.IsShimTimeout(err)) // the OCI runtime may still be at work, and the start is taken up again
	if !unfinished {
		r.sandbox(run.Pod).Release(run.id())
	}
	if err == nil {
		r.storeRootfs(run, leave)
		if run.Number == 0 { // one that has failed will likely fail again
			r.createEarly(run.Pod, run.Container)
		}
		r.prepareRestartLater(run)
		return Started{ImageID: started.Labels[labelImageID], CreatedAt: started.CreatedAt, StartedAt: started.StartedAt, User: userOf(started.Labels)}, nil
	}
	if _, launch := errors.AsType[*task.LaunchError](err); launch {
		return Started{}, &Error{ReasonStartError, r.redactCommand(run, err)}
	}
	if !unfinished {
		err = errors.Join(err, r.removeFiles(run))
	}
	if _, named := errors.AsType[*Error](err); named || errors.Is(err, ErrSandboxLost) {
		return Started{}, err
	}
	return Started{}, &Error{"CreateContainerError", err}
}

// Backlogged reports whether the start of a sandbox or a container waits for its turn. It does not block.
func (r *Runtime) Backlogged() bool {
	return r.starts.Waiting(startqueue.Containers)+r.starts.Waiting(startqueue.Sandboxes) > 0
}

// expectCreate readies the machine for the OCI runtime. The sandbox's mounts stay in its sight until user releases them.
func (r *Runtime) expectCreate(run Run, user string) error {
	r.moves.Expect(r.cgroups, string(run.Pod.UID), run.id())
	r.makeRoom(false)
	if err := r.sandbox(run.Pod).MountOnNode(user); err != nil {
		return fmt.Errorf("mount the pod's sandbox: %w", err)
	}
	return nil
}

// Exit is how a run ended.
type Exit struct {
	Code      int32
	At        time.Time
	Message   string // the termination message
	OOMKilled bool
	Vanished  bool // nobody saw the code
	ShimDied  bool // and with it every container of the pod
	// ShimNeighbours is how many other pods shared the shim that died.
	ShimNeighbours int
}

// Await returns when the run has ended and its log is written. It fails only if ctx ends.
// Called after [Runtime.Stop] or [Runtime.Kill], it does not depend on a shim that answers.
func (r *Runtime) Await(ctx context.Context, run Run) (Exit, error) {
	defer r.watchProcessLimit(run)()
	r.oomKills.Watch(string(run.Pod.UID)) // if an earlier agent started it
	stopWatching := r.watchOOMKills(ctx, run)
	exit, err := r.tasks.Wait(ctx, run.id())
	stopWatching()
	if err != nil {
		return Exit{}, err
	}
	if r.oomKills.Explain(string(run.Pod.UID), exit.At) && exit.MaybeOOM && !exit.ShimDied {
		exit.OOMKilled = true
	}
	r.warnOfLostShim(run.Pod, exit)
	bounded, cancel := context.WithTimeout(ctx, logTimeout)
	defer cancel()
	r.logs.WaitEnd(bounded, run.log())
	return Exit{
		Code: exit.Code, At: exit.At, Message: r.terminationMessage(ctx, run, exit.Code),
		OOMKilled: exit.OOMKilled, Vanished: exit.Vanished, ShimDied: exit.ShimDied, ShimNeighbours: exit.ShimNeighbours,
	}, context.Cause(ctx)
}

// Release deletes what a run left, but for its log.
func (r *Runtime) Release(ctx context.Context, run Run) error {
	leave, err := r.cleanups.Enter(ctx, startqueue.Containers)
	if err != nil {
		return err
	}
	defer leave()
	if err := r.deleteContainer(ctx, run.Pod, run.id(), !r.needsShim(run.Pod)); err != nil {
		return err
	}
	return r.postpone(run.Pod, r.removeFiles(run))
}

func (r *Runtime) removeFiles(run Run) error {
	err := os.Remove(r.messagePath(run))
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return errors.Join(err, r.removeRunMounts(run), r.logs.Remove(run.log()))
}

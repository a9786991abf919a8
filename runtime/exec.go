package runtime

import (
	"context"
	"time"

	"podherd/runtime/internal/daemon"
)

// Command is a process to run in a container, with its user, environment and capabilities.
type Command struct {
	// Name says what it is for, in lower-case letters, such as "liveness".
	Name string
	Args []string
	// Timeout counts from the launch. Hooks have none.
	Timeout time.Duration
}

// Result is how a command that was launched ended.
type Result struct {
	ExitCode int
	Output   []byte // the start of stdout, then of stderr
	TimedOut bool
	// Lost says that containerd died while it launched a hook. The hook may or
	// may not have run, is no longer running, and has no exit code.
	Lost bool
}

// Probe runs a command, and kills its process group at the timeout. It fails
// rather than wait for containerd, or blame its silence on the command.
func (r *Runtime) Probe(ctx context.Context, run Run, cmd Command) (Result, error) {
	result, err := r.tasks.Probe(ctx, run.id(), cmd.Name, cmd.Args, cmd.Timeout)
	return Result(result), err
}

// Hook runs a command once in the life of a run: a second call with the same
// name, even after a crash, waits for the first one's result. If ctx ends the
// command goes on. A shim that does not answer is waited for: that is no failure of the hook.
func (r *Runtime) Hook(ctx context.Context, run Run, cmd Command) (Result, error) {
	for warned := false; ; warned = true {
		result, err := r.tasks.Hook(ctx, run.id(), cmd.Name, cmd.Args)
		if !daemon.IsShimTimeout(err) || ctx.Err() != nil {
			return Result(result), err
		} else if !warned {
			r.warnOfShim(run.Pod, "the "+cmd.Name+" hook waits for it")
		}
	}
}

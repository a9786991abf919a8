package probes

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"

	"podherd/lifecycle/podspec"
)

// ExecFunc runs a command in the container, without a shell. An error means
// that the command could not be run, never that it failed. The function
// enforces timeout (0: none) itself, counted from the launch, so that a slow
// runtime is not blamed on the app.
type ExecFunc func(ctx context.Context, command []string, timeout time.Duration) (ExecResult, error)

// ExecResult is how a command that was launched ended.
type ExecResult struct {
	ExitCode int
	Output   []byte // stdout, then stderr
	TimedOut bool
}

func (r ExecResult) text() string {
	return string(bytes.TrimSpace(r.Output[:min(len(r.Output), maxOutput)]))
}

func checkExec(ctx context.Context, action *v1.ExecAction, t Target, timeout time.Duration) Result {
	command, err := expand(action.Command, t.Container.Env)
	if err != nil {
		return errorResult(err)
	}
	result, err := t.Exec(ctx, command, timeout)
	switch {
	case err != nil:
		return errorResult(err)
	case result.TimedOut:
		return Result{Failure, fmt.Sprintf("command timed out: %q timed out after %s", strings.Join(command, " "), timeout)}
	case result.ExitCode == 0:
		return Result{Outcome: Success}
	case result.text() == "":
		return Result{Failure, fmt.Sprintf("command exited with code %d", result.ExitCode)}
	}
	return Result{Failure, result.text()}
}

// expand fills in $(VAR) from literal env values only, so that a secret never
// reaches a command line or an event.
func expand(command []string, env []v1.EnvVar) ([]string, error) {
	left := int64(6 << 20) // Linux passes no more to a program, and a short manifest can expand to gigabytes
	var values map[string]string
	lookup := func(name string) (string, bool) {
		if values == nil { // most commands name no variable
			values = make(map[string]string, len(env))
			for _, e := range env {
				values[e.Name] = e.Value
			}
		}
		value, found := values[name]
		left -= int64(len(value))
		return value, found && left >= 0
	}
	expanded := make([]string, len(command))
	for i, arg := range command {
		expanded[i] = podspec.Expand(arg, lookup)
	}
	if left < 0 {
		return nil, errors.New("the command is larger than 6 MiB")
	}
	return expanded, nil
}

func runExecHook(ctx context.Context, action *v1.ExecAction, t Target) error {
	command := strings.Join(action.Command, " ")
	result, err := t.Exec(ctx, action.Command, 0)
	switch {
	case err != nil:
		return fmt.Errorf("run %q: %w", command, err)
	case result.ExitCode == 0:
		return nil
	case result.text() == "":
		return fmt.Errorf("command %q exited with code %d", command, result.ExitCode)
	}
	return fmt.Errorf("command %q exited with code %d: %s", command, result.ExitCode, result.text())
}

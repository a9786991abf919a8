package procs

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"time"
)

// Run runs a program and returns its standard output. It returns at the
// timeout even if the program cannot be killed, or has left a child that keeps
// the output open. An error quotes the standard error.
func Run(timeout time.Duration, stdin, program string, args ...string) ([]byte, error) {
	ctx, cancel := context.WithTimeoutCause(context.Background(), timeout, fmt.Errorf("timed out after %v", timeout))
	defer cancel()
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Stdin = strings.NewReader(stdin)
	output, err := UntilDone(ctx, cmd.Output)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return nil, fmt.Errorf("%s: %w: %s", program, err, bytes.TrimSpace(exit.Stderr))
	} else if err != nil {
		return nil, fmt.Errorf("%s: %w", program, err)
	}
	return output, nil
}

// UntilDone waits for run, which runs a program that ctx kills, but no longer
// than ctx lasts. A run that outlasts it goes on until the program's output is closed.
func UntilDone[T any](ctx context.Context, run func() (T, error)) (T, error) {
	var output, none T
	done := make(chan error, 1)
	go func() {
		var err error
		output, err = run()
		done <- err
	}()
	select {
	case err := <-done:
		if err == nil || ctx.Err() == nil {
			return output, err
		}
	case <-ctx.Done():
	}
	return none, context.Cause(ctx)
}

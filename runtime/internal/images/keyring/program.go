package keyring

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"syscall"
	"time"

	"podherd/runtime/internal/procs"
)

// maxOutput is far more than any token needs.
const maxOutput = 256 << 10

// program is one call of a credential helper or provider.
type program struct {
	path      string
	args, env []string
	input     []byte
	timeout   time.Duration
}

type output struct{ stdout, stderr []byte }

func (p program) run(ctx context.Context) (output, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, p.timeout, fmt.Errorf("timed out after %v", p.timeout))
	defer cancel()
	return procs.UntilDone(ctx, func() (output, error) {
		var stdout, stderr limitedBuffer
		cmd := exec.CommandContext(ctx, p.path, p.args...)
		cmd.Stdin, cmd.Stdout, cmd.Stderr = bytes.NewReader(p.input), &stdout, &stderr
		cmd.Env = slices.Concat(os.Environ(), []string{"HOME=" + home()}, p.env)
		// In a session of its own it cannot prompt on a terminal, and its children are killed with it.
		cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
		cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
		cmd.WaitDelay = 2 * time.Second // it may leave a daemon that keeps the output open
		err := cmd.Run()
		if errors.Is(err, exec.ErrWaitDelay) {
			err = nil
		}
		return output{bytes.TrimSpace(stdout.data), stderr.data}, err
	})
}

// withWords adds to a program's failure what it said.
func withWords(err error, said []byte) error {
	if said = bytes.TrimSpace(said); len(said) > 0 {
		return fmt.Errorf("%w: %.300q", err, said)
	}
	return err
}

// limitedBuffer drops what comes after maxOutput.
type limitedBuffer struct{ data []byte }

func (b *limitedBuffer) Write(p []byte) (int, error) {
	b.data = append(b.data, p[:min(len(p), maxOutput-len(b.data))]...)
	return len(p), nil
}

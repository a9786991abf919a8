package daemon

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"time"

	"podherd/runtime/internal/procs"
)

// The plugins that would reach outside the private folders are off.
const privateConfig = `version = 2
disabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt", "io.containerd.nri.v1.nri"]
`

// Private is a containerd that the agent starts. It outlives the agent, and
// the next agent adopts it.
type Private struct {
	DataDir, RunDir string
	Logger          *slog.Logger

	stopped atomic.Bool
	warned  atomic.Bool
}

// Socket is where it listens.
func (p *Private) Socket() string { return filepath.Join(p.RunDir, "containerd.sock") }

func (p *Private) logFile() string { return filepath.Join(p.DataDir, "containerd.log") }

func (p *Private) find() []int {
	return procs.Find("containerd", func(args procs.Args) bool { return args.Value("--address") == p.Socket() })
}

// Start starts it unless it is running.
func (p *Private) Start() error {
	if p.stopped.Load() || len(p.find()) > 0 {
		return nil
	}
	config := filepath.Join(p.RunDir, "config.toml")
	if err := errors.Join(os.MkdirAll(p.DataDir, 0o700), os.MkdirAll(p.RunDir, 0o700), os.WriteFile(config, []byte(privateConfig), 0o600)); err != nil {
		return fmt.Errorf("start private containerd: %w", err)
	}
	log, err := os.OpenFile(p.logFile(), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return fmt.Errorf("start private containerd: %w", err)
	}
	defer func() { _ = log.Close() }()
	cmd := exec.Command("containerd", "--config", config, "--log-level", "error", "--address", p.Socket(),
		"--root", filepath.Join(p.DataDir, "root"), "--state", filepath.Join(p.RunDir, "state"))
	cmd.Stdout, cmd.Stderr, cmd.Dir = log, log, "/"
	cmd.Env = append(os.Environ(), "NOTIFY_SOCKET=") // it must not answer systemd in the agent's name
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("start private containerd: %w", err)
	}
	go func() { // only reaps: the process may well outlive the agent
		if err := cmd.Wait(); !p.stopped.Load() && !p.warned.Swap(true) {
			p.Logger.Warn("the private containerd exited, and is started again whenever it does", "reason", err, "log", p.logFile())
		}
	}()
	return nil
}

// Restart is [Private.Start] for [Config.Restart]: it logs the first failure.
func (p *Private) Restart() {
	if err := p.Start(); err != nil && !p.warned.Swap(true) {
		p.Logger.Error("cannot start the private containerd", "reason", err)
	}
}

// Stop ends it for good. Its images stay.
func (p *Private) Stop() error {
	p.stopped.Store(true)
	for _, pid := range p.find() {
		if err := procs.Terminate(pid, syscall.SIGTERM, 5*time.Second); err != nil {
			return fmt.Errorf("stop private containerd: %w", err)
		}
	}
	return nil
}

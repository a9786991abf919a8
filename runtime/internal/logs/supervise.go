package logs

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"podherd/runtime/internal/logs/keeper"
	"podherd/runtime/internal/procs"
)

const (
	minPause      = 2 * time.Millisecond
	maxPause      = 500 * time.Millisecond
	signalTimeout = 2 * time.Second // for the keeper to exit after each signal
)

// supervise keeps a keeper running and listens to it until ctx ends.
func (c *Client) supervise(ctx context.Context) {
	lastError := ""
	for pause := minPause; ctx.Err() == nil; pause = min(pause*3/2, maxPause) {
		conn, err := keeper.Dial(c.cfg.Dir)
		if err == nil {
			began := time.Now()
			err = c.followKeeper(ctx, conn)
			if time.Since(began) > maxPause { // not a crash loop
				pause, lastError = minPause, ""
			}
		} else {
			err = c.keeperProcess.ensure()
		}
		if err != nil && err.Error() != lastError && ctx.Err() == nil {
			lastError = err.Error()
			c.cfg.Logger.Warn("starting the log keeper again", "reason", err)
		}
		select {
		case <-ctx.Done():
		case <-time.After(pause):
		}
	}
}

// followKeeper handles one keeper's notifications until it is gone, and returns why it is.
func (c *Client) followKeeper(ctx context.Context, conn net.Conn) error {
	version := ""
	keeper.Exchange(ctx, conn, c.toSend, func(line string) bool {
		first := version == ""
		if first {
			version = line
		}
		if version != keeper.VersionLine {
			return false
		}
		for _, active := range c.matching(func(r *activeRun) bool { return first || r.folder.Name() == line }) {
			c.refresh(active)
		}
		return true
	})
	if version != "" && version != keeper.VersionLine {
		return errors.Join(fmt.Errorf("it is %q, not %q", version, keeper.VersionLine), c.keeperProcess.end())
	}
	return errors.New("it exited")
}

// keeperProcess starts and ends the keeper of a folder, whoever's child that is.
type keeperProcess struct {
	dir     string
	command []string
	child   int // started by us and not reaped yet
}

// alive returns the keeper's process ID, or 0. It reaps without waiting,
// because no goroutine may be left waiting for a process that outlives us.
func (p *keeperProcess) alive() (pid int, exit error) {
	if p.child != 0 {
		var status syscall.WaitStatus
		if reaped, err := syscall.Wait4(p.child, &status, syscall.WNOHANG, nil); reaped == 0 && err == nil {
			return p.child, nil
		}
		p.child = 0
		if code := status.ExitStatus(); code > 0 {
			exit = fmt.Errorf("it exited with code %d: %s", code, p.output())
		}
	}
	pid, err := keeper.PID(p.dir)
	return pid, errors.Join(exit, err)
}

// ensure starts a keeper unless there is one. A spare one is harmless: it
// finds the folder locked and exits.
func (p *keeperProcess) ensure() error {
	if err := os.MkdirAll(p.dir, 0o700); err != nil {
		return err
	}
	pid, err := p.alive()
	if pid != 0 {
		return err
	}
	return errors.Join(err, p.start())
}

func (p *keeperProcess) start() error {
	null, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer func() { _ = null.Close() }()
	stderr := null // on a full disk
	if file, err := os.OpenFile(p.outputPath(), os.O_WRONLY|os.O_CREATE|os.O_TRUNC|os.O_APPEND, 0o600); err == nil {
		defer func() { _ = file.Close() }()
		stderr = file
	}
	env := slices.DeleteFunc(os.Environ(), func(v string) bool {
		return strings.HasPrefix(v, "NOTIFY_SOCKET=") || strings.HasPrefix(v, "GOMAXPROCS=")
	})
	p.child, err = syscall.ForkExec(p.command[0], slices.Concat([]string{"podherd"}, p.command[1:], []string{p.dir}), &syscall.ProcAttr{
		Dir:   "/",
		Env:   append(env, "GOMAXPROCS=2"), // one to drain, one to compress
		Files: []uintptr{null.Fd(), null.Fd(), stderr.Fd()},
		Sys:   &syscall.SysProcAttr{Setsid: true},
	})
	if err != nil {
		return fmt.Errorf("start %s: %w", p.command[0], err)
	}
	return nil
}

func (p *keeperProcess) outputPath() string { return filepath.Join(p.dir, "keeper.log") }

func (p *keeperProcess) output() string {
	file, err := os.Open(p.outputPath())
	if err != nil {
		return err.Error()
	}
	defer func() { _ = file.Close() }()
	text, _ := io.ReadAll(io.LimitReader(file, 2048))
	return strings.TrimSpace(string(text))
}

// end stops the keeper and waits until it is gone.
func (p *keeperProcess) end() error {
	for began := time.Now(); time.Since(began) < 2*signalTimeout; time.Sleep(minPause) {
		if pid, _ := p.alive(); pid == 0 { // how it exited no longer matters
			return nil
		} else if err := procs.Terminate(pid, syscall.SIGTERM, signalTimeout); err != nil {
			return err
		}
	}
	return errors.New("the log keeper survived SIGKILL")
}

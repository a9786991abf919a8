package dns

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"podherd/agent/internal/state"
)

const (
	startPoll = 5 * time.Millisecond
	minPause  = 20 * time.Millisecond
	maxPause  = 10 * time.Second
)

// Process is the agent's side of the server. Publish may be called beside Run, by one goroutine.
type Process struct {
	// Dir is emptied by a reboot.
	Dir     string
	Address netip.Addr
	// Args make this same program call [Serve] on the folder and the address that are appended.
	Args []string

	published []byte
}

// Inherited reports whether an earlier agent has published a zone since the machine booted.
func (p *Process) Inherited() bool {
	_, err := os.Stat(zonePath(p.Dir))
	return err == nil
}

// Publish makes zone the one that answers the next query.
func (p *Process) Publish(zone Zone) error {
	zone.Version = zoneVersion
	text, err := json.Marshal(zone)
	if err != nil || bytes.Equal(text, p.published) {
		return err
	}
	if err := state.Replace(zonePath(p.Dir), text); err != nil {
		return fmt.Errorf("publish the Services' names: %w", err)
	}
	p.published = text
	return nil
}

// Run keeps a server of this build running until ctx ends, and then leaves it.
// It reports the outcome of each try to adopt or start one.
func (p *Process) Run(ctx context.Context, report func(error)) {
	for pause := minPause; ; pause = min(2*pause, maxPause) {
		server, err := p.ensure(ctx)
		if ctx.Err() == nil {
			report(err)
		}
		if err == nil {
			began, release := time.Now(), context.AfterFunc(ctx, func() { _ = server.Close() })
			server.awaitExit()
			release()
			_ = server.Close()
			if time.Since(began) > time.Second { // not a crash loop
				pause = minPause
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
	}
}

func (p *Process) ensure(ctx context.Context) (*controlConn, error) {
	if err := os.MkdirAll(p.Dir, 0o700); err != nil {
		return nil, err
	}
	folder, err := os.Open(p.Dir)
	if err != nil {
		return nil, err
	}
	defer func() { _ = folder.Close() }()
	var exited <-chan error
	for {
		if server, err := dial(folder); err == nil {
			if server.dropSockets(); server.serverInfo == (serverInfo{thisBuild(), p.Address}) {
				return server, nil
			}
			_ = server.Close()
		}
		if exited == nil {
			exited = p.start()
		}
		select {
		case err := <-exited:
			return nil, err
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(startPoll):
		}
	}
}

// start returns a channel that says why the new server has ended.
func (p *Process) start() <-chan error {
	exited, path := make(chan error, 1), filepath.Join(p.Dir, "server.log")
	cmd := exec.Command("/proc/self/exe", slices.Concat(p.Args, []string{p.Dir, p.Address.String()})...)
	cmd.Args[0], cmd.Dir, cmd.SysProcAttr = "podherd", "/", &syscall.SysProcAttr{Setsid: true}
	cmd.Env = append(slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "NOTIFY_SOCKET=") }), "GOMAXPROCS=2")
	if output, err := os.Create(path); err == nil { // it must start on a full disk too
		defer func() { _ = output.Close() }()
		cmd.Stderr = output
	}
	if err := cmd.Start(); err != nil {
		exited <- err
		return exited
	}
	go func() { // not waited for: the server outlives the agent
		_ = cmd.Wait()
		text, _ := os.ReadFile(path)
		exited <- fmt.Errorf("the name server ended (%s): %.1000s", cmd.ProcessState, bytes.TrimSpace(text))
	}()
	return exited
}

// Remove ends the server, and takes its address and files off the machine. Run must have returned.
func (p *Process) Remove(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, controlTimeout)
	defer cancel()
	// Only a server knows that the address is its own. If none can start, it is not.
	if server, err := p.ensure(ctx); err == nil {
		defer func() { _ = server.Close() }()
		if _, err := server.Write([]byte{commandQuit}); err != nil {
			return fmt.Errorf("end the name server: %w", err)
		}
		_ = server.SetReadDeadline(time.Now().Add(controlTimeout))
		server.awaitExit()
	}
	return os.RemoveAll(p.Dir)
}

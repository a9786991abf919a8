package task

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"

	tasksapi "github.com/containerd/containerd/api/services/tasks/v1"
	tasktypes "github.com/containerd/containerd/api/types/task"
	"github.com/containerd/errdefs"

	"podherd/runtime/internal/daemon"
	"podherd/runtime/internal/procs"
)

// sessionDir holds a folder for each exec that a client asked for. The folder
// is made first and removed last: it is the record that there may be an exec.
const sessionDir = "sessions"

var errNotRunning = errors.New("the container is not running")

func stdinPath(dir string) string { return filepath.Join(dir, "stdin") }

// Exec runs a command for a client, and kills it if ctx ends. It calls ended
// once, and then cleans up, which can take seconds.
func (t *Tasks) Exec(ctx context.Context, id string, command []string, s Streams, ended func(code int, err error)) {
	e := execution{Tasks: t, container: id, id: "exec-" + rand.Text()}
	e.dir = filepath.Join(t.dir(id), sessionDir, e.id)
	out, err := openOutput(e.dir)
	if err != nil {
		_ = os.RemoveAll(e.dir)
		if errors.Is(err, fs.ErrNotExist) {
			err = errNotRunning
		}
		ended(0, err)
		return
	}
	defer out.close()
	defer e.endSession()
	launching, cancel := context.WithTimeout(t.ctx, execTimeout) // a cancelled launch goes on in the shim
	defer cancel()
	if err = e.defineWith(launching, command, s); err == nil && ctx.Err() == nil {
		err = e.start(launching)
	}
	var code int
	if err == nil {
		code, err = e.stream(ctx, s, out, stdinPath(e.dir))
	} else {
		err = launchFailure(launching, err)
	}
	if errdefs.IsNotFound(err) {
		err = errNotRunning
	} else if errdefs.IsUnavailable(err) {
		err = fmt.Errorf("containerd does not answer: %w", err)
	}
	ended(code, err)
}

// endSession kills the command if it still runs, and frees its id. If Close
// interrupts that, the folder stays for the next agent.
func (e execution) endSession() {
	ctx := e.ctx
	err := e.Conn.Retry(ctx, func() error {
		process, err := e.process(ctx, e.container, e.id)
		if process == nil {
			return err
		}
		switch process.GetStatus() {
		case tasktypes.Status_RUNNING:
			e.killSession(ctx, process.GetPid())
			_, _ = e.wait(ctx) // the delete says if it still runs
		case tasktypes.Status_CREATED:
			if pid := e.untrackedPID(ctx); pid != 0 {
				e.killSession(ctx, pid)
			}
		default:
		}
		_, err = e.Conn.TaskService().DeleteProcess(ctx, &tasksapi.DeleteProcessRequest{ContainerID: e.container, ExecID: e.id})
		return daemon.IgnoreNotFound(err)
	})
	if err == nil {
		_ = os.RemoveAll(e.dir) // else it goes with the container's folder
	} else if ctx.Err() == nil && exists(e.dir) {
		e.Conn.Logger.Warn("cannot delete an exec; it goes with its container", "container", e.container, "reason", err)
	}
}

// killSession reaches further than kill: a shell on a terminal gives each job a process group of its own.
func (e execution) killSession(ctx context.Context, pid uint32) {
	session := procs.Session(int(pid)) // only a live process tells
	e.kill(ctx, pid)
	if pid > 1 && e.seesProcesses(e.container) {
		for _, group := range procs.Groups(session) {
			_ = syscall.Kill(-group, syscall.SIGKILL)
		}
	}
}

// untrackedPID finds a command whose launch was interrupted after runc had
// done its part. The shim calls that one "created", and knows no id for it.
func (e execution) untrackedPID(ctx context.Context) uint32 {
	bundle, err := e.bundle(e.container)
	if err != nil {
		return 0
	}
	text, _ := os.ReadFile(filepath.Join(bundle, e.id+".pid"))
	pid, _ := strconv.ParseUint(string(text), 10, 32)
	members, _ := e.Conn.TaskService().ListPids(ctx, &tasksapi.ListPidsRequest{ContainerID: e.container})
	if !slices.ContainsFunc(members.GetProcesses(), func(p *tasktypes.ProcessInfo) bool { return uint64(p.GetPid()) == pid }) {
		return 0
	}
	return uint32(pid)
}

// endOrphanedSessions ends the execs whose clients an earlier agent had.
func (t *Tasks) endOrphanedSessions() {
	containers, _ := os.ReadDir(t.Dir)
	for _, container := range containers {
		parent := filepath.Join(t.dir(container.Name()), sessionDir)
		sessions, _ := os.ReadDir(parent)
		for _, session := range sessions {
			e := execution{Tasks: t, container: container.Name(), id: session.Name(), dir: filepath.Join(parent, session.Name())}
			t.background.Go(func() {
				if out, err := openOutput(e.dir); err == nil {
					defer out.close()
					out.drain(&t.background)
				}
				e.endSession()
			})
		}
	}
}

// RunAttached makes a container whose own process serves a client, and returns when
// that has exited or ctx ends. The caller deletes the container.
func (t *Tasks) RunAttached(ctx context.Context, id string, b ContainerSpec, s Streams) (code int, err error) {
	s.setTerminal(ctx, b.OCI.Process)
	dir := filepath.Join(t.dir(id), "console")
	b.Stdin = s.hasInput()
	b.Stdout, b.Stderr = fifoPaths(dir)
	out := new(output)
	defer func() { out.close() }()
	build := func(context.Context) (ContainerSpec, error) {
		out.close() // of an interrupted try
		if err := os.MkdirAll(dir, 0o700); err != nil {
			return b, err
		}
		fresh, err := openOutput(dir)
		if err == nil {
			out = fresh
		}
		return b, err
	}
	if _, err := t.Start(ctx, Request{ID: id, BuildSpec: build, OutputConnected: func(context.Context) {}}); err != nil {
		return 0, err
	}
	main := execution{Tasks: t, container: id}
	if code, err = main.stream(ctx, s, out, stdinPath(t.dir(id))); err != nil {
		_ = t.Delete(t.ctx, id) // while its output still has a reader; the caller's own delete reports a failure
	}
	return code, err
}

package task

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"time"

	tasksapi "github.com/containerd/containerd/api/services/tasks/v1"
	tasktypes "github.com/containerd/containerd/api/types/task"

	"podherd/runtime/internal/daemon"
	"podherd/runtime/internal/procs"
)

// Hook runs a command at most once in the life of a container: a second call
// with the same name, even by another agent, waits for the first one's result.
// If ctx ends the command goes on.
func (t *Tasks) Hook(ctx context.Context, id, name string, command []string) (Result, error) {
	e := execution{Tasks: t, container: id, id: name, dir: filepath.Join(t.dir(id), hookDir, name)}
	out, err := openOutput(e.dir)
	if err != nil {
		return Result{}, err
	}
	var result Result
	err = t.Conn.Retry(ctx, func() (err error) {
		result.Lost, err = e.launchOnce(ctx, command)
		return err
	})
	if err != nil {
		out.close()
		return Result{}, err
	}
	out.drain(&t.background)
	out.closeWhenDrained(t.ctx, &t.background) // a child that the hook leaves must not block on its output
	err = t.Conn.Retry(ctx, func() (err error) {
		if result.Lost {
			return e.awaitUntracked(ctx)
		}
		result.ExitCode, err = e.wait(ctx)
		return err
	})
	if err != nil {
		return Result{}, err
	}
	result.Output = out.collect()
	return result, nil
}

// launchOnce reports whether an earlier launch was lost. A shim that loses
// containerd during one calls the exec "created", though it may well have run.
func (e execution) launchOnce(ctx context.Context, command []string) (lost bool, err error) {
	process, err := e.processAtOnce(ctx, e.container, e.id)
	if err != nil || process != nil && process.GetStatus() != tasktypes.Status_CREATED {
		return false, err
	}
	marker := filepath.Join(e.dir, "launched")
	if process == nil {
		if err := e.define(ctx, command); err != nil {
			return false, err
		}
	} else if exists(marker) {
		return true, nil
	}
	if err := os.WriteFile(marker, nil, 0o600); err != nil {
		return false, err
	}
	if err = e.start(ctx); errors.Is(err, errLaunchDeadline) {
		// containerd may only have been late with the answer.
		if process, silent := e.process(ctx, e.container, e.id); silent != nil || process != nil && process.GetStatus() != tasktypes.Status_CREATED {
			return false, silent
		}
	}
	return false, err
}

// awaitUntracked returns when the container holds no exec that its shim has
// lost track of. Nothing announces the end of one, so it polls.
func (e execution) awaitUntracked(ctx context.Context) error {
	main, err := e.process(ctx, e.container, "")
	for err == nil && main != nil && e.Conn.SharesPIDs() {
		var found *tasksapi.ListPidsResponse
		if found, err = e.Conn.TaskService().ListPids(ctx, &tasksapi.ListPidsRequest{ContainerID: e.container}); err != nil {
			break
		}
		members := found.GetProcesses()
		untracked := func(p *tasktypes.ProcessInfo) bool {
			parent := uint32(procs.Parent(int(p.GetPid())))
			return p.GetPid() != main.GetPid() && p.GetInfo() == nil &&
				!slices.ContainsFunc(members, func(other *tasktypes.ProcessInfo) bool { return other.GetPid() == parent })
		}
		if !slices.ContainsFunc(members, untracked) {
			break
		}
		err = daemon.Sleep(ctx, 250*time.Millisecond)
	}
	return daemon.IgnoreNotFound(err)
}

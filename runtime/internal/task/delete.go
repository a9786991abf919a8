package task

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	tasksapi "github.com/containerd/containerd/api/services/tasks/v1"
	tasktypes "github.com/containerd/containerd/api/types/task"

	"podherd/runtime/internal/daemon"
	"podherd/runtime/internal/procs"
)

// killTimeout bounds the wait for a process that should have been dead already.
const killTimeout = 10 * time.Second

// Delete removes a container and all that belongs to it, killing it if need be.
func (t *Tasks) Delete(ctx context.Context, id string) error {
	return t.Conn.Retry(ctx, func() error { return t.delete(context.WithoutCancel(ctx), id) })
}

func (t *Tasks) delete(ctx context.Context, id string) error {
	if err := t.deleteTask(ctx, id); err != nil {
		return fmt.Errorf("delete task: %w", err)
	}
	t.deleteFromRunc(ctx, id)
	if err := t.removeLeftoverBundle(id); err != nil {
		return fmt.Errorf("delete bundle: %w", err)
	}
	// The record goes last: without it the rest cannot be found again.
	record, err := t.Conn.ContainerService().Get(ctx, id)
	if err == nil {
		t.rootfses.Delete(id) // if the record's making was interrupted, the rootfs that goes now still counts as prepared
		if err := daemon.IgnoreNotFound(t.Conn.SnapshotService(record.Snapshotter).Remove(ctx, record.SnapshotKey)); err != nil {
			return fmt.Errorf("delete root filesystem: %w", err)
		}
		err = t.Conn.ContainerService().Delete(ctx, id)
	}
	if err := daemon.IgnoreNotFound(err); err != nil {
		return fmt.Errorf("delete container: %w", err)
	}
	t.events.forget(id)
	return os.RemoveAll(t.dir(id))
}

func (t *Tasks) deleteTask(ctx context.Context, id string) error {
	service := t.Conn.TaskService()
	process, err := t.processAtOnce(ctx, id, "")
	if err != nil {
		return err
	}
	if process != nil && process.GetStatus() != tasktypes.Status_STOPPED {
		bounded, cancel := context.WithTimeout(ctx, killTimeout)
		defer cancel()
		_, _ = service.Kill(bounded, &tasksapi.KillRequest{ContainerID: id, Signal: uint32(syscall.SIGKILL), All: true})
		_, _ = service.Wait(bounded, &tasksapi.WaitRequest{ContainerID: id}) // Delete reports what these could not do
	}
	// A hook's exec is kept as proof that it ran. In a shared shim it would outlast the task.
	hooks, _ := os.ReadDir(filepath.Join(t.dir(id), hookDir))
	for _, hook := range hooks {
		_, _ = service.DeleteProcess(ctx, &tasksapi.DeleteProcessRequest{ContainerID: id, ExecID: hook.Name()})
	}
	// Also if the task seems gone: a half-done delete leaves its shim until this is repeated.
	_, err = service.Delete(ctx, &tasksapi.DeleteTaskRequest{ContainerID: id})
	if isShimDead(err) { // containerd is still cleaning up after it
		t.exitFromEvents(ctx, id)
		_, err = service.Delete(ctx, &tasksapi.DeleteTaskRequest{ContainerID: id})
	}
	return daemon.IgnoreNotFound(err)
}

// deleteFromRunc removes a container that runc made but containerd never
// recorded, because the create was interrupted. Its id could not be used again.
func (t *Tasks) deleteFromRunc(ctx context.Context, id string) {
	root := filepath.Join(t.RuncRoot, t.Conn.Namespace)
	if !exists(filepath.Join(root, id)) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, killTimeout)
	defer cancel()
	if output, err := exec.CommandContext(ctx, t.program(ctx, id), "--root", root, "delete", "--force", id).CombinedOutput(); err != nil {
		t.Conn.Logger.Warn("cannot delete a half-made container", "container", id, "reason", err, "output", string(output))
	}
}

// KillShims kills the shims of a pod. A shim quits by itself after its last
// container, unless a create or delete was interrupted at the wrong moment.
func (t *Tasks) KillShims(podUID string) error {
	var errs []error
	for _, pid := range t.shims(podUID) {
		errs = append(errs, procs.Terminate(pid, 0, time.Second))
	}
	t.removeShimSocket(podUID)
	t.shimTimeouts.Delete(podUID)
	return errors.Join(errs...)
}

func (t *Tasks) shims(podUID string) []int {
	return procs.Find("containerd-shim-runc-v2", func(args procs.Args) bool {
		return args.Value("-namespace") == t.Conn.Namespace && strings.HasPrefix(args.Value("-id"), podUID+"-")
	})
}

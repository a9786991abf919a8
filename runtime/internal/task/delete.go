package task

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"github.com/containerd/containerd/v2/core/containers"

	"podherd/internal/diskspace"

	tasksapi "github.com/containerd/containerd/api/services/tasks/v1"
	tasktypes "github.com/containerd/containerd/api/types/task"

	"podherd/runtime/internal/daemon"
	"podherd/runtime/internal/procs"
)

// killTimeout bounds the wait for a process that should have been dead already.
const killTimeout = 10 * time.Second

// ErrRecordsLeft says that a container is gone but for what containerd keeps on a full or read-only disk.
// That is deleted as soon as it can be.
var ErrRecordsLeft = errors.New("containerd cannot write")

// Delete removes a container and all that belongs to it, killing it if need be.
func (t *Tasks) Delete(ctx context.Context, id string) error {
	return t.Conn.Retry(ctx, func() error { return t.delete(context.WithoutCancel(ctx), id) })
}

func (t *Tasks) delete(ctx context.Context, id string) error {
	if err := t.loadShims(ctx); err != nil {
		return err
	}
	if err := t.deleteTask(ctx, id); err != nil {
		return fmt.Errorf("delete task: %w", err)
	}
	t.deleteFromRunc(ctx, id)
	if err := t.removeLeftoverBundle(id); err != nil {
		return fmt.Errorf("delete bundle: %w", err)
	}
	if err := t.leaveShim(id); err != nil { // while the record still names it
		return fmt.Errorf("end shim: %w", err)
	}
	err := t.deleteRecords(ctx, id)
	if diskspace.IsFull(err) || diskspace.IsReadOnly(err) {
		err = fmt.Errorf("%w: %w", ErrRecordsLeft, err)
	} else if err != nil {
		return err
	}
	t.events.forget(id)
	if failed := os.RemoveAll(t.dir(id)); failed != nil || err == nil {
		return failed
	}
	return cmp.Or(t.postpone(id), err)
}

// deleteRecords deletes the container's own record last: without it the rest cannot be found again.
func (t *Tasks) deleteRecords(ctx context.Context, id string) error {
	record, err := t.Conn.ContainerService().Get(ctx, id)
	if err == nil {
		t.rootfses.Delete(id) // if the record's making was interrupted, the rootfs that goes now still counts as prepared
		service := t.Conn.SnapshotService(record.Snapshotter)
		t.EmptyRootfsIfFull(ctx, record)
		if err := daemon.IgnoreNotFound(service.Remove(ctx, record.SnapshotKey)); err != nil {
			return fmt.Errorf("delete root filesystem: %w", err)
		}
		err = t.Conn.ContainerService().Delete(ctx, id)
	}
	if err := daemon.IgnoreNotFound(err); err != nil {
		return fmt.Errorf("delete container: %w", err)
	}
	return nil
}

// EmptyRootfsIfFull deletes what a dead container wrote, if its disk is full. containerd would need room to do that.
func (t *Tasks) EmptyRootfsIfFull(ctx context.Context, record containers.Container) {
	mounts, err := t.Conn.SnapshotService(record.Snapshotter).Mounts(ctx, record.SnapshotKey)
	if err != nil || len(mounts) != 1 { // the removal reports what matters of this
		return
	}
	dir := daemon.WritableDir(mounts[0])
	if !filepath.IsAbs(dir) || !diskspace.NearlyFull(dir) {
		return
	}
	entries, _ := os.ReadDir(dir) // the source of another snapshotter's mount may be a device
	for _, entry := range entries {
		err = cmp.Or(err, os.RemoveAll(filepath.Join(dir, entry.Name())))
	}
	if err != nil {
		t.Conn.Logger.Warn("cannot empty a dead container's writable layer on a full disk", "container", record.ID, "reason", err)
	}
}

func (t *Tasks) deleteTask(ctx context.Context, id string) error {
	service := t.Conn.TaskService()
	process, err := t.processAtOnce(ctx, id, "")
	if err != nil {
		return err
	}
	if process == nil {
		t.endAbandonedCreate(ctx, id)
	} else if process.GetStatus() != tasktypes.Status_STOPPED {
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
	if err := t.table.beginDelete(ctx, id); err != nil {
		return err
	}
	// Also if the task seems gone: a half-done delete leaves its shim until this is repeated.
	return t.changes.Do(ctx, podKeyOf(id), func() error {
		_, err := service.Delete(ctx, &tasksapi.DeleteTaskRequest{ContainerID: id})
		if isShimDead(err) { // containerd is still cleaning up after it
			t.exitFromEvents(ctx, id)
			_, err = service.Delete(ctx, &tasksapi.DeleteTaskRequest{ContainerID: id})
		}
		return daemon.IgnoreNotFound(err)
	})
}

// deleteFromRunc removes a container that runc made but containerd never
// recorded, because the create was interrupted. Its id could not be used again.
func (t *Tasks) deleteFromRunc(ctx context.Context, id string) {
	root := t.runcState()
	if !exists(filepath.Join(root, id)) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, killTimeout)
	defer cancel()
	if output, err := exec.CommandContext(ctx, t.program(ctx, id), "--root", root, "delete", "--force", id).CombinedOutput(); err != nil {
		t.Conn.Logger.Warn("cannot delete a half-made container", "container", id, "reason", err, "output", string(output))
	}
}

const shimProgram = "containerd-shim-runc-v2"

// KillShims kills the shims of a pod that has no containers, but none that other pods are in. A shim
// quits by itself after its last container, unless a create or delete was interrupted at the wrong moment.
func (t *Tasks) KillShims(ctx context.Context, podUID string) error {
	if err := t.Conn.Retry(ctx, func() error { return t.loadShims(ctx) }); err != nil {
		return err
	}
	defer t.removeShimSocket(podUID)
	key := podKey(podUID)
	errs := []error{terminate(t.ownShims(key))}
	_, unmade := t.table.find(key)
	for _, id := range unmade {
		errs = append(errs, t.leaveShim(id))
	}
	t.table.removeUnshared(key)
	t.shimTimeouts.Delete(key)
	return errors.Join(errs...)
}

// killShimOf ends every container in a container's shim. It leaves the socket, which goes with the last of them.
func (t *Tasks) killShimOf(id string) error {
	pods := map[string]bool{podKeyOf(id): true}
	t.table.update(id, func(s *sharedShim) {
		pods, s.killed = s.pods(), s.killed || s.podsAtDeath == 0
		s.died()
	})
	err := terminate(t.shimsOf(id))
	for key := range pods {
		t.shimTimeouts.Delete(key)
	}
	return err
}

func terminate(shims []int) error {
	var errs []error
	for _, pid := range shims {
		errs = append(errs, procs.Terminate(pid, 0, time.Second))
	}
	return errors.Join(errs...)
}

// shimsOf finds the processes that may be a container's shim.
func (t *Tasks) shimsOf(id string) []int {
	if name, _ := t.table.lookUp(id); name != "" {
		return procs.Find(shimProgram, t.isSharedShim(name))
	}
	return t.ownShims(podKeyOf(id))
}

// ownShims finds the shims that only the pod with a podKey has. Each is named after its first container.
func (t *Tasks) ownShims(key string) []int {
	return procs.Find(shimProgram, func(args procs.Args) bool {
		first := args.Value("-id")
		return args.Value("-namespace") == t.Conn.Namespace && podKeyOf(first) == key && !t.table.isShared(first)
	})
}

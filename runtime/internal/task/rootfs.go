package task

import (
	"context"

	"github.com/containerd/containerd/v2/core/mount"
	"github.com/containerd/containerd/v2/core/snapshots"
	"github.com/containerd/errdefs"
)

// PrepareRootfs makes a container's root filesystem ahead of its start, if that is cheap.
// The labels must keep it from being collected, and let the caller find it again.
func (t *Tasks) PrepareRootfs(ctx context.Context, id, parent string, labels map[string]string) {
	snapshotter, err := t.Conn.Snapshotter(ctx)
	if err != nil || snapshotter != "overlayfs" {
		return
	}
	_ = t.preparing.Do(ctx, id, func() error { // after a failure, the start makes it
		_, err := t.Conn.SnapshotService(snapshotter).Prepare(ctx, id, parent, snapshots.WithLabels(labels))
		if err == nil {
			t.rootfses.Store(id, parent)
		}
		return err
	})
}

// ForgetRootfs is for a caller that removes what PrepareRootfs made for a pod.
func (t *Tasks) ForgetRootfs(podUID string) {
	for key := range t.rootfses.Range {
		if id, _ := key.(string); podKeyOf(id) == podKey(podUID) {
			t.rootfses.Delete(id)
		}
	}
}

// rootfs returns a root filesystem that no process has used.
func (t *Tasks) rootfs(ctx context.Context, service snapshots.Snapshotter, id, parent string) (mounts []mount.Mount, err error) {
	err = t.preparing.Do(ctx, id, func() error {
		mounts, err = t.preparedOrNewRootfs(ctx, service, id, parent)
		return err
	})
	return mounts, err
}

func (t *Tasks) preparedOrNewRootfs(ctx context.Context, service snapshots.Snapshotter, id, parent string) ([]mount.Mount, error) {
	if prepared, _ := t.rootfses.LoadAndDelete(id); prepared == parent {
		if mounts, err := service.Mounts(ctx, id); err == nil { // it may have waited for months
			return mounts, nil
		}
	}
	mounts, err := service.Prepare(ctx, id, parent)
	if errdefs.IsAlreadyExists(err) { // from an earlier try or agent, perhaps of another image
		if err = service.Remove(ctx, id); err == nil {
			mounts, err = service.Prepare(ctx, id, parent)
		}
	}
	return mounts, err
}

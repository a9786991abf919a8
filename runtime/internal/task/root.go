package task

import (
	"context"
	"strings"

	"github.com/containerd/containerd/v2/core/mount"
	"github.com/containerd/containerd/v2/core/snapshots"
	"github.com/containerd/errdefs"
)

// preparedRoot is a root filesystem that waits for its container.
type preparedRoot struct {
	parent string
	mounts []mount.Mount
}

// PrepareRoot makes a container's root filesystem ahead of its start, if that is cheap.
// The labels must keep it from being collected, and let the caller find it again.
func (t *Tasks) PrepareRoot(ctx context.Context, id, parent string, labels map[string]string) {
	snapshotter, err := t.Conn.Snapshotter(ctx)
	if err != nil || snapshotter != "overlayfs" {
		return
	}
	if mounts, err := t.Conn.SnapshotService(snapshotter).Prepare(ctx, id, parent, snapshots.WithLabels(labels)); err == nil {
		t.roots.Store(id, preparedRoot{parent, mounts})
	}
}

// ForgetRoots is for a caller that removes what PrepareRoot made for the ids that begin with group.
func (t *Tasks) ForgetRoots(group string) {
	for key := range t.roots.Range {
		if id, _ := key.(string); strings.HasPrefix(id, group) {
			t.roots.Delete(id)
		}
	}
}

// root returns a root filesystem that no process has used.
func (t *Tasks) root(ctx context.Context, service snapshots.Snapshotter, id, parent string) ([]mount.Mount, error) {
	found, _ := t.roots.LoadAndDelete(id)
	if prepared, ok := found.(preparedRoot); ok && prepared.parent == parent {
		return prepared.mounts, nil
	}
	mounts, err := service.Prepare(ctx, id, parent)
	if errdefs.IsAlreadyExists(err) { // from an earlier try or agent, perhaps of another image
		if err = service.Remove(ctx, id); err == nil {
			mounts, err = service.Prepare(ctx, id, parent)
		}
	}
	return mounts, err
}

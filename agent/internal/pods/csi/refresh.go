package csi

import (
	"context"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

// refresh publishes the volume again for a driver that asks for that, and expands it.
func (w *volume) refresh(ctx context.Context) {
	uses := w.usesThat(func(u *use) bool { return u.isPublished() && w.refreshDue })
	if len(uses) == 0 || w.all.Drivers.named(w.record.Driver) == nil { // a driver's return wakes the volume
		return
	}
	w.all.change(func() { w.refreshDue = false })
	o, err := w.objectsOf(ctx, uses[0].request)
	if err != nil { // the mounts do without the API server
		return
	}
	republish, grown := ptr.Deref(o.driver.RequiresRepublish, false), o.volume.Capacity.Storage().Value() > w.record.Size && !w.growsOffline
	if !republish && !grown {
		return
	}
	c, err := w.connect(ctx)
	if err != nil {
		w.warn(ctx, uses[0], "FailedMount", err)
		return
	}
	defer c.close()
	for _, u := range uses {
		if republish {
			w.warn(ctx, u, "FailedMount", w.republish(ctx, c, u, o))
		}
	}
	if grown {
		u := uses[max(0, slices.IndexFunc(uses, func(u *use) bool { return !u.ReadOnly }))]
		w.warn(ctx, u, "VolumeResizeFailed", w.expand(ctx, c, u, o, false))
	}
}

func (w *volume) republish(ctx context.Context, c *connection, u *use, o objects) error {
	if o.needsAttach(u.request) {
		attachment, err := w.attachment(ctx)
		if err != nil {
			return err
		}
		o.attachment = attachment.Status.AttachmentMetadata
	}
	if err := w.publish(ctx, c, u, o); err != nil {
		return err
	}
	return w.applyFSGroup(ctx, u)
}

func (w *volume) applyFSGroup(ctx context.Context, u *use) error {
	w.all.mu.Lock()
	pod := u.pod
	if w.all.mu.Unlock(); pod == nil || !u.ApplyFSGroup || u.Pod.FSGroup == nil {
		return nil
	}
	return w.cfg.ApplyFSGroup(ctx, pod, u.Path)
}

// warn tells a pod that runs of an error, unless that is nil.
func (w *volume) warn(ctx context.Context, u *use, reason string, err error) {
	if err != nil && ctx.Err() == nil {
		w.cfg.Record(u.Pod.object(), v1.EventTypeWarning, reason, fmt.Sprintf("Volume %q stays as it is: %v", u.Names[0], err))
	}
}

package csi

import (
	"context"
	"errors"
	"fmt"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// release undoes setUp, and for the volume's last use all of it. It then forgets the use.
func (w *volume) release(ctx context.Context, u *use) error {
	if u.Called {
		if err := w.undo(ctx, u.Path, func(c *connection) error {
			_, err := call(ctx, w, "NodeUnpublishVolume", c.NodeUnpublishVolume, &spec.NodeUnpublishVolumeRequest{VolumeId: w.record.Handle, TargetPath: u.Path})
			return err
		}); err != nil {
			return err
		}
		u.Called, u.PublishedIn = false, ""
	}
	w.tidyTarget(u.request)
	if len(w.usesThat(func(other *use) bool { return other != u })) == 0 {
		if err := w.releaseVolume(ctx, u.request); err != nil {
			return err
		}
	}
	w.all.change(func() { delete(w.uses, u.Path) })
	if err := w.save(); err != nil { // the next agent then finds a use without a pod, and releases it again
		w.cfg.Logger.Warn("cannot forget that a pod had a CSI volume", "pod", u.Pod.Namespace+"/"+u.Pod.Name, "reason", err)
	}
	return nil
}

func (w *volume) releaseVolume(ctx context.Context, last request) error {
	r := &w.record
	if r.Staging != "" {
		r.StagedIn = ""
		if err := w.save(); err != nil {
			return err
		}
		if err := w.undo(ctx, r.Staging, func(c *connection) (err error) {
			if c.can.stage {
				_, err = call(ctx, w, "NodeUnstageVolume", c.NodeUnstageVolume, &spec.NodeUnstageVolumeRequest{VolumeId: r.Handle, StagingTargetPath: r.Staging})
			}
			return err
		}); err != nil {
			return err
		}
	}
	w.tidyStaging(last)
	listed := r.InUse
	r.Staging, r.StagingMounted, r.InUse, r.Size, w.nodeWritten, w.growsOffline = "", false, false, 0, false, false
	if err := w.save(); err != nil {
		return err
	}
	if listed {
		_ = w.writeNode(ctx) // or else the Node's next write says so
	}
	return nil
}

// undo has the driver unmount path, and removes the mount point.
func (w *volume) undo(ctx context.Context, path string, ask func(*connection) error) error {
	c, err := w.connect(ctx)
	if err == nil {
		defer c.close()
		err = ask(c)
	}
	_, expected := errors.AsType[waiting](err)
	if away := errors.Is(err, errNotRegistered) || status.Code(err) == codes.Unavailable; away && !expected && w.cfg.Leaving() {
		w.cfg.Logger.Warn("unmounting a volume without its CSI driver, since the node leaves its cluster", "driver", w.record.Driver, "path", path)
		detach(path)
	} else if err != nil {
		return err
	}
	if left, err := mountsIn(path); err != nil {
		return err
	} else if len(left) > 0 {
		return fmt.Errorf("CSI driver %s has left %s mounted", w.record.Driver, left[0].Mountpoint)
	}
	_ = removeMountPoint(path) // files that a driver has left there stay
	return nil
}

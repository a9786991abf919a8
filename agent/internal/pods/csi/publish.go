package csi

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

// setUp takes a use as far as a pod needs it. After a failure it is called again.
func (w *volume) setUp(ctx context.Context, u *use) error {
	w.all.change(func() { u.request = *u.asked }) // a rebuilt record has only part of it
	c, err := w.connect(ctx)
	if err != nil {
		return err
	}
	defer c.close()
	o, err := w.objectsOf(ctx, u.request)
	if err != nil {
		return err
	}
	if err := cmp.Or(o.checkLifecycleMode(w.record.Driver, u.request), w.checkOtherUses(u, o)); err != nil {
		return err
	}
	if o.needsAttach(u.request) {
		if o.attachment, err = w.awaitAttachment(ctx); err != nil {
			return err
		}
	}
	if u.Inline == nil && c.can.stage && !w.isStaged() {
		if err := w.stage(ctx, c, u, o); err != nil {
			return err
		}
	}
	if len(w.usesThat(func(other *use) bool { return other == u && u.ended })) > 0 { // the calls so far may have taken minutes
		return nil
	}
	if err := w.publish(ctx, c, u, o); err != nil {
		return err
	}
	if err := w.noteMount(u.Path, &u.Mounted); err != nil {
		return err
	}
	if !u.Mounted && !u.Block && !isLink(u.Path) {
		w.cfg.Record(u.Pod.object(), v1.EventTypeWarning, "VolumeNotMounted", fmt.Sprintf(
			"CSI driver %s has mounted nothing for volume %q, so its files are on the node's disk. The driver's pod may lack mountPropagation: Bidirectional", w.record.Driver, u.Names[0]))
	}
	if u.PublishedIn == w.cfg.BootID {
		if err := w.applyFSGroup(ctx, u); err != nil {
			return err
		}
	}
	if u.Inline == nil {
		if err := w.expand(ctx, c, u, o, true); err != nil {
			return err
		}
	}
	u.PublishedIn, u.ApplyFSGroup = w.cfg.BootID, o.nodeAppliesFSGroup(c.can, u.request)
	if err := w.save(); err != nil {
		return err
	}
	w.all.change(func() { u.published = new(u.target) })
	w.cfg.Published(u.Pod.UID)
	return nil
}

func (w *volume) checkOtherUses(u *use, o objects) error {
	others := w.usesThat(func(other *use) bool { return other != u && other.Called })
	switch {
	case slices.ContainsFunc(others, func(other *use) bool { return other.Block != u.Block }):
		return errors.New("another PersistentVolume with its volumeHandle is in use with another volumeMode")
	case o.allows(v1.ReadWriteOncePod) && !u.Called && len(others) > 0:
		return fmt.Errorf("volume uses the ReadWriteOncePod access mode and is already in use by another pod, %s/%s", others[0].Pod.Namespace, others[0].Pod.Name)
	}
	return nil
}

func (w *volume) isStaged() bool {
	r := &w.record
	return r.StagedIn == w.cfg.BootID && (!r.StagingMounted || !surelyUnmounted(r.Staging))
}

func (w *volume) stage(ctx context.Context, c *connection, u *use, o objects) error {
	secrets, err := w.secrets(ctx, o.volume.CSI.NodeStageSecretRef)
	if err != nil {
		return err
	}
	r, first := &w.record, w.record.Staging == ""
	r.Staging, r.StagedIn = cmp.Or(r.Staging, r.stagingPath(w.cfg.Root, u.request)), ""
	if err := w.save(); err != nil {
		return err
	}
	if err := w.prepareStaging(u.request); err != nil {
		return err
	}
	_, err = call(ctx, w, "NodeStageVolume", c.NodeStageVolume, &spec.NodeStageVolumeRequest{
		VolumeId: r.Handle, StagingTargetPath: r.Staging, PublishContext: o.attachment, VolumeContext: o.volume.CSI.VolumeAttributes,
		VolumeCapability: o.capability(c.can, u.Block, u.Pod.FSGroup), Secrets: secrets,
	})
	switch {
	case err == nil:
		if err := w.noteMount(r.Staging, &r.StagingMounted); err != nil {
			return err
		}
		r.StagedIn = w.cfg.BootID
	case first && isFinal(err) && removeMountPoint(r.Staging) == nil:
		r.Staging = ""
	default:
		return err
	}
	return errors.Join(err, w.save())
}

// publish is also for a use that is published already.
func (w *volume) publish(ctx context.Context, c *connection, u *use, o objects) error {
	request := &spec.NodePublishVolumeRequest{
		VolumeId: w.record.Handle, StagingTargetPath: w.record.Staging, TargetPath: u.Path, Readonly: u.ReadOnly,
		PublishContext: o.attachment, VolumeContext: o.publishContext(u.request), VolumeCapability: o.capability(c.can, u.Block, u.Pod.FSGroup),
	}
	if u.Block { // the kubelet names it also to a driver that does not stage
		request.StagingTargetPath = cmp.Or(w.record.Staging, w.record.stagingPath(w.cfg.Root, u.request))
	}
	var err error
	if request.Secrets, err = w.secrets(ctx, o.volume.CSI.NodePublishSecretRef); err != nil {
		return err
	}
	if len(o.driver.TokenRequests) > 0 && !u.Block {
		place := request.VolumeContext
		if ptr.Deref(o.driver.ServiceAccountTokenInSecrets, false) {
			place = request.Secrets
		}
		if place[tokensKey], err = w.tokensOf(ctx, u, o.driver.TokenRequests); err != nil {
			return err
		}
	}
	first := !u.Called
	if first {
		u.Called = true
		if err := w.save(); err != nil {
			u.Called = false
			return err
		}
	}
	if err := w.prepareTarget(u.request); err != nil {
		return err
	}
	_, err = call(ctx, w, "NodePublishVolume", c.NodePublishVolume, request)
	if first && isFinal(err) && removeMountPoint(u.Path) == nil {
		u.Called = false
		return errors.Join(err, w.save())
	}
	return err
}

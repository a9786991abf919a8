package controller

import (
	"errors"
	"maps"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"podherd/agent/internal/desired/catalog"
	"podherd/lifecycle"
)

// Unsaved says, for each workload that stays as it is because its record cannot be saved or read,
// why not. Its keys are as in "deployment/default/web". It does not block, and the caller must not change it.
func (c *Controller) Unsaved() map[string]string { return *c.unsaved.Load() }

func (c *Controller) publishUnsaved() {
	unsaved := map[string]string{}
	for key, e := range c.workloads {
		if e.failing {
			unsaved[savedName(key)] = e.cause
		}
	}
	c.unsaved.Store(&unsaved)
}

// reference is for an event of the workload.
func (e *entry) reference(written catalog.Object) v1.ObjectReference {
	return v1.ObjectReference{
		APIVersion: written.GetObjectKind().GroupVersionKind().GroupVersion().String(),
		Kind:       e.key.Kind, Namespace: e.key.Namespace, Name: e.key.Name, UID: e.record().UID,
	}
}

func (c *Controller) recordUnsaved(e *entry, err error) {
	c.cfg.Record(e.reference(e.written.Object), v1.EventTypeWarning, "FailedSave", "Its pods stay as they are until its state can be saved: "+err.Error())
}

// saveStopped falls back on the run folder, since a stop may be what frees the disk.
func (c *Controller) saveStopped(stopped map[string]bool) error {
	names := slices.Sorted(maps.Keys(stopped))
	err := c.cfg.Store.SaveStopped(names)
	if err == nil {
		c.stoppedDue = lifecycle.Forever
		return nil
	}
	c.cfg.SaveFailed(err)
	if liveErr := c.cfg.Store.SaveStoppedUntilReboot(names); liveErr != nil {
		return errors.Join(err, liveErr)
	}
	c.cfg.Logger.Warn("cannot save what is stopped; a reboot undoes this change until saving succeeds", "reason", err)
	c.stoppedDue = c.cfg.Now().Mono + saveRetry
	return nil
}

// retryStopped saves a list that is only in the run folder, and returns when to try again.
func (c *Controller) retryStopped() time.Duration {
	if c.stoppedDue == lifecycle.Forever {
		return lifecycle.Forever
	}
	now := c.cfg.Now().Mono
	if c.stoppedDue > now {
		return c.stoppedDue - now
	}
	if err := c.cfg.Store.SaveStopped(slices.Sorted(maps.Keys(*c.stopped.Load()))); err != nil {
		c.cfg.SaveFailed(err)
		c.stoppedDue = now + saveRetry
		return saveRetry
	}
	c.stoppedDue = lifecycle.Forever
	return lifecycle.Forever
}

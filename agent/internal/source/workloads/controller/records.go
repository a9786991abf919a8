package controller

import (
	"encoding/json"
	"errors"
	"fmt"
	"time"

	batchv1 "k8s.io/api/batch/v1"

	"podherd/agent/internal/source/workloads/rules"
	"podherd/agent/internal/state"
	"podherd/lifecycle"
)

func decode(saved []byte) (r rules.Record, err error) {
	if err := json.Unmarshal(saved, &r); err != nil {
		return r, err
	}
	return r, r.Check()
}

// load leaves a finished Job's record on disk until its manifest asks for it.
func (c *Controller) load(saved []byte) error {
	r, err := decode(saved)
	if err == nil && !r.OutlivesManifest() {
		c.workloads[r.Key] = &entry{key: r.Key, saved: saved}
	}
	return err
}

// readRecord returns a workload's record, which is new if there is none, or with an error.
func (c *Controller) readRecord(e *entry) (*rules.Record, error) {
	if e.saved != nil {
		return e.record(), nil
	}
	err := c.cfg.Store.Workload(savedName(e.key), func(saved []byte) error {
		r, err := decode(saved)
		if err == nil && r.Key != e.key {
			return fmt.Errorf("it is that of %s", r.Key)
		} else if err == nil {
			e.saved = saved
		}
		return err
	})
	if job, isJob := e.written.Object.(*batchv1.Job); isJob && errors.Is(err, state.ErrCorrupt) {
		return rules.AfterDamage(job, c.byOwner[e.key], c.cfg.Now().Wall, newUID()), nil
	}
	return e.record(), err
}

// deleteRecords deletes those of the workloads that have left the manifests, and returns when to try again.
func (c *Controller) deleteRecords() time.Duration {
	now := c.cfg.Now().Mono
	if c.deleteDue <= now {
		c.deleteDue = lifecycle.Forever
		for key := range c.undeleted {
			if err := c.cfg.Store.DeleteWorkload(savedName(key)); err != nil {
				c.cfg.SaveFailed(err)
				c.deleteDue = now + saveRetry
			} else {
				delete(c.undeleted, key)
			}
		}
	}
	return c.deleteDue - now
}

// keepRemovedJob has the record of a finished Job outlive its manifest, for a while.
func (c *Controller) keepRemovedJob(key rules.Key) {
	c.pruned = false
	if err := c.cfg.Store.MarkRemoved(savedName(key)); err != nil {
		c.cfg.Logger.Warn("cannot note when a Job was removed; its record may be pruned early", "workload", savedName(key), "reason", err)
	}
}

// pruneJobs bounds the records of removed Jobs: at the start, and after each removal.
func (c *Controller) pruneJobs() {
	if c.pruned {
		return
	}
	c.pruned = true
	var current []string
	for key := range c.workloads {
		current = append(current, savedName(key))
	}
	if count, err := c.cfg.Store.PruneJobs(current); err != nil {
		c.cfg.Logger.Warn("cannot prune the records of removed Jobs", "reason", err)
	} else if count > 0 {
		c.cfg.Logger.Info("forgot the Jobs that were removed first; they would run again if their manifests came back", "count", count)
	}
}

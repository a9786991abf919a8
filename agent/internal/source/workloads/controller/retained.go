package controller

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"podherd/agent/internal/desired"
	"podherd/agent/internal/desired/catalog"
	"podherd/agent/internal/source/manifest"
	"podherd/agent/internal/source/workloads/rules"
	"podherd/agent/internal/state/store"
	"podherd/lifecycle"
	"podherd/lifecycle/podspec"
)

// An object that leaves the manifests is retained for the revisions that use it, until
// the last of them has ended. Other pods do not see it, unless it is a claim.

// retained is such an object.
type retained struct {
	catalog.Entry[catalog.Object]
	revisions []rules.RevisionID
	saved     bool
	// released says that only its file is left to delete.
	released bool
}

// retainedViews is what other goroutines see of the retained objects.
type retainedViews struct {
	all        catalog.Catalog
	byRevision map[rules.RevisionID]catalog.Catalog
}

// RetainedFor returns the objects that only this pod's revision still has. It does not block.
func (c *Controller) RetainedFor(pod *v1.Pod) catalog.Catalog {
	views := c.retainedViews.Load()
	if len(views.byRevision) == 0 {
		return catalog.Catalog{}
	}
	return views.byRevision[ownerOf(pod).RevisionOf(pod)]
}

// Retained returns those of every revision. It does not block.
func (c *Controller) Retained() catalog.Catalog { return c.retainedViews.Load().all }

// needs maps each object that a pod refers to, to whether it can do without.
func needs(namespace string, spec *v1.PodSpec) (optional map[rules.Key]bool) {
	optional = map[rules.Key]bool{}
	for _, use := range podspec.Uses(spec) {
		key := rules.Key{Kind: use.Kind, Namespace: namespace, Name: use.Name}
		soFar, seen := optional[key]
		optional[key] = use.Optional && (soFar || !seen)
	}
	for _, secret := range spec.ImagePullSecrets {
		optional[rules.Key{Kind: "Secret", Namespace: namespace, Name: secret.Name}] = false
	}
	if spec.PriorityClassName != "" {
		optional[rules.Key{Kind: "PriorityClass", Name: spec.PriorityClassName}] = false
	}
	if spec.RuntimeClassName != nil {
		optional[rules.Key{Kind: "RuntimeClass", Name: *spec.RuntimeClassName}] = false
	}
	return optional
}

func byKey(objects catalog.Catalog) map[rules.Key]catalog.Entry[catalog.Object] {
	all := map[rules.Key]catalog.Entry[catalog.Object]{}
	for _, entry := range objects.All() {
		all[rules.KeyOf(entry.Object)] = entry
	}
	return all
}

// Retain saves those objects that are in before only, and that a live revision uses.
// It must be called while before is still on disk, and ahead of SetObjects with after.
func (c *Controller) Retain(before, after catalog.Catalog) {
	leaving, staying := byKey(before), byKey(after)
	maps.DeleteFunc(leaving, func(key rules.Key, _ catalog.Entry[catalog.Object]) bool {
		return staying[key].Object != nil || key.Kind == "Pod" || key.Kind == "Service" || slices.Contains(kinds, key.Kind)
	})
	if len(leaving) == 0 {
		return
	}
	_ = c.call(func() error { // fails only at the exit
		c.readObserved()
		users := map[rules.Key][]rules.RevisionID{}
		for key, e := range c.workloads {
			if workload := staying[key].Object; workload != nil {
				c.findUsers(e, workload, leaving, users)
			}
		}
		for key, revisions := range users {
			c.retained[key] = &retained{Entry: leaving[key], revisions: revisions}
		}
		c.publishRetained()
		c.retainedDue = 0
		c.syncRetained()
		return nil
	})
}

// findUsers adds to users, for each object that is leaving, the revisions of one workload that go on using it.
func (c *Controller) findUsers(e *entry, workload catalog.Object, leaving map[rules.Key]catalog.Entry[catalog.Object], users map[rules.Key][]rules.RevisionID) {
	latest := needs(e.key.Namespace, &desired.Template(workload).Spec)
	for revision, spec := range c.liveRevisions(e) {
		for key, optional := range needs(e.key.Namespace, spec) {
			// Removing an optional object that the template still names is a way to configure its pods.
			optionalNow, named := latest[key]
			if leaving[key].Object == nil || optional && optionalNow {
				continue
			}
			users[key] = append(users[key], revision)
			eventType, message := v1.EventTypeNormal, fmt.Sprintf("%s %q has left the manifests, and is kept for the pods that use it", key.Kind, key.Name)
			if named {
				eventType, message = v1.EventTypeWarning, message+"; the template still names it, so later revisions and Jobs will wait for it"
			}
			c.cfg.Record(e.reference(workload), eventType, "ObjectRetained", message)
		}
	}
}

// liveRevisions adds to those of the record the revisions whose pods are still stopping.
func (c *Controller) liveRevisions(e *entry) map[rules.RevisionID]*v1.PodSpec {
	live := e.record().LiveRevisions()
	for uid, pod := range c.byOwner[e.key] {
		if revision := e.key.RevisionOf(pod); live[revision] == nil && !desired.Finished(pod) && !c.observed[uid].Gone {
			live[revision] = &pod.Spec
		}
	}
	return live
}

// releaseReturned lets go of the objects that are in the manifests again.
func (c *Controller) releaseReturned(objects catalog.Catalog) {
	if len(c.retained) > 0 {
		current := byKey(objects)
		c.release(func(key rules.Key, _ *retained) bool { return current[key].Object != nil })
	}
}

// releaseUnused lets go of the objects whose revisions have all ended.
func (c *Controller) releaseUnused() {
	live := map[rules.RevisionID]bool{}
	for key, e := range c.workloads {
		for _, r := range c.retained {
			if slices.ContainsFunc(r.revisions, key.HasRevision) {
				for revision := range c.liveRevisions(e) {
					live[revision] = true
				}
				break
			}
		}
	}
	c.release(func(_ rules.Key, r *retained) bool {
		return !slices.ContainsFunc(r.revisions, func(revision rules.RevisionID) bool { return live[revision] })
	})
}

func (c *Controller) release(goes func(rules.Key, *retained) bool) {
	changed := false
	for key, r := range c.retained {
		if !r.released && goes(key, r) {
			*r, changed = retained{released: true}, true
			c.retainedDue, c.setChanged = 0, c.setChanged || key.Kind == "PersistentVolumeClaim"
		}
	}
	if changed {
		c.publishRetained()
	}
}

func (c *Controller) publishRetained() {
	var all []catalog.Entry[catalog.Object]
	entries := map[rules.RevisionID][]catalog.Entry[catalog.Object]{}
	for _, r := range c.retained {
		if !r.released {
			all = append(all, r.Entry)
		}
		for _, revision := range r.revisions {
			entries[revision] = append(entries[revision], r.Entry)
		}
	}
	views := &retainedViews{all: catalog.New(all), byRevision: map[rules.RevisionID]catalog.Catalog{}}
	for revision, own := range entries {
		views.byRevision[revision] = catalog.New(own)
	}
	c.retainedViews.Store(views)
}

// syncRetained brings the disk in line with the retained objects, and returns when to try again.
func (c *Controller) syncRetained() time.Duration {
	now := c.cfg.Now().Mono
	if c.retainedDue <= now {
		c.retainedDue = lifecycle.Forever
		for key, r := range c.retained {
			if err := c.syncOne(key, r); err != nil {
				c.cfg.SaveFailed(err)
				c.retainedDue = now + saveRetry
			}
		}
	}
	return c.retainedDue - now
}

func (c *Controller) syncOne(key rules.Key, r *retained) (err error) {
	if r.released {
		if err = c.cfg.Store.DeleteRetained(savedName(key)); err == nil {
			delete(c.retained, key)
		}
	} else if !r.saved {
		saved := store.Retained{Key: savedName(key), Created: r.Created}
		for _, revision := range r.revisions {
			saved.Revisions = append(saved.Revisions, string(revision))
		}
		if saved.Object, err = json.Marshal(r.Object); err == nil {
			c.cfg.MakeRoom(false)
			err = c.cfg.Store.SaveRetained(saved)
		}
		r.saved = err == nil
	}
	return err
}

func (c *Controller) loadRetained(saved store.Retained) error {
	object, err := manifest.Restore(saved.Object)
	if err != nil {
		return err
	} else if name := savedName(rules.KeyOf(object)); name != saved.Key {
		return fmt.Errorf("it holds %s", name)
	}
	r := &retained{Entry: catalog.Entry[catalog.Object]{Object: object, Created: saved.Created}, saved: true}
	for _, revision := range saved.Revisions {
		r.revisions = append(r.revisions, rules.RevisionID(revision))
	}
	c.retained[rules.KeyOf(object)] = r
	return nil
}

package controller

import (
	"bytes"
	"cmp"
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"podherd/agent/internal/desired"
	"podherd/agent/internal/desired/catalog"
	"podherd/agent/internal/desired/configsum"
	"podherd/agent/internal/source/manifest"
	"podherd/agent/internal/source/workloads/rules"
	"podherd/internal/apitypes"
	"podherd/lifecycle"
)

const saveRetry = 2 * time.Second

var kinds = []string{"Deployment", "StatefulSet", "DaemonSet", "Job", "CronJob"}

// entry is one workload.
type entry struct {
	written catalog.Entry[catalog.Object]
	config  configsum.Sum
	key     rules.Key
	// saved is the record as it is on disk. Each decision starts from it, so one that cannot be saved is undone.
	saved   []byte
	resumed bool   // it has been matched with the pods that are there
	failing bool   // the last save failed
	cause   string // of that failure
	due     time.Duration
	out     rules.Output
}

// kindNamed returns "" for a word that is no workload's kind in lower case.
func kindNamed(word string) string {
	if i := slices.IndexFunc(kinds, func(kind string) bool { return strings.ToLower(kind) == word }); i >= 0 {
		return kinds[i]
	}
	return ""
}

// ownerOf returns the zero Key for a plain pod.
func ownerOf(pod *v1.Pod) rules.Key {
	if len(pod.OwnerReferences) == 0 {
		return rules.Key{}
	}
	kind, name, _ := strings.Cut(pod.Annotations[apitypes.WorkloadAnnotation], "/")
	return rules.Key{Kind: kindNamed(kind), Namespace: pod.Namespace, Name: name}
}

// savedName is how a pod or a workload is named on disk.
func savedName(key rules.Key) string {
	return strings.ToLower(key.Kind) + "/" + key.Namespace + "/" + key.Name
}

func newUID() types.UID { return types.UID(uuid.NewString()) }

func (e *entry) record() *rules.Record {
	r := &rules.Record{Key: e.key}
	_ = json.Unmarshal(e.saved, r) // it is empty, or has been read or written before
	return r
}

// applyObjects brings the plain pods and the list of workloads in line with objects.
func (c *Controller) applyObjects(objects catalog.Catalog) {
	c.plain = nil
	for _, pod := range catalog.List[*v1.Pod](objects) {
		c.plain = append(c.plain, desired.Pod{Written: pod.Object, Source: pod.Source(), Config: configsum.Of(pod.Object, objects)})
	}
	gone := maps.Clone(c.workloads)
	for _, written := range desired.Workloads(objects) {
		key := rules.KeyOf(written.Object)
		if delete(gone, key); c.workloads[key] == nil {
			c.workloads[key] = &entry{key: key}
			delete(c.undeleted, key) // it goes on from a record that could not be deleted
		}
		pod := manifest.PodOf(desired.Template(written.Object))
		pod.Namespace = key.Namespace
		if e, config := c.workloads[key], configsum.Of(pod, objects); e.written != written || !reflect.DeepEqual(e.config, config) {
			e.written, e.config, e.due = written, config, 0
		}
	}
	for key, e := range gone {
		if key.Kind == "Job" && e.resumed {
			c.decide(e, c.cfg.Now()) // its last pod may have ended since the last decision that was saved
		}
		// A record that could not be read may be that of a finished Job.
		if c.cfg.Publish(e.out.APIObjects, nil); e.saved != nil && !e.record().OutlivesManifest() {
			c.undeleted[key], c.deleteDue = true, 0
		} else if e.saved != nil {
			c.keepRemovedJob(key)
		}
		delete(c.workloads, key)
	}
}

func (c *Controller) decide(e *entry, now lifecycle.Instant) {
	out, err := c.decideAndSave(e, now)
	recovered := e.failing && err == nil
	if err != nil && !e.failing {
		c.cfg.Logger.Warn("cannot save or read a workload's state; its pods stay as they are, and that will be retried", "workload", savedName(e.key), "reason", err)
		c.recordUnsaved(e, err)
	}
	if e.failing = err != nil; e.failing {
		e.cause = err.Error()
		if e.due = now.Mono + saveRetry; !e.resumed { // its pods may be using these
			c.setChanged = c.setChanged || len(e.out.Claims) != len(out.Claims)
			e.out.Claims, e.out.Wanted = out.Claims, out.Wanted
		}
		return
	}
	before := make(map[types.UID]*v1.Pod, len(e.out.Wanted))
	for _, pod := range e.out.Wanted {
		before[pod.UID] = pod
	}
	for i, pod := range out.Wanted { // an unchanged pointer saves the supervisor a comparison
		out.Wanted[i] = cmp.Or(before[pod.UID], pod)
	}
	c.setChanged = c.setChanged || recovered || !slices.Equal(out.Wanted, e.out.Wanted)
	c.cfg.Publish(e.out.APIObjects, out.APIObjects)
	for _, event := range out.Events {
		c.cfg.Record(event.About, event.Type, event.Reason, event.Message)
	}
	e.out, e.due = out, now.Mono+min(out.Wait, lifecycle.Forever-now.Mono)
}

// decideAndSave returns with an error what it would have decided.
func (c *Controller) decideAndSave(e *entry, now lifecycle.Instant) (_ rules.Output, err error) {
	r, err := c.readRecord(e)
	pods := c.byOwner[e.key]
	if !e.resumed {
		for _, wanted := range r.AllPods() { // it would seem to be gone, and get a successor
			err = cmp.Or(err, c.cfg.Store.Unreadable()[wanted.UID])
		}
		rules.Resume(r, pods, newUID)
	}
	out := rules.Decide(e.written.Object, r, rules.Input{
		Now: rules.Timestamp{Wall: now.Wall, Boot: c.cfg.Store.BootID(), Mono: now.Mono}, Source: e.written.Source(), Pods: pods,
		Config: e.config.Salted, Stopped: (*c.stopped.Load())[savedName(e.key)], NodeMismatch: c.cfg.NodeMismatch, NewUID: newUID,
	})
	if err == nil {
		if len(out.Wanted) < len(e.out.Wanted) { // a pod that goes may be what fills the disk
			c.cfg.MakeRoom(true)
		}
		err = c.save(e, r)
	}
	e.resumed = e.resumed || err == nil
	return out, err
}

func (c *Controller) save(e *entry, r *rules.Record) error {
	text, err := json.Marshal(r)
	if err == nil && !bytes.Equal(text, e.saved) {
		if err = c.cfg.Store.SaveWorkload(savedName(e.key), text); err == nil {
			e.saved = text
		} else {
			c.cfg.SaveFailed(err)
		}
	}
	return err
}

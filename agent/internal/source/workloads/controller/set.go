package controller

import (
	"cmp"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"podherd/agent/internal/desired"
	"podherd/agent/internal/desired/catalog"
	"podherd/agent/internal/source/manifest"
	"podherd/internal/sorting"
)

// policy is how pods from files are treated.
var policy = desired.Policy{SameSpec: manifest.SameSpec, WhyRemoved: "it is no longer in the manifests"}

// submitSet hands on all that should exist. The set is always complete: files are read as a whole.
func (c *Controller) submitSet() {
	candidates := slices.Clone(c.plain)
	objects := c.objects.Or(c.Retained())
	storage := desired.Storage{Claims: catalog.Identified[v1.PersistentVolumeClaim](*c.objects), Volumes: catalog.Identified[v1.PersistentVolume](*c.objects)}
	for _, claim := range catalog.Identified[v1.PersistentVolumeClaim](c.Retained()) {
		if catalog.Get[*v1.PersistentVolumeClaim](*c.objects, claim.Namespace, claim.Name).Object == nil {
			storage.Claims = append(storage.Claims, claim)
		}
	}
	for _, e := range sorting.Sorted(maps.Values(c.workloads), func(a, b *entry) int { return cmp.Compare(savedName(a.key), savedName(b.key)) }) {
		source := e.written.Source()
		for _, pod := range c.wantedOf(e) {
			candidates = append(candidates, desired.Pod{Written: pod, Source: source, UID: pod.UID})
		}
		if !e.resumed {
			storage.Pods = append(storage.Pods, e.out.Wanted...)
		}
		for _, claim := range e.out.Claims { // a claim in a file takes the place of a template's
			if catalog.Get[*v1.PersistentVolumeClaim](objects, claim.Namespace, claim.Name).Object == nil {
				storage.Claims = append(storage.Claims, claim)
			}
		}
	}
	pods := c.uniqueNames(candidates)
	for i, pod := range pods {
		if c.stoppedAs(pod.Written, pod.UID != "") != "" {
			pods[i].Stopped = "it was stopped by hand"
		}
		storage.Pods = append(storage.Pods, pod.Written)
	}
	c.cfg.WantStorage(storage)
	c.cfg.WantPods(desired.Set{Origin: desired.Files, Complete: true, Pods: pods, Policy: policy})
}

// wantedOf keeps the pods that are there for as long as no decision about them could be saved.
func (c *Controller) wantedOf(e *entry) []*v1.Pod {
	if e.resumed {
		return e.out.Wanted
	}
	return slices.DeleteFunc(slices.Collect(maps.Values(c.byOwner[e.key])), func(pod *v1.Pod) bool { return pod.DeletionTimestamp != nil })
}

// uniqueNames keeps one pod of each name, and warns of the others.
func (c *Controller) uniqueNames(candidates []desired.Pod) (pods []desired.Pod) {
	indexes := map[types.NamespacedName]int{}
	for _, pod := range candidates {
		name := desired.NameOf(pod.Written)
		i, taken := indexes[name]
		if !taken {
			indexes[name], pods = len(pods), append(pods, pod)
			continue
		}
		if _, runs := c.observed[pod.UID]; runs { // the present owner keeps it
			pod, pods[i] = pods[i], pod
		}
		clash := desired.NameTaken(pod.Source, pods[i].Source)
		c.cfg.Record(v1.ObjectReference{Kind: "Pod", Namespace: name.Namespace, Name: name.Name}, clash.Type, clash.Reason, clash.Message)
	}
	return pods
}

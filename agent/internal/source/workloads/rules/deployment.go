package rules

import (
	"cmp"
	"math"
	"slices"

	appsv1 "k8s.io/api/apps/v1"

	"podherd/agent/internal/source/manifest"
	"podherd/internal/sorting"
)

// deploymentPass is a pass over a Deployment. Its revisions are Kubernetes' ReplicaSets.
type deploymentPass struct {
	*pass
	spec                         *appsv1.DeploymentSpec
	replicas, surge, unavailable int32
	latest                       *Revision // nil while a paused Deployment has a new template
}

func (p *pass) deployment(spec *appsv1.DeploymentSpec) {
	spec.Template = *p.withRestartAnnotation(spec.Template)
	d := &deploymentPass{pass: p, spec: spec, replicas: *spec.Replicas}
	d.surge, d.unavailable = manifest.RolloutBounds(spec)
	if p.edited {
		p.warnOf(manifest.RolloutHazards(spec))
	}
	p.dropEnded()
	d.latest = p.findRevision(&spec.Template)
	if d.replicas != p.r.Rollout.Replicas {
		d.rescale()
	}
	p.r.Rollout.Replicas, p.r.Rollout.MaxReplicas = d.replicas, d.replicas+d.surge
	if !spec.Paused {
		d.begin()
		for d.step() {
		}
	}
	for _, rev := range p.r.Revisions {
		d.syncPods(rev)
	}
	d.updateConditions()
	if d.latest != nil {
		p.pruneRevisions(*spec.RevisionHistoryLimit, d.latest.Hash)
	}
	for _, rec := range p.r.PodRecords {
		rev := p.r.revision(rec.Hash)
		p.want(d.replicaSetRef(rev), rec, &rev.Template, appsv1.DefaultDeploymentUniqueLabelKey, rev.Hash)
	}
	d.emitDeployment()
}

// step makes the next change of a rollout, and reports whether there was one.
func (d *deploymentPass) step() bool {
	if d.spec.Strategy.Type == appsv1.RecreateDeploymentStrategyType {
		return d.recreate()
	}
	room := d.replicas + d.surge - d.total()
	return d.scale(d.latest, min(d.replicas, d.latest.Replicas+max(0, room))) || d.shrinkOld()
}

func (d *deploymentPass) recreate() bool {
	for _, rev := range d.old() {
		d.scale(rev, 0)
	}
	for _, pod := range d.terminatingPods(d.podsOf(d.latest)) {
		// A pod of the same revision is waited for too, if none has started since it was told to stop.
		if pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey] != d.latest.Hash || d.latest.Replicas == 0 {
			return false
		}
	}
	return d.scale(d.latest, d.replicas)
}

// shrinkOld first removes old pods that serve nobody, then as many others as can be spared.
func (d *deploymentPass) shrinkOld() (changed bool) {
	least := d.replicas - d.unavailable
	budget := d.total() - least - (d.latest.Replicas - d.availableOf(d.latest))
	if budget <= 0 {
		return false
	}
	spare := d.availableOf(d.latest) - least
	for _, rev := range d.old() {
		spare += d.availableOf(rev)
		cut := min(budget, rev.Replicas-d.availableOf(rev))
		budget -= cut
		changed = d.scale(rev, rev.Replicas-cut) || changed
	}
	for _, rev := range d.old() {
		cut := min(max(0, spare), rev.Replicas)
		spare -= cut
		changed = d.scale(rev, rev.Replicas-cut) || changed
	}
	return changed
}

// rescale follows a change of replicas. In mid-rollout each ReplicaSet gets its share.
func (d *deploymentPass) rescale() {
	active := slices.DeleteFunc(slices.Clone(d.r.Revisions), func(rev *Revision) bool { return rev.Replicas == 0 })
	switch {
	case len(active) == 1:
		d.scale(active[0], d.replicas)
	case len(active) > 1:
		d.scaleProportionally(active)
	case d.spec.Paused && len(d.r.Revisions) > 0:
		newest := slices.MaxFunc(d.r.Revisions, func(a, b *Revision) int { return cmp.Compare(a.Number, b.Number) })
		d.scale(cmp.Or(d.latest, newest), d.replicas)
	}
}

func (d *deploymentPass) scaleProportionally(active []*Revision) {
	most := d.replicas + d.surge
	if d.replicas == 0 {
		most = 0
	}
	left := most - d.total()
	if left > 0 {
		slices.Reverse(active) // of two equal sets, the newer grows first and the older shrinks first
	}
	sorting.Sort(active, func(a, b *Revision) int { return cmp.Compare(b.Replicas, a.Replicas) })
	sizes := make([]int32, len(active))
	for i, rev := range active {
		change := int32(math.Round(float64(rev.Replicas)*float64(most)/float64(max(1, d.r.Rollout.MaxReplicas)))) - rev.Replicas
		change = min(max(change, min(left, 0)), max(left, 0))
		sizes[i], left = rev.Replicas+change, left-change
	}
	for i, rev := range active {
		size := max(0, sizes[i]+left)
		left -= size - sizes[i]
		d.scale(rev, size)
	}
}

// scale gives a ReplicaSet its size, and reports whether that is a change.
func (d *deploymentPass) scale(rev *Revision, size int32) bool {
	if size == rev.Replicas {
		return false
	}
	direction := "up"
	if size < rev.Replicas {
		direction = "down"
	}
	d.normal(d.self(), "ScalingReplicaSet", "Scaled %s replica set %s from %d to %d", direction, d.replicaSetRef(rev).Name, rev.Replicas, size)
	rev.Replicas = size
	d.syncPods(rev)
	return true
}

// syncPods gives a ReplicaSet as many pods as it should have.
func (d *deploymentPass) syncPods(rev *Revision) {
	records, set := d.podsOf(rev), d.replicaSetRef(rev)
	for range int(rev.Replicas) - len(records) {
		d.addPod(set, rev)
	}
	if excess := len(records) - int(rev.Replicas); excess > 0 {
		d.sortForDeletion(records)
		// shrinkOld counts on those that are not available going first.
		sorting.Sort(records, func(a, b *PodRecord) int { return int(d.countAvailable(a) - d.countAvailable(b)) })
		for _, rec := range records[:excess] {
			d.deletePod(set, rec)
		}
	}
}

// old returns the ReplicaSets other than the latest, oldest first.
func (d *deploymentPass) old() []*Revision {
	return slices.DeleteFunc(slices.Clone(d.r.Revisions), func(rev *Revision) bool { return rev == d.latest })
}

func (d *deploymentPass) total() (sum int32) {
	for _, rev := range d.r.Revisions {
		sum += rev.Replicas
	}
	return sum
}

func (d *deploymentPass) countAvailable(records ...*PodRecord) int32 {
	return d.countPods(records, nil, d.spec.MinReadySeconds).Available
}

func (d *deploymentPass) availableOf(rev *Revision) int32 { return d.countAvailable(d.podsOf(rev)...) }

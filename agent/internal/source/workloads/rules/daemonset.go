package rules

import (
	"slices"

	appsv1 "k8s.io/api/apps/v1"

	"podherd/agent/internal/source/manifest"
)

func (p *pass) daemonSet(spec *appsv1.DaemonSetSpec) {
	spec.Template = *p.withRestartAnnotation(spec.Template)
	latest, _ := p.ensureRevision(&spec.Template)
	mismatch := p.NodeMismatch(manifest.PodOf(&spec.Template))
	if mismatch != "" && p.edited {
		p.warn(p.self(), "NodeDoesNotMatch", "No pod runs on this node: %s", mismatch)
	}
	if p.edited {
		p.warnOf(manifest.DaemonSetHazards(spec))
	}
	rolling := spec.UpdateStrategy.Type == appsv1.RollingUpdateDaemonSetStrategyType
	surges := manifest.DaemonSetSurges(spec)

	p.dropEnded()
	updated := p.countPods(p.podsOf(latest), latest, spec.MinReadySeconds)
	for _, rec := range slices.Clone(p.r.PodRecords) {
		superseded := rolling && rec.Hash != latest.Hash && (!surges || updated.Available > 0 || p.unready(rec, updated))
		if mismatch != "" || superseded {
			p.deletePod(p.self(), rec)
		}
	}
	if room := surges || len(p.r.PodRecords)+len(p.terminatingPods(p.r.PodRecords)) == 0; room && mismatch == "" && updated.Total == 0 {
		p.addPod(p.self(), latest)
	}
	p.pruneRevisions(*spec.RevisionHistoryLimit, latest.Hash)
	for _, rec := range p.r.PodRecords {
		p.want(p.self(), rec, &p.r.revision(rec.Hash).Template, appsv1.DefaultDaemonSetUniqueLabelKey, rec.Hash)
	}
	p.emitDaemonSet(spec, latest, mismatch == "")
	p.emitDaemonSetRevisions()
}

// unready reports whether an old pod is of no use during a surge. Once its
// successor exists it is kept: after a reboot, it may be the one that comes back.
func (p *pass) unready(rec *PodRecord, updated PodCounts) bool {
	return updated.Total == 0 && !p.ready(rec)
}

func (p *pass) emitDaemonSet(spec *appsv1.DaemonSetSpec, latest *Revision, matches bool) {
	served, now := &appsv1.DaemonSet{Spec: *spec}, p.countPods(p.r.PodRecords, latest, spec.MinReadySeconds)
	served.TypeMeta, served.ObjectMeta = p.ownMetadata()
	served.Spec.Template = manifest.DefaultedTemplate(&spec.Template)
	// These count nodes, so none is more than 1.
	served.Status = appsv1.DaemonSetStatus{
		ObservedGeneration: p.r.Generation, CurrentNumberScheduled: min(1, now.Total), NumberReady: min(1, now.Ready), NumberAvailable: min(1, now.Available),
	}
	if matches {
		served.Status.DesiredNumberScheduled, served.Status.NumberUnavailable = 1, 1-served.Status.NumberAvailable
	}
	if now.Updated == now.Total {
		served.Status.UpdatedNumberScheduled = now.Updated
	}
	p.APIObjects = append(p.APIObjects, served)
}

package rules

import (
	"slices"

	appsv1 "k8s.io/api/apps/v1"

	"podherd/agent/internal/source/manifest"
)

func (p *pass) daemonSet(spec *appsv1.DaemonSetSpec) {
	spec.Template = *p.restarted(spec.Template)
	latest, _ := p.revise(&spec.Template)
	misfit := p.NodeMismatch(manifest.PodOf(&spec.Template))
	if misfit != "" && p.edited {
		p.warn(p.self(), "NodeDoesNotMatch", "No pod runs on this node: %s", misfit)
	}
	if p.edited {
		p.warnOf(manifest.DaemonSetHazards(spec))
	}
	rolling := spec.UpdateStrategy.Type == appsv1.RollingUpdateDaemonSetStrategyType
	surges := manifest.DaemonSetSurges(spec)

	p.dropSpent()
	updated := p.tally(p.members(latest), latest, spec.MinReadySeconds)
	for _, m := range slices.Clone(p.r.Members) {
		superseded := rolling && m.Hash != latest.Hash && (!surges || updated.Available > 0 || p.unready(m, updated))
		if misfit != "" || superseded {
			p.dismiss(p.self(), m)
		}
	}
	if room := surges || len(p.r.Members)+len(p.leaving(p.r.Members)) == 0; room && misfit == "" && updated.Total == 0 {
		m := p.newMember(p.self(), p.r.Name+"-", p.r.Members)
		m.Hash = latest.Hash
		p.r.Members = append(p.r.Members, m)
	}
	p.forget(*spec.RevisionHistoryLimit, latest.Hash)
	for _, m := range p.r.Members {
		p.want(p.self(), m, &p.r.revision(m.Hash).Template, appsv1.DefaultDaemonSetUniqueLabelKey, m.Hash)
	}
	p.showDaemonSet(spec, latest, misfit == "")
}

// unready reports whether an old pod is of no use during a surge. Once its
// successor exists it is kept: after a reboot, it may be the one that comes back.
func (p *pass) unready(m *Member, updated Tally) bool { return updated.Total == 0 && !p.ready(m) }

func (p *pass) showDaemonSet(spec *appsv1.DaemonSetSpec, latest *Revision, matches bool) {
	shown, now := &appsv1.DaemonSet{Spec: *spec}, p.tally(p.r.Members, latest, spec.MinReadySeconds)
	shown.TypeMeta, shown.ObjectMeta = p.ownHead()
	shown.Spec.Template = manifest.DefaultedTemplate(&spec.Template)
	// These count nodes, so none is more than 1.
	shown.Status = appsv1.DaemonSetStatus{
		ObservedGeneration: p.r.Generation, CurrentNumberScheduled: min(1, now.Total), NumberReady: min(1, now.Ready), NumberAvailable: min(1, now.Available),
	}
	if matches {
		shown.Status.DesiredNumberScheduled, shown.Status.NumberUnavailable = 1, 1-shown.Status.NumberAvailable
	}
	if now.Updated == now.Total {
		shown.Status.UpdatedNumberScheduled = now.Updated
	}
	p.Shown = append(p.Shown, shown)
}

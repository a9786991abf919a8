package rules

import (
	"cmp"
	"slices"
	"strconv"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podherd/agent/internal/source/manifest"
)

// ordinals is a pass over a StatefulSet. Two pods of one ordinal have one
// name, and it is the supervisor that keeps those from running together.
type ordinals struct {
	*pass
	spec       *appsv1.StatefulSetSpec
	first, end int32
	// Ordinals from partition on get the latest revision.
	partition int32
	latest    *Revision
	ordered   bool
}

func (p *pass) statefulSet(spec *appsv1.StatefulSetSpec) {
	spec.Template = *p.restarted(spec.Template)
	s := &ordinals{pass: p, spec: spec, ordered: spec.PodManagementPolicy == appsv1.OrderedReadyPodManagement}
	if spec.Ordinals != nil {
		s.first = spec.Ordinals.Start
	}
	s.end, s.partition = s.first+*spec.Replicas, s.first
	if rolling := spec.UpdateStrategy.RollingUpdate; rolling != nil {
		s.partition += min(*rolling.Partition, *spec.Replicas)
	}
	// With the claims and the Service in the revision, an edit of those rolls out like any other.
	template := manifest.WithClaims(spec, "")
	template.Spec.Subdomain = spec.ServiceName
	s.latest, _ = p.revise(template)
	if p.r.revision(p.r.Rollout.Current) == nil {
		p.r.Rollout.Current = s.latest.Hash
	}

	p.dropSpent()
	for _, m := range p.r.Members {
		if p.ready(m) {
			p.r.revision(m.Hash).Served = true
		}
	}
	s.scaleDown()
	s.update()
	s.scaleUp()
	slices.SortFunc(p.r.Members, func(a, b *Member) int { return cmp.Compare(a.Index, b.Index) })
	now := p.tally(p.r.Members, s.latest, spec.MinReadySeconds)
	if now.Total == *spec.Replicas && now.Updated == now.Total && now.Ready == now.Total {
		p.r.Rollout.Current = s.latest.Hash
	}
	p.forget(*spec.RevisionHistoryLimit, s.latest.Hash, p.r.Rollout.Current)
	for _, m := range p.r.Members {
		s.wantOrdinal(m)
	}
	s.show(now)
}

func (s *ordinals) member(ordinal int32) *Member {
	if i := slices.IndexFunc(s.r.Members, func(m *Member) bool { return m.Index == ordinal }); i >= 0 {
		return s.r.Members[i]
	}
	return nil
}

func (s *ordinals) serves(m *Member) bool { return m != nil && s.available(m, s.spec.MinReadySeconds) }

// lacking counts the ordinals that do not serve.
func (s *ordinals) lacking() int32 {
	n := s.end - s.first
	for _, m := range s.r.Members {
		if m.Index >= s.first && m.Index < s.end && s.serves(m) {
			n--
		}
	}
	return n
}

func (s *ordinals) scaleUp() {
	if s.spec.UpdateStrategy.Type == appsv1.RecreateStatefulSetStrategyType &&
		slices.ContainsFunc(s.leaving(s.r.Members), func(pod *v1.Pod) bool {
			return pod.Labels[appsv1.StatefulSetRevisionLabel] != s.revisionName(s.latest.Hash)
		}) {
		return
	}
	for ordinal := s.first; ordinal < s.end; ordinal++ {
		if s.member(ordinal) == nil {
			s.create(ordinal)
		}
		if s.ordered && !s.serves(s.member(ordinal)) {
			return
		}
	}
}

func (s *ordinals) create(ordinal int32) {
	m := &Member{Name: s.r.Name + "-" + strconv.Itoa(int(ordinal)), UID: s.NewUID(), Index: ordinal, Hash: s.latest.Hash}
	if ordinal < s.partition {
		m.Hash = s.r.Rollout.Current
	}
	s.r.Members = append(s.r.Members, m)
	s.normal(s.self(), "SuccessfulCreate", "Created pod: %s", m.Name)
}

// scaleDown goes from the highest ordinal. In order, it waits for each pod to go, and for those that stay to serve.
func (s *ordinals) scaleDown() {
	for _, m := range slices.Backward(slices.Clone(s.r.Members)) {
		if m.Index >= s.first && m.Index < s.end {
			continue
		}
		if s.ordered && (len(s.leaving(s.r.Members)) > 0 || s.lacking() > 0 && s.serves(m)) {
			return
		}
		s.dismiss(s.self(), m)
	}
}

func (s *ordinals) update() {
	outdated := slices.DeleteFunc(slices.Clone(s.r.Members), func(m *Member) bool {
		return m.Hash == s.latest.Hash || m.Index < s.partition || m.Index >= s.end
	})
	slices.Reverse(outdated)
	switch s.spec.UpdateStrategy.Type {
	case appsv1.RecreateStatefulSetStrategyType:
		for _, m := range outdated {
			s.dismiss(s.self(), m)
		}
	case appsv1.RollingUpdateStatefulSetStrategyType:
		s.roll(outdated)
	default:
	}
}

func (s *ordinals) roll(outdated []*Member) {
	allowed := max(1, manifest.Scaled(s.spec.UpdateStrategy.RollingUpdate.MaxUnavailable, *s.spec.Replicas, false))
	updated := s.tally(s.members(s.latest), nil, s.spec.MinReadySeconds)
	unproven := updated.Total - updated.Available
	// Replacing a pod that is not ready costs nothing, and is what mends a broken
	// template. But a new version gets no further ordinals until it has served on those it has,
	// unless their version never served either: its pods may need each other to become ready.
	broken := slices.DeleteFunc(slices.Clone(outdated), s.ready)
	for i, m := range broken {
		if i < int(allowed-unproven) || !s.r.revision(m.Hash).Served {
			s.replace(m)
		}
	}
	if len(broken) > 0 || s.ordered && len(s.r.Members) > int(*s.spec.Replicas) {
		return
	}
	for _, m := range outdated[:min(len(outdated), int(max(0, allowed-s.lacking())))] {
		s.replace(m)
	}
}

func (s *ordinals) replace(m *Member) {
	s.dismiss(s.self(), m)
	s.create(m.Index)
}

func (s *ordinals) revisionName(hash string) string { return revisionName(s.r.Name, hash) }

// revisionName fits into a label.
func revisionName(name, hash string) string {
	return name[:min(len(name), 63-1-len(hash))] + "-" + hash
}

func (s *ordinals) wantOrdinal(m *Member) {
	pod := s.want(s.self(), m, &s.r.revision(m.Hash).Template, appsv1.StatefulSetPodNameLabel, m.Name,
		appsv1.PodIndexLabel, strconv.Itoa(int(m.Index)), appsv1.StatefulSetRevisionLabel, s.revisionName(m.Hash))
	pod.Spec.Hostname, pod.Spec.Volumes = m.Name, slices.Clone(pod.Spec.Volumes)
	for i, volume := range pod.Spec.Volumes {
		// No claim's name ends in "-", so this one is from a template.
		if source := volume.PersistentVolumeClaim; source != nil && source.ClaimName == volume.Name+"-" {
			pod.Spec.Volumes[i].PersistentVolumeClaim = &v1.PersistentVolumeClaimVolumeSource{ClaimName: source.ClaimName + m.Name}
		}
	}
	for _, template := range s.spec.VolumeClaimTemplates {
		claim := &v1.PersistentVolumeClaim{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "PersistentVolumeClaim"}, Spec: template.Spec}
		claim.Namespace, claim.Name = s.r.Namespace, template.Name+"-"+m.Name
		claim.Labels, claim.Annotations = with(template.Labels), with(template.Annotations, sourceAnnotation, s.Source)
		for key, value := range s.spec.Selector.MatchLabels {
			claim.Labels[key] = value
		}
		s.Claims = append(s.Claims, claim)
	}
}

func (s *ordinals) show(now Tally) {
	shown, current := &appsv1.StatefulSet{Spec: *s.spec}, s.r.Rollout.Current
	shown.TypeMeta, shown.ObjectMeta = s.ownHead()
	shown.Spec.Template = manifest.DefaultedTemplate(&s.spec.Template)
	shown.Status = appsv1.StatefulSetStatus{
		ObservedGeneration: s.r.Generation, Replicas: now.Total, ReadyReplicas: now.Ready, AvailableReplicas: now.Available,
		UpdatedReplicas: now.Updated, CurrentReplicas: int32(len(s.members(s.r.revision(current)))),
		CurrentRevision: s.revisionName(current), UpdateRevision: s.revisionName(s.latest.Hash),
	}
	s.Shown = append(s.Shown, shown)
}

package rules

import (
	"cmp"
	"maps"
	"slices"
	"strconv"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podherd/agent/internal/desired/catalog"
	"podherd/agent/internal/source/manifest"
	"podherd/internal/apitypes"
	"podherd/internal/sorting"
)

// statefulSetPass is a pass over a StatefulSet. Two pods of one ordinal have one
// name, and it is the supervisor that keeps those from running together.
type statefulSetPass struct {
	*pass
	spec       *appsv1.StatefulSetSpec
	first, end int32
	// Ordinals from partition on get the latest revision.
	partition int32
	latest    *Revision
	ordered   bool
}

func (p *pass) statefulSet(spec *appsv1.StatefulSetSpec) {
	spec.Template = *p.withRestartAnnotation(spec.Template)
	s := &statefulSetPass{pass: p, spec: spec, ordered: spec.PodManagementPolicy == appsv1.OrderedReadyPodManagement}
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
	s.latest, _ = p.ensureRevision(template)
	s.latest.ClaimTemplates = spec.VolumeClaimTemplates
	if p.r.revision(p.r.Rollout.Current) == nil {
		p.r.Rollout.Current = s.latest.Hash
	}

	p.dropEnded()
	for _, rec := range p.r.PodRecords {
		if p.ready(rec) {
			p.r.revision(rec.Hash).WasReady = true
		}
	}
	s.scaleDown()
	s.update()
	s.scaleUp()
	sorting.Sort(p.r.PodRecords, func(a, b *PodRecord) int { return cmp.Compare(a.Index, b.Index) })
	now := p.countPods(p.r.PodRecords, s.latest, spec.MinReadySeconds)
	if now.Total == *spec.Replicas && now.Updated == now.Total && now.Ready == now.Total {
		p.r.Rollout.Current = s.latest.Hash
	}
	p.pruneRevisions(*spec.RevisionHistoryLimit, s.latest.Hash, p.r.Rollout.Current)
	for _, rec := range p.r.PodRecords {
		s.wantOrdinal(rec)
	}
	s.emitStatefulSet(now)
	s.emitRevisions()
}

func (s *statefulSetPass) podAt(ordinal int32) *PodRecord {
	if i := slices.IndexFunc(s.r.PodRecords, func(rec *PodRecord) bool { return rec.Index == ordinal }); i >= 0 {
		return s.r.PodRecords[i]
	}
	return nil
}

func (s *statefulSetPass) isAvailable(rec *PodRecord) bool {
	return rec != nil && s.available(rec, s.spec.MinReadySeconds)
}

// countUnavailable counts the ordinals that have no available pod.
func (s *statefulSetPass) countUnavailable() int32 {
	n := s.end - s.first
	for _, rec := range s.r.PodRecords {
		if rec.Index >= s.first && rec.Index < s.end && s.isAvailable(rec) {
			n--
		}
	}
	return n
}

func (s *statefulSetPass) scaleUp() {
	if s.spec.UpdateStrategy.Type == appsv1.RecreateStatefulSetStrategyType &&
		slices.ContainsFunc(s.terminatingPods(s.r.PodRecords), func(pod *v1.Pod) bool {
			return pod.Labels[appsv1.StatefulSetRevisionLabel] != s.revisionName(s.latest.Hash)
		}) {
		return
	}
	for ordinal := s.first; ordinal < s.end; ordinal++ {
		if s.podAt(ordinal) == nil {
			s.create(ordinal)
		}
		if s.ordered && !s.isAvailable(s.podAt(ordinal)) {
			return
		}
	}
}

func (s *statefulSetPass) create(ordinal int32) {
	rec := &PodRecord{Name: s.r.Name + "-" + strconv.Itoa(int(ordinal)), UID: s.NewUID(), Index: ordinal, Hash: s.latest.Hash}
	if ordinal < s.partition {
		rec.Hash = s.r.Rollout.Current
	}
	s.r.PodRecords = append(s.r.PodRecords, rec)
	s.normal(s.self(), "SuccessfulCreate", "Created pod: %s", rec.Name)
}

// scaleDown goes from the highest ordinal. In order, it waits for each pod to go, and for those that stay to be available.
func (s *statefulSetPass) scaleDown() {
	for _, rec := range slices.Backward(slices.Clone(s.r.PodRecords)) {
		if rec.Index >= s.first && rec.Index < s.end {
			continue
		}
		if s.ordered && (len(s.terminatingPods(s.r.PodRecords)) > 0 || s.countUnavailable() > 0 && s.isAvailable(rec)) {
			return
		}
		s.deletePod(s.self(), rec)
	}
}

func (s *statefulSetPass) update() {
	outdated := slices.DeleteFunc(slices.Clone(s.r.PodRecords), func(rec *PodRecord) bool {
		return rec.Hash == s.latest.Hash || rec.Index < s.partition || rec.Index >= s.end
	})
	slices.Reverse(outdated)
	switch s.spec.UpdateStrategy.Type {
	case appsv1.RecreateStatefulSetStrategyType:
		for _, rec := range outdated {
			s.deletePod(s.self(), rec)
		}
	case appsv1.RollingUpdateStatefulSetStrategyType:
		s.roll(outdated)
	default:
	}
}

func (s *statefulSetPass) roll(outdated []*PodRecord) {
	allowed := max(1, manifest.Scaled(s.spec.UpdateStrategy.RollingUpdate.MaxUnavailable, *s.spec.Replicas, false))
	updated := s.countPods(s.podsOf(s.latest), nil, s.spec.MinReadySeconds)
	notYetAvailable := updated.Total - updated.Available
	// Replacing a pod that is not ready costs nothing, and is what fixes a broken
	// template. But a new version gets no further ordinals until it is available on those it has,
	// unless their version was never ready either: its pods may need each other to become ready.
	broken := slices.DeleteFunc(slices.Clone(outdated), s.ready)
	for i, rec := range broken {
		if i < int(allowed-notYetAvailable) || !s.r.revision(rec.Hash).WasReady {
			s.replace(rec)
		}
	}
	if len(broken) > 0 || s.ordered && len(s.r.PodRecords) > int(*s.spec.Replicas) {
		return
	}
	for _, rec := range outdated[:min(len(outdated), int(max(0, allowed-s.countUnavailable())))] {
		s.replace(rec)
	}
}

func (s *statefulSetPass) replace(rec *PodRecord) {
	s.deletePod(s.self(), rec)
	s.create(rec.Index)
}

// revisionName fits into a label.
func (s *statefulSetPass) revisionName(hash string) string { return fitName(s.r.Name, "-"+hash, 63) }

// isFromClaimTemplate is for a volume of a revision. No claim's own name ends in "-".
func isFromClaimTemplate(volume v1.Volume) bool {
	return volume.PersistentVolumeClaim != nil && volume.PersistentVolumeClaim.ClaimName == volume.Name+"-"
}

func (s *statefulSetPass) wantOrdinal(rec *PodRecord) {
	pod := s.want(s.self(), rec, &s.r.revision(rec.Hash).Template, appsv1.StatefulSetPodNameLabel, rec.Name,
		appsv1.PodIndexLabel, strconv.Itoa(int(rec.Index)), appsv1.StatefulSetRevisionLabel, s.revisionName(rec.Hash))
	pod.Spec.Hostname, pod.Spec.Volumes = rec.Name, slices.Clone(pod.Spec.Volumes)
	for i, volume := range pod.Spec.Volumes {
		if isFromClaimTemplate(volume) {
			pod.Spec.Volumes[i].PersistentVolumeClaim = &v1.PersistentVolumeClaimVolumeSource{ClaimName: volume.Name + "-" + rec.Name}
		}
	}
	former := slices.DeleteFunc(slices.Clone(s.r.revision(rec.Hash).ClaimTemplates), func(old v1.PersistentVolumeClaim) bool {
		return slices.ContainsFunc(s.spec.VolumeClaimTemplates, func(now v1.PersistentVolumeClaim) bool { return now.Name == old.Name })
	})
	for _, template := range slices.Concat(s.spec.VolumeClaimTemplates, former) {
		claim := &v1.PersistentVolumeClaim{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "PersistentVolumeClaim"}, Spec: template.Spec}
		claim.Namespace, claim.Name = s.r.Namespace, template.Name+"-"+rec.Name
		claim.Labels, claim.Annotations = with(template.Labels), with(template.Annotations, apitypes.SourceAnnotation, s.Source)
		maps.Copy(claim.Labels, s.spec.Selector.MatchLabels)
		catalog.Identify(claim, s.r.Created)
		s.Claims = append(s.Claims, claim)
	}
}

func (s *statefulSetPass) emitStatefulSet(now PodCounts) {
	served, current := &appsv1.StatefulSet{Spec: *s.spec}, s.r.Rollout.Current
	served.TypeMeta, served.ObjectMeta = s.ownMetadata()
	served.Spec.Template = manifest.DefaultedTemplate(&s.spec.Template)
	served.Status = appsv1.StatefulSetStatus{
		ObservedGeneration: s.r.Generation, Replicas: now.Total, ReadyReplicas: now.Ready, AvailableReplicas: now.Available,
		UpdatedReplicas: now.Updated, CurrentReplicas: int32(len(s.podsOf(s.r.revision(current)))),
		CurrentRevision: s.revisionName(current), UpdateRevision: s.revisionName(s.latest.Hash),
	}
	s.APIObjects = append(s.APIObjects, served)
}

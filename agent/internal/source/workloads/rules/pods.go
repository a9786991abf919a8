package rules

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/rand"

	"podherd/agent/internal/desired"
	"podherd/agent/internal/source/manifest"
	"podherd/internal/apitypes"
	"podherd/internal/sorting"
)

// replacementPause is the least time between a pod's creation and that of the
// one that replaces it because it ended.
const replacementPause = 10 * time.Second

func (r *Record) revision(hash string) *Revision {
	if i := slices.IndexFunc(r.Revisions, func(rev *Revision) bool { return rev.Hash == hash }); i >= 0 {
		return r.Revisions[i]
	}
	return nil
}

// withRestartAnnotation adds the annotation of a "rollout restart" to a template.
func (p *pass) withRestartAnnotation(template v1.PodTemplateSpec) *v1.PodTemplateSpec {
	if p.r.RestartedAt != "" {
		// The file's own value counts too, or a later edit of it would change nothing.
		value := p.r.RestartedAt
		if written := template.Annotations[desired.RestartAnnotation]; written != "" {
			value += " " + written
		}
		template.Annotations = with(template.Annotations, desired.RestartAnnotation, value)
	}
	return &template
}

// findRevision returns the latest revision that has the template, or nil.
func (p *pass) findRevision(template *v1.PodTemplateSpec) *Revision {
	for i, rev := range sorting.Sorted(slices.Values(p.r.Revisions), func(a, b *Revision) int { return cmp.Compare(b.Number, a.Number) }) {
		sameConfig := p.config == "" || rev.Config == "" || rev.Config == p.config
		if i == 0 && !p.edited {
			catchUpOnGroupPolicy(&rev.Template, template)
			catchUpOnAutomount(&rev.Template, template)
		}
		if sameConfig && manifest.SameTemplate(&rev.Template, template) {
			rev.Config = cmp.Or(rev.Config, p.config)
			// For the default account this edit rolls nothing out, but it decides whether later pods get a token.
			rev.Template.Spec.AutomountServiceAccountToken = template.Spec.AutomountServiceAccountToken
			return rev
		}
	}
	return nil
}

// catchUpOnGroupPolicy is for an edit that only added or removed "fsGroupChangePolicy: Always".
// The first release made no revision of that, and an upgrade must not roll it out.
func catchUpOnGroupPolicy(saved, written *v1.PodTemplateSpec) {
	policyOf := func(t *v1.PodTemplateSpec) *v1.PodFSGroupChangePolicy {
		return cmp.Or(t.Spec.SecurityContext, &v1.PodSecurityContext{}).FSGroupChangePolicy
	}
	was, now := policyOf(saved), policyOf(written)
	if (was == nil) == (now == nil) || *cmp.Or(was, now) != v1.FSGroupChangeAlways {
		return
	}
	edited := saved.DeepCopy()
	edited.Spec.SecurityContext = cmp.Or(edited.Spec.SecurityContext, &v1.PodSecurityContext{})
	edited.Spec.SecurityContext.FSGroupChangePolicy = now
	if manifest.SameTemplate(edited, written) {
		*saved = *edited
	}
}

// catchUpOnAutomount does the same for "automountServiceAccountToken: false", which meant nothing before pods had tokens.
func catchUpOnAutomount(saved, written *v1.PodTemplateSpec) {
	was, now := saved.Spec.AutomountServiceAccountToken, written.Spec.AutomountServiceAccountToken
	if (was == nil) == (now == nil) || *cmp.Or(was, now) {
		return
	}
	edited := saved.DeepCopy()
	if edited.Spec.AutomountServiceAccountToken = now; manifest.SameTemplate(edited, written) {
		*saved = *edited
	}
}

// ensureRevision makes the template the latest revision, and reports whether it was not already.
func (p *pass) ensureRevision(template *v1.PodTemplateSpec) (rev *Revision, changed bool) {
	var highest int64
	for _, other := range p.r.Revisions {
		highest = max(highest, other.Number)
	}
	if rev = p.findRevision(template); rev == nil {
		text, _ := json.Marshal(template) // it was decoded from JSON
		rev = &Revision{Created: p.Now.Wall, Template: *template, Config: p.config}
		for rev.Hash == "" || p.r.revision(rev.Hash) != nil {
			text = append(text, p.config+" "...)
			rev.Hash = safeHash(text, 10)
		}
		p.r.Revisions = append(p.r.Revisions, rev)
	}
	if changed = rev.Number == 0 || rev.Number < highest; changed {
		rev.Number = highest + 1
	}
	rev.Cause = p.object.GetAnnotations()[changeCause]
	return rev, changed
}

const changeCause = "kubernetes.io/change-cause"

// safeHash derives from seed some letters and digits that spell no word, as in Kubernetes' generated names.
func safeHash(seed []byte, length int) string {
	sum := sha256.Sum256(seed)
	for i := range length {
		sum[i] &= 0x7f // each is read as a character
	}
	return rand.SafeEncodeString(string(sum[:length]))
}

// pruneRevisions drops the oldest revisions that no pod has, down to limit of them.
func (p *pass) pruneRevisions(limit int32, keep ...string) {
	unused := slices.DeleteFunc(slices.Clone(p.r.Revisions), func(rev *Revision) bool {
		return rev.Replicas > 0 || slices.Contains(keep, rev.Hash) || len(p.podsOf(rev)) > 0
	})
	sorting.Sort(unused, func(a, b *Revision) int { return cmp.Compare(a.Number, b.Number) })
	unused = unused[:max(0, len(unused)-int(limit))]
	p.r.Revisions = slices.DeleteFunc(p.r.Revisions, func(rev *Revision) bool { return slices.Contains(unused, rev) })
}

func (p *pass) podsOf(rev *Revision) []*PodRecord {
	return slices.DeleteFunc(slices.Clone(p.r.PodRecords), func(rec *PodRecord) bool { return rec.Hash != rev.Hash })
}

// newPod makes up a name that begins with prefix, and that none of the others has.
func (p *pass) newPod(owner v1.ObjectReference, prefix string, others []*PodRecord) *PodRecord {
	rec := &PodRecord{}
	for rec.Name == "" || slices.ContainsFunc(others, func(other *PodRecord) bool { return other.Name == rec.Name }) {
		rec.UID = p.NewUID()
		rec.Name = fitName(prefix, safeHash([]byte(rec.UID), 5), 63)
	}
	p.normal(owner, "SuccessfulCreate", "Created pod: %s", rec.Name)
	return rec
}

// addPod gives a ReplicaSet or DaemonSet one more pod of a revision.
func (p *pass) addPod(owner v1.ObjectReference, rev *Revision) {
	rec := p.newPod(owner, owner.Name+"-", p.r.PodRecords)
	rec.Hash = rev.Hash
	p.r.PodRecords = append(p.r.PodRecords, rec)
}

func (p *pass) deletePod(owner v1.ObjectReference, rec *PodRecord) {
	p.r.PodRecords = slices.DeleteFunc(p.r.PodRecords, func(other *PodRecord) bool { return other == rec })
	p.normal(owner, "SuccessfulDelete", "Deleted pod: %s", rec.Name)
}

// dropEnded forgets the pods that were deleted or have ended, so that others take their place.
func (p *pass) dropEnded() {
	p.r.PodRecords = slices.DeleteFunc(p.r.PodRecords, func(rec *PodRecord) bool {
		pod := p.Pods[rec.UID]
		if pod == nil || pod.DeletionTimestamp == nil && !desired.Finished(pod) {
			return false
		}
		age := p.Now.Wall.Sub(pod.CreationTimestamp.Time)
		return pod.DeletionTimestamp != nil || age < 0 || p.waitOver(replacementPause-age)
	})
}

// terminatingPods returns the pods that may still run although they are not among the wanted ones.
func (p *pass) terminatingPods(records []*PodRecord) (pods []*v1.Pod) {
	for uid, pod := range p.Pods {
		stopped := desired.Finished(pod) && !slices.ContainsFunc(containerStatuses(pod), func(c v1.ContainerStatus) bool { return c.State.Running != nil })
		if !stopped && !slices.ContainsFunc(records, func(rec *PodRecord) bool { return rec.UID == uid }) {
			pods = append(pods, pod)
		}
	}
	return pods
}

// want adds a pod to the output, and returns it so that the caller can add to it.
func (p *pass) want(owner v1.ObjectReference, rec *PodRecord, template *v1.PodTemplateSpec, labels ...string) *v1.Pod {
	pod := manifest.PodOf(template)
	pod.APIVersion, pod.Kind, pod.Namespace, pod.Name, pod.UID = "v1", "Pod", p.r.Namespace, rec.Name, rec.UID
	pod.Labels, pod.Annotations = with(pod.Labels, labels...), with(pod.Annotations, apitypes.WorkloadAnnotation, p.r.String())
	pod.OwnerReferences = ownedBy(owner)
	p.Wanted = append(p.Wanted, pod)
	return pod
}

// readySince returns the zero time for a pod that is not ready, or is nil.
func readySince(pod *v1.Pod) time.Time {
	if pod != nil && pod.DeletionTimestamp == nil {
		for _, c := range pod.Status.Conditions {
			if c.Type == v1.PodReady && c.Status == v1.ConditionTrue {
				return c.LastTransitionTime.Time
			}
		}
	}
	return time.Time{}
}

func (p *pass) ready(rec *PodRecord) bool { return !readySince(p.Pods[rec.UID]).IsZero() }

func (p *pass) available(rec *PodRecord, minReady int32) bool {
	since := readySince(p.Pods[rec.UID])
	// The pod's timestamp has lost its fraction of a second, which is added back in full.
	return !since.IsZero() && (minReady == 0 || p.waitOver(seconds(minReady)+time.Second-p.Now.Wall.Sub(since)))
}

func (p *pass) countPods(records []*PodRecord, latest *Revision, minReady int32) (t PodCounts) {
	count := func(n *int32, counts bool) {
		if counts {
			*n++
		}
	}
	for _, rec := range records {
		t.Total++
		count(&t.Updated, latest != nil && rec.Hash == latest.Hash)
		count(&t.Ready, p.ready(rec))
		count(&t.Available, p.available(rec, minReady))
	}
	return t
}

// sortForDeletion puts first the pods that are the least loss.
func (p *pass) sortForDeletion(records []*PodRecord) {
	type rank [6]int64
	rankOf := func(rec *PodRecord) (w rank) {
		pod := p.Pods[rec.UID]
		if pod == nil {
			return rank{-1}
		}
		if pod.Status.Phase == v1.PodRunning {
			w[0] = 1
		}
		if since := readySince(pod); !since.IsZero() {
			w[0], w[2] = 2, -since.Unix()
		}
		_, _ = fmt.Sscan(pod.Annotations[v1.PodDeletionCost], &w[1]) // none counts as 0
		w[3], w[4], w[5] = -int64(restarts(pod.Status.ContainerStatuses)), -int64(restarts(pod.Status.InitContainerStatuses)), -pod.CreationTimestamp.Unix()
		return w
	}
	sorting.Sort(records, func(a, b *PodRecord) int {
		x, y := rankOf(a), rankOf(b)
		return slices.Compare(x[:], y[:])
	})
}

func restarts(statuses []v1.ContainerStatus) (sum int32) {
	for _, c := range statuses {
		sum += c.RestartCount
	}
	return sum
}

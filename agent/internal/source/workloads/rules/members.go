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

// restarted adds the annotation of a "rollout restart" to a template.
func (p *pass) restarted(template v1.PodTemplateSpec) *v1.PodTemplateSpec {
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

// find returns the latest revision that has the template, or nil.
func (p *pass) find(template *v1.PodTemplateSpec) *Revision {
	for _, rev := range slices.SortedFunc(slices.Values(p.r.Revisions), func(a, b *Revision) int { return cmp.Compare(b.Number, a.Number) }) {
		sameConfig := p.config == "" || rev.Config == "" || rev.Config == p.config
		if sameConfig && manifest.SameTemplate(&rev.Template, template) {
			rev.Config = cmp.Or(rev.Config, p.config)
			return rev
		}
	}
	return nil
}

// revise makes the template the latest revision, and reports whether it was not already.
func (p *pass) revise(template *v1.PodTemplateSpec) (rev *Revision, changed bool) {
	var highest int64
	for _, other := range p.r.Revisions {
		highest = max(highest, other.Number)
	}
	if rev = p.find(template); rev == nil {
		text, _ := json.Marshal(template) // it was decoded from JSON
		rev = &Revision{Created: p.Now.Wall, Template: *template, Config: p.config}
		for rev.Hash == "" || p.r.revision(rev.Hash) != nil {
			text = append(text, p.config+" "...)
			rev.Hash = word(text, 10)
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

// word derives from seed some letters and digits that spell nothing.
func word(seed []byte, length int) string {
	sum := sha256.Sum256(seed)
	for i := range length {
		sum[i] &= 0x7f // each is read as a character
	}
	return rand.SafeEncodeString(string(sum[:length]))
}

// forget drops the oldest revisions that no pod has, down to limit of them.
func (p *pass) forget(limit int32, keep ...string) {
	unused := slices.DeleteFunc(slices.Clone(p.r.Revisions), func(rev *Revision) bool {
		return rev.Replicas > 0 || slices.Contains(keep, rev.Hash) || len(p.members(rev)) > 0
	})
	slices.SortFunc(unused, func(a, b *Revision) int { return cmp.Compare(a.Number, b.Number) })
	unused = unused[:max(0, len(unused)-int(limit))]
	p.r.Revisions = slices.DeleteFunc(p.r.Revisions, func(rev *Revision) bool { return slices.Contains(unused, rev) })
}

func (p *pass) members(rev *Revision) []*Member {
	return slices.DeleteFunc(slices.Clone(p.r.Members), func(m *Member) bool { return m.Hash != rev.Hash })
}

// newMember makes up a name that begins with prefix, and that none of the others has.
func (p *pass) newMember(owner v1.ObjectReference, prefix string, others []*Member) *Member {
	const longest, suffix = 63, 5
	m := &Member{}
	for m.Name == "" || slices.ContainsFunc(others, func(other *Member) bool { return other.Name == m.Name }) {
		m.UID = p.NewUID()
		m.Name = prefix[:min(len(prefix), longest-suffix)] + word([]byte(m.UID), suffix)
	}
	p.normal(owner, "SuccessfulCreate", "Created pod: %s", m.Name)
	return m
}

func (p *pass) dismiss(owner v1.ObjectReference, m *Member) {
	p.r.Members = slices.DeleteFunc(p.r.Members, func(other *Member) bool { return other == m })
	p.normal(owner, "SuccessfulDelete", "Deleted pod: %s", m.Name)
}

// dropSpent lets go of the members whose pod was deleted or has ended, so that others take their place.
func (p *pass) dropSpent() {
	p.r.Members = slices.DeleteFunc(p.r.Members, func(m *Member) bool {
		pod := p.Pods[m.UID]
		if pod == nil || pod.DeletionTimestamp == nil && !ended(pod) {
			return false
		}
		age := p.Now.Wall.Sub(pod.CreationTimestamp.Time)
		return pod.DeletionTimestamp != nil || age < 0 || p.over(replacementPause-age)
	})
}

// leaving returns the pods that may still run although they are not among members.
func (p *pass) leaving(members []*Member) (pods []*v1.Pod) {
	for uid, pod := range p.Pods {
		stopped := ended(pod) && !slices.ContainsFunc(slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses),
			func(c v1.ContainerStatus) bool { return c.State.Running != nil })
		if !stopped && !slices.ContainsFunc(members, func(m *Member) bool { return m.UID == uid }) {
			pods = append(pods, pod)
		}
	}
	return pods
}

// want adds a member's pod to the output, and returns it for the last touches.
func (p *pass) want(owner v1.ObjectReference, m *Member, template *v1.PodTemplateSpec, labels ...string) *v1.Pod {
	pod := manifest.PodOf(template)
	pod.APIVersion, pod.Kind, pod.Namespace, pod.Name, pod.UID = "v1", "Pod", p.r.Namespace, m.Name, m.UID
	pod.Labels, pod.Annotations = with(pod.Labels, labels...), with(pod.Annotations, Annotation, p.r.String())
	pod.OwnerReferences = ownedBy(owner)
	p.Wanted = append(p.Wanted, pod)
	return pod
}

func ended(pod *v1.Pod) bool {
	return pod.Status.Phase == v1.PodSucceeded || pod.Status.Phase == v1.PodFailed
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

func (p *pass) ready(m *Member) bool { return !readySince(p.Pods[m.UID]).IsZero() }

func (p *pass) available(m *Member, minReady int32) bool {
	since := readySince(p.Pods[m.UID])
	// The pod's stamp has lost its fraction of a second, which is added back in full.
	return !since.IsZero() && (minReady == 0 || p.over(seconds(minReady)+time.Second-p.Now.Wall.Sub(since)))
}

func (p *pass) tally(members []*Member, latest *Revision, minReady int32) (t Tally) {
	count := func(n *int32, counts bool) {
		if counts {
			*n++
		}
	}
	for _, m := range members {
		t.Total++
		count(&t.Updated, latest != nil && m.Hash == latest.Hash)
		count(&t.Ready, p.ready(m))
		count(&t.Available, p.available(m, minReady))
	}
	return t
}

// byExpendability puts first the members that are the least loss.
func (p *pass) byExpendability(members []*Member) {
	type worth [6]int64
	weigh := func(m *Member) (w worth) {
		pod := p.Pods[m.UID]
		if pod == nil {
			return worth{-1}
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
	slices.SortStableFunc(members, func(a, b *Member) int {
		x, y := weigh(a), weigh(b)
		return slices.Compare(x[:], y[:])
	})
}

func restarts(statuses []v1.ContainerStatus) (sum int32) {
	for _, c := range statuses {
		sum += c.RestartCount
	}
	return sum
}

package lifecycle

import (
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"podherd/lifecycle/podspec"
)

// replaceDelay is how long a run outlives the change that outdates it. Changes that come
// together then cost one restart, and whoever made one still finds the pod ready, as on Kubernetes.
const replaceDelay = time.Second

// Updated gives a pod with [Config.FromAPIServer] its latest version, which must be the
// Config.Pod of the next [Restore]. Only what an API server lets change may differ.
type Updated struct {
	Pod *v1.Pod
	// Conditions are those that the API server has. The ones that readiness gates name count.
	Conditions []v1.PodCondition
}

func (f Updated) apply(p *Pod, now Instant) {
	sameName := func(a, b *v1.Container) bool { return a.Name == b.Name }
	if !p.cfg.FromAPIServer || !slices.EqualFunc(podspec.Containers(p.spec), podspec.Containers(&f.Pod.Spec), sameName) {
		return
	}
	before, known := &p.cfg.Pod.Spec, len(p.s.Containers)
	p.resourcesChanged(&f.Pod.Spec)
	p.cfg.Pod = f.Pod
	p.bindSpec()
	for i, old := range podspec.Containers(before) {
		if c := p.s.Containers[i]; c.spec.Image != old.Image {
			p.imageChanged(c)
		}
	}
	for range p.s.Containers[known:] {
		p.recorder.containers = append(p.recorder.containers, snapshot{})
		p.s.Milestones++
	}
	p.deadlineChanged(now, before.ActiveDeadlineSeconds)
	p.s.GateConditions = slices.DeleteFunc(slices.Clone(f.Conditions), func(c v1.PodCondition) bool {
		return !slices.Contains(p.spec.ReadinessGates, v1.PodReadinessGate{ConditionType: c.Type})
	})
	ObjectsChanged{}.apply(p, now) // a variable or a subPath may come from a label or an annotation
}

// imageChanged forgets all that was learnt of c's old image, and cancels its pull.
func (p *Pod) imageChanged(c *container) {
	if c.ImageEdits++; p.starting(c) && c.Next != nil {
		c.Next.Unsure = true
	}
	c.Pulled, c.Backoff, c.NextDelay = false, nil, 0
	p.s.Milestones++
	for key, pull := range p.s.PullBackoffs {
		if i := slices.IndexFunc(p.s.Containers, func(user *container) bool { return pullKey(user) == key }); i < 0 {
			delete(p.s.PullBackoffs, key)
		} else if pull.Container == c.Name {
			pull.Container = p.s.Containers[i].Name
		}
	}
}

// deadlineChanged counts a new activeDeadlineSeconds from the pod's start.
func (p *Pod) deadlineChanged(now Instant, before *int64) {
	_, deleted := p.DeletedAt()
	switch limit := p.spec.ActiveDeadlineSeconds; {
	case limit == nil || before != nil && *before == *limit:
		return
	case before != nil && p.s.ActiveDeadline != nil:
		*p.s.ActiveDeadline += seconds(*limit) - seconds(*before)
	case !p.s.StartTime.IsZero() && p.s.Outcome == nil && !deleted:
		p.setActiveDeadline(now)
	}
	p.s.Milestones++
}

// setActiveDeadline has only the wall clock to tell how much of the time is used.
func (p *Pod) setActiveDeadline(now Instant) {
	if limit := p.spec.ActiveDeadlineSeconds; limit != nil {
		p.s.ActiveDeadline = new(now.Mono + seconds(*limit) - max(0, now.Wall.Sub(p.s.StartTime)))
	}
}

// outdated says why c's run must make way for another, or "". A regular init container is left to finish.
func (c *container) outdated() string {
	switch {
	case !c.running() || c.Run.Settings == nil || c.role == regularInit:
		return ""
	case c.Run.Settings.Image != c.spec.Image || c.Run.Settings.Unsure:
		return "its image changed to " + c.spec.Image
	case c.resizeNeedsRestart():
		return "its resizePolicy asks for a restart"
	default:
		return ""
	}
}

// markOutdatedRuns sets the timers that end in replaceRun.
func (p *Pod) markOutdatedRuns(now mono) {
	for _, c := range p.s.Containers {
		switch {
		case !c.running():
		case c.outdated() == "" || c.Run.Stop != nil || p.s.Stage != running:
			c.Run.ReplaceAt = nil
		case c.Run.ReplaceAt == nil:
			c.Run.ReplaceAt = new(now + replaceDelay)
		}
	}
}

// replaceRun stops an outdated run. decideRestart starts the next one, whatever the restart policy.
func (p *Pod) replaceRun(now Instant, c *container) {
	p.stopRun(now, c, byUpdate, now.Mono+p.gracePeriod())
	c.Run.ReplaceAt, c.Run.Stop.Detail = nil, c.outdated()
}
